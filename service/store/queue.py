"""The queue: jobs wait in their lane, and the lane's docket calls a worker to them.

A worker that is called takes the lane's jobs until none has come for a moment. So one message that
awaits a worker is enough for any number of jobs, and a busy lane spends nothing on messages.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from docket import Docket, Worker
from redis.asyncio import Redis
from redis.exceptions import RedisError

from service.contract.stored import FORMAT
from service.store.attempt import Attempt
from service.store.database import LANES, LISTEN_SECONDS, PATIENCE_SECONDS, Database, Lane
from service.store.records import JobRecord

_TASK = "take_jobs"

_log = logging.getLogger(__name__)


async def _signature() -> None:
    """Docket wants a function to queue by name, even in a process that never runs it."""
    raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Bell:
    """What a worker gets from an empty lane."""

    redis: Redis
    key: str

    async def rings(self) -> bool:
        """Wait a moment for the lane's next job, and return whether it has come."""
        try:
            async with asyncio.timeout(LISTEN_SECONDS + PATIENCE_SECONDS):
                return await self.redis.blpop([self.key], LISTEN_SECONDS) is not None
        except (RedisError, TimeoutError):
            return False


class Queue:
    def __init__(self, database: Database, url: str) -> None:
        self._database = database
        self._connections = asyncio.Semaphore(32)  # Docket's pool fails when it runs out.
        self.dockets = {
            lane: Docket(f"clustering-{lane}", url, execution_ttl=timedelta(0)) for lane in LANES
        }
        for docket in self.dockets.values():
            docket.register(_signature, names=[_TASK])

    def messages(self, lane: Lane) -> tuple[str, str]:
        """The stream and the consumer group, for the operations that ask if a call is lacking."""
        return self.dockets[lane].stream_key, self.dockets[lane].worker_group_name

    async def call_worker(self, lane: Lane) -> None:
        """If Redis fails here, `restore` does it later."""
        try:
            async with self._connections, asyncio.timeout(PATIENCE_SECONDS):
                await self.dockets[lane].add(_TASK)()
        except (RedisError, TimeoutError) as error:
            _log.warning("The queue did not answer", extra={"reason": str(error)})

    async def restore(self) -> None:
        """Call workers to the jobs that were put back, or whose submitter died before calling."""
        for lane in LANES:
            if await self._database.call("lacks_call", lane, *self.messages(lane)):
                await self.call_worker(lane)

    async def answer_calls(
        self, lane: Lane, take_jobs: Callable[[], Awaitable[None]], *, worker: str, at_once: int
    ) -> None:
        """Run `take_jobs` for each call. Once cancelled, this waits for those that have begun."""
        self.dockets[lane].register(take_jobs, names=[_TASK])
        async with Worker(
            self.dockets[lane],
            name=worker,
            concurrency=at_once,
            reconnection_delay=timedelta(seconds=0.5),
            scheduling_resolution=timedelta(minutes=1),  # No message is ever put off.
            schedule_automatic_tasks=False,
        ) as consumer:
            await consumer.run_forever()

    async def claim(
        self, lane: Lane, name: str, *, is_repeat: bool, memory_bytes: int, lease_seconds: float
    ) -> Attempt | Bell | None:
        """Begin an attempt at the lane's next job. To repeat a call, give the same `name`.

        None means later. Either the queued jobs need another worker's memory or version, or a
        running job's owner has stopped beating, and will be heard again or lose it to `Leases`.
        """
        outcome, lacks_call, found = await self._database.call(
            "claim_job",
            *(lane, *self.messages(lane), name, "repeat" if is_repeat else None),
            *(FORMAT, memory_bytes, lease_seconds),
        )
        if lacks_call:
            await self.call_worker(lane)
        if outcome == "claimed":
            return Attempt(self._database, JobRecord.parse(found))
        return Bell(self._database.redis, found) if outcome == "empty" else None
