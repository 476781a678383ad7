"""The queue: jobs wait in their lane, and the lane's docket calls a worker to them.

A worker that is called takes the lane's jobs until none has come for a while. So one message that
awaits a worker is enough for any number of jobs, and a busy lane spends nothing on messages.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from docket import Docket, Worker
from redis.exceptions import RedisError

from service.contract.stored import FORMAT
from service.store.attempt import Attempt
from service.store.channel import Argument
from service.store.database import LANES, PATIENCE_SECONDS, Database, Lane
from service.store.records import JobRecord, new_id

_TASK = "take_jobs"

_log = logging.getLogger(__name__)


async def _signature() -> None:
    """Docket wants a function to queue by name, even in a process that never runs it."""
    raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Claim:
    """A worker's request for one job."""

    lane: Lane
    memory_bytes: int
    lease_seconds: float
    name: str = field(default_factory=new_id)


@dataclass(frozen=True, slots=True)
class Bell:
    """What a worker gets from an empty lane. It rings if a job comes within `LISTEN_SECONDS`."""

    claim: Claim
    key: str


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

    async def claim(self, claim: Claim, *, is_repeat: bool = False) -> Attempt | Bell | None:
        """Begin an attempt at the lane's next job. Repeat a claim whose answer was lost.

        None means later. Either the queued jobs need another worker's memory or version, or a
        running job's owner has stopped beating, and will be heard again or lose it to `Leases`.
        """
        arguments = self._arguments(claim, "repeat" if is_repeat else "first")
        return await self._outcome(claim, *await self._database.call("claim_job", *arguments))

    async def claim_when_rung(self, bell: Bell) -> Attempt | Bell | None:
        """Make the bell's claim again once a job comes. None unless one comes that is untried."""
        arguments = self._arguments(bell.claim, "last")
        answer = await self._database.call_when_rung(bell.key, "claim_job", *arguments)
        return await self._outcome(bell.claim, *answer)

    async def stop_listening(self, bell: Bell) -> None:
        """End `claim_when_rung` now. It may have a job all the same."""
        await self._database.call("stop_listening", bell.claim.lane, bell.key)

    def _arguments(self, claim: Claim, turn: Literal["first", "repeat", "last"]) -> list[Argument]:
        return [
            *(claim.lane, *self.messages(claim.lane), claim.name, turn),
            *(FORMAT, claim.memory_bytes, claim.lease_seconds),
        ]

    async def _outcome(
        self, claim: Claim, outcome: str, lacks_call: int, found: Any
    ) -> Attempt | Bell | None:
        if lacks_call:
            await self.call_worker(claim.lane)
        if outcome == "claimed":
            flat, carried_table = found
            return Attempt(self._database, JobRecord.parse(flat), carried_table)
        return Bell(claim, found) if outcome == "empty" else None
