"""A worker: one slot for each lane, so that small jobs never wait behind large ones."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from redis.exceptions import RedisError

from service.process import machine
from service.process.tether import Tethered, python_command
from service.store.database import LANES, PATIENCE_SECONDS, Lane
from service.store.fleet import Offer
from service.store.records import new_id
from service.store.storage import StorageSettings
from service.store.store import Store, open_store
from service.worker.crew import Crew
from service.worker.messages import MORE_TO_WARM, Setup
from service.worker.slot import Slot

_AT_ONCE: dict[Lane, int] = {"small": 2, "large": 1}  # The processes that each lane may use.

_LAST_SECONDS = 12

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    redis_url: str
    storage: StorageSettings
    offer: Offer
    lease_seconds: float
    small_lane: bool
    warm_up: bool
    health_file: Path | None
    log_level: str


async def run_worker(settings: WorkerSettings) -> None:
    """Run jobs until SIGTERM or SIGINT, and then hand the running ones back."""
    async with open_store(settings.redis_url, settings.storage) as store:
        machine.calm_garbage_collector()
        await _Worker(settings, store).run()


class _Worker:
    def __init__(self, settings: WorkerSettings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._name = f"{socket.gethostname()}-{os.getpid()}-{new_id()[:6]}"
        setup = Setup(settings.storage, settings.offer.threads, settings.log_level)
        self._crew = Crew(setup, settings.lease_seconds, small_lane=settings.small_lane)

    async def run(self) -> None:
        signalled = asyncio.Event()
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop_signal, signalled.set)
        async with asyncio.TaskGroup() as group:
            consumers = [group.create_task(self._consume(lane)) for lane in LANES]
            chores = [
                group.create_task(self._crew.keep()),
                group.create_task(self._crew.replace_swollen()),
                group.create_task(self._store.keep_up()),
                group.create_task(self._warm_up()),
            ]
            advert = group.create_task(self._advertise())
            await signalled.wait()
            signal.alarm(_LAST_SECONDS)  # Ends the process, should anything below hang.

            # The first cancellation makes docket take no more messages and wait for its tasks.
            _cancel([advert, *consumers])
            self._crew.stop()
            await asyncio.wait([advert, *consumers], timeout=2 * PATIENCE_SECONDS)
            _cancel([*consumers, *chores])
        _log.info("Worker stopped", extra={"worker": self._name})

    async def _consume(self, lane: Lane) -> None:
        settings, queue = self._settings, self._store.queue
        slot = Slot(
            queue,
            self._crew,
            lane,
            memory_bytes=settings.offer.memory_bytes,
            lease_seconds=settings.lease_seconds,
        )
        await self._crew.children[lane].ready.wait()
        await queue.answer_calls(lane, slot.take_jobs, worker=self._name, at_once=_AT_ONCE[lane])

    async def _advertise(self) -> None:
        """Tell the APIs, for as long as it is true, that this worker can take jobs."""
        settings, fleet = self._settings, self._store.fleet
        await self._crew.until_ready()
        _log.info("Worker ready", extra={"worker": self._name, "threads": settings.offer.threads})
        try:
            while True:
                with suppress(RedisError):
                    await fleet.offer(self._name, settings.offer, settings.lease_seconds)
                    if settings.health_file is not None:
                        settings.health_file.touch()
                await asyncio.sleep(settings.lease_seconds / 4)
        finally:
            with suppress(RedisError):
                await fleet.withdraw(self._name)

    async def _warm_up(self) -> None:
        await self._crew.until_ready()
        code = MORE_TO_WARM if self._settings.warm_up else None
        while code == MORE_TO_WARM:
            process = Tethered(python_command("service.worker.warmup"))
            try:
                while (code := process.exit_code()) is None:
                    await asyncio.sleep(0.25)
            finally:
                process.stop(patience_seconds=0)
        if code == 0:
            _log.info("Every route is compiled")


def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
