"""What the routes work with: the store, thread pools, and stored models and tables."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypeAlias, TypeVar

from cachetools import TTLCache
from fastapi import Depends, Request

from service.algorithms.model import Model
from service.algorithms.model_file import ModelFile
from service.api.referents import Referents
from service.api.settings import ApiSettings
from service.contract.problem import ProblemError
from service.core.runtime import parallel
from service.process import machine
from service.store.records import JobRecord
from service.store.store import Store
from service.tables.table import Table

Outcome = TypeVar("Outcome")

Pool: TypeAlias = Literal["quick", "slow", "uploads", "plots"]
"""`quick` is for work of milliseconds, which must never wait behind an export or an upload."""

SMALL_BYTES = 64 << 10
"""Up to this size, a body or a model is handled on the event loop."""

_BRIEF_HEADER_BYTES = 256 << 10
_CACHE_SECONDS = 10


class Services:
    """One for each API process."""

    def __init__(self, settings: ApiSettings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.referents = Referents(store)
        threads = max(2, machine.core_count())
        self._pools: dict[Pool, ThreadPoolExecutor] = {
            "quick": ThreadPoolExecutor(16, "quick"),
            "slow": ThreadPoolExecutor(threads, "slow"),
            "uploads": ThreadPoolExecutor(threads, "uploads"),
            "plots": ThreadPoolExecutor(1, "plots"),  # Matplotlib is not thread-safe.
        }
        self._core_started: asyncio.Future[None] | None = None
        self._models: TTLCache[str, Model] = TTLCache(64, _CACHE_SECONDS)
        self._models_lock = threading.Lock()
        self._offered_memory: TTLCache[None, int] = TTLCache(1, 1)

    async def run(self, pool: Pool, work: Callable[[], Outcome]) -> Outcome:
        """Do blocking work off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._pools[pool], work)

    async def stream(self, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        """Draw the first chunk now, while a failure can still become a problem."""

        async def rest(chunk: bytes | None) -> AsyncIterator[bytes]:
            while chunk is not None:
                yield chunk
                chunk = await self.run("slow", lambda: next(chunks, None))

        return rest(await self.run("slow", lambda: next(chunks, None)))

    def model_at_hand(self, key: str, *, arrays: bool) -> Model | None:
        """The model, if reading its result costs less than handing the work to a thread."""
        if self.settings.storage.is_bucket:
            return None
        path = self.store.storage.fetch(key)
        if arrays and path.stat().st_size > SMALL_BYTES:
            return None
        if (file := ModelFile(path)).header_bytes() > _BRIEF_HEADER_BYTES:
            return None
        model = Model.read(file)
        return None if arrays and model.count_values() > SMALL_BYTES // 4 else model

    def open_model(self, key: str) -> Model:
        """Blocks, so call it inside `run`."""
        with self._models_lock:
            model = self._models.get(key)
        if model is None:
            model = Model.open(self.store.storage.fetch(key))
            with self._models_lock:
                self._models[key] = model
        return model

    async def model(self, job: JobRecord) -> Model:
        """The model of a job, which must have succeeded. The core is then ready to work on it."""
        key = model_key(job)
        if self._core_started is None:  # This loads SciPy, which most requests do without.
            start = partial(parallel.set_threads, machine.core_count())
            self._core_started = asyncio.ensure_future(self.run("quick", start))
        await asyncio.shield(self._core_started)
        with self._models_lock:
            model = self._models.get(key)
        return model or await self.run("quick", lambda: self.open_model(key))

    async def table(self, job: JobRecord) -> Table:
        """The rows that a job ran on, which may have been deleted since."""
        if not await self.store.jobs.has_rows(job.submission):
            raise ProblemError(
                "rows_gone",
                f"The rows of job {job.submission.id} have been deleted. Its result and predict "
                "still work. Upload the rows again, and use the assign route on them.",
                410,
            )
        return await self.run("quick", lambda: Table.open(self.store.storage.fetch(job.table)))

    async def job_memory_bytes(self) -> int:
        """The most that a job may need: what the largest worker offers, within our own limit."""
        limit = self.settings.max_job_memory_bytes
        if (offered := self._offered_memory.get(None)) is None:
            if not (offers := await self.store.fleet.offers()):
                return limit or machine.job_memory_bytes()
            offered = self._offered_memory[None] = max(offer.memory_bytes for offer in offers)
        return min(offered, limit or offered)

    async def close_idle_models(self) -> None:
        """For ever. An open model keeps its space on disk even after it is deleted."""
        while True:
            await asyncio.sleep(1)
            with self._models_lock:
                self._models.expire()


def model_key(job: JobRecord) -> str:
    if job.model is None:
        remedy = "" if job.ended else f" Wait for it: GET /v1/jobs/{job.submission.id}?wait=60."
        raise ProblemError(
            "job_not_succeeded",
            f"Job {job.submission.id} has no result, because its status is {job.status}.{remedy}",
            409,
        )
    return job.model


@dataclass(frozen=True, slots=True)
class Call:
    """One request, and the tenant that it comes from."""

    request: Request
    tenant: str
    services: Services

    @property
    def store(self) -> Store:
        return self.services.store

    async def job(self, job_id: str) -> JobRecord:
        return await self.store.jobs.get(self.tenant, job_id)

    async def model(self, job_id: str) -> Model:
        return await self.services.model(await self.job(job_id))


async def _call(request: Request) -> Call:
    return Call(request, request.scope["tenant"], request.app.state.services)


ThisCall: TypeAlias = Annotated[Call, Depends(_call)]
