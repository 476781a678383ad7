"""One worker's claim on one job, and how it lapses."""

import logging
from typing import Any, Literal, TypeAlias

import orjson

from service.contract.problem import Problem, ProblemError
from service.store.database import Database
from service.store.records import FORMAT, JobRecord, new_storage_key

Refusal: TypeAlias = Literal["ended", "taken", "silent"]

MAX_ATTEMPTS = 3

_CRASHED = ProblemError(
    "worker_crashed",
    f"The process that ran this job died or froze {MAX_ATTEMPTS} times, so it was given up. "
    "The usual cause is too little memory: use fewer rows or a larger worker.",
    500,
).problem.model_dump_json()

_log = logging.getLogger(__name__)


class Attempt:
    """Every call is safe to repeat, and leaves the job alone once another attempt owns it."""

    def __init__(self, database: Database, tenant: str, job_id: str) -> None:
        self._database = database
        self.job_id = job_id
        self.model = new_storage_key(tenant, "models")
        self._claim = (tenant, job_id, self.model)

    async def start(self, *, memory_bytes: int, lease_seconds: float) -> JobRecord | Refusal:
        """Become the job's owner and return its record, or say why not.

        `ended`: nothing is left to do. `taken`: it is for another worker, which runs it now or
        has the memory or the version that it needs. `silent`: its owner has stopped beating, and
        will either be heard again or lose the job to `Leases`.
        """
        outcome, flat = await self._database.call(
            "start_job", *self._claim, FORMAT, memory_bytes, lease_seconds, MAX_ATTEMPTS, _CRASHED
        )
        return JobRecord.parse(flat) if outcome == "started" else outcome

    async def beat(self, progress: float) -> bool:
        """Report progress, and return whether the job still wants this attempt."""
        return bool(await self._database.call("beat", *self._claim, progress))

    async def succeed(self, warnings: list[dict[str, Any]]) -> None:
        await self._database.call(
            "finish_job",
            *self._claim,
            *("succeeded", "progress", 1, "warnings", orjson.dumps(warnings)),
        )

    async def fail(self, problem: Problem) -> None:
        await self._database.call(
            "finish_job", *self._claim, "failed", "error", problem.model_dump_json()
        )

    async def release(self, *, counts: bool) -> None:
        """Make the job queued again. The attempt `counts` if the job may be what ended it."""
        await self._database.call("release_job", *self._claim, None if counts else "refund")


class Leases:
    """Takes jobs away from owners that have been silent for their whole lease."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._suspects: set[tuple[str, str, str]] = set()

    async def any_silent(self) -> bool:
        return bool(await self._database.call("list_silent"))

    async def release_lapsed(self) -> None:
        """Call this at intervals, since a job is released only when two calls in a row agree.

        After an outage of Redis every lease has lapsed, and live owners need a moment to be heard.
        """
        earlier, self._suspects = self._suspects, set()
        silent = await self._database.call("list_silent")
        lapsed = {(tenant, job_id, model) for tenant, job_id, model, is_over in silent if is_over}
        for claim in lapsed & earlier:
            await self._database.call("release_job", *claim, None)
            _log.warning("A job has lost its worker", extra={"job_id": claim[1]})
        self._suspects = lapsed - earlier
