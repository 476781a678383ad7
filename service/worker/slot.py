"""A slot sees the jobs of one lane through: claim, supervise, record."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError

from service.contract.problem import Problem, ProblemError
from service.store.attempt import Attempt
from service.store.database import Lane
from service.store.queue import Bell, Claim, Queue
from service.store.records import JobRecord
from service.worker.child import Child
from service.worker.crew import Crew
from service.worker.messages import PULSE_SECONDS, Assignment, Report

_POSTPONED_SECONDS = 1
_TURN_SECONDS = 10

_log = logging.getLogger(__name__)


class Slot:
    def __init__(
        self,
        queue: Queue,
        crew: Crew,
        lane: Lane,
        *,
        memory_bytes: int,
        lease_seconds: float,
    ) -> None:
        self._queue = queue
        self._crew = crew
        self._lane = lane
        self._memory_bytes = memory_bytes
        self._lease_seconds = lease_seconds

    async def take_jobs(self) -> None:
        """Run one job after another, until the lane stays empty or the worker stops."""
        # After an outage, docket delivers again only once every call has returned.
        deadline = time.monotonic() + _TURN_SECONDS
        try:
            async with asyncio.TaskGroup() as recordings:
                while await self._take_next(recordings, deadline):
                    pass
        except Exception:  # The job's lease lapses, and the queue calls again.
            _log.exception("A worker met a fault")

    async def _take_next(self, recordings: asyncio.TaskGroup, deadline: float) -> bool:
        """Return whether to go on."""
        async with self._crew.borrow(self._lane) as child:
            if child is None:
                return False
            found = await self._claim(Claim(self._lane, self._memory_bytes, self._lease_seconds))
            if isinstance(found, Attempt):
                ending = await self._supervise(child, found)
        if found is None:
            return await self._pause(PULSE_SECONDS)
        if isinstance(found, Bell):
            if not isinstance(found := await self._listen(found), Attempt):
                return found is not None
            # The process was free for other slots meanwhile. If it stays taken, the job goes back.
            async with self._crew.borrow(self._lane, PULSE_SECONDS) as child:
                ending = await self._supervise(child, found) if child else Report("interrupted")
        recordings.create_task(self._record(found, ending))
        if ending.event == "postponed":
            return await self._pause(_POSTPONED_SECONDS)
        await asyncio.sleep(0)  # The record goes first, in one round trip with the next claim.
        if time.monotonic() < deadline:
            return True
        await self._queue.call_worker(self._lane)  # Now, so that the next job finds a listener.
        return False

    async def _claim(self, claim: Claim, *, is_repeat: bool = False) -> Attempt | Bell | None:
        while True:
            try:
                return await self._queue.claim(claim, is_repeat=is_repeat)
            except RedisError:
                is_repeat = True
                if not await self._pause(PULSE_SECONDS):
                    return None

    async def _listen(self, bell: Bell) -> Attempt | Bell | None:
        claiming = asyncio.create_task(self._queue.claim_when_rung(bell))
        endings: list[asyncio.Future[Any]] = [claiming, self._crew.stopping]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not claiming.done():
            with suppress(RedisError):
                await self._queue.stop_listening(bell)
        try:
            return await claiming
        except RedisError:
            return await self._claim(bell.claim, is_repeat=True)

    async def _supervise(self, child: Child, attempt: Attempt) -> Report:
        job, outcome = attempt.job, child.run(_assignment(attempt))
        disowned = asyncio.create_task(self._beat_while_owner(child, attempt))
        endings: list[asyncio.Future[Any]] = [outcome, disowned, self._crew.stopping]
        try:
            await asyncio.wait(
                endings,
                timeout=job.submission.timeout_seconds,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if outcome.done():
                return outcome.result()
            if disowned.done() or self._crew.stopping.done():
                return Report("interrupted")
            return Report("failed", problem=_timeout(job).model_dump())
        finally:
            disowned.cancel()
            if not outcome.done():
                child.kill()

    async def _beat_while_owner(self, child: Child, attempt: Attempt) -> None:
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            with suppress(RedisError):
                if not await attempt.beat(child.progress):
                    return

    async def _record(self, attempt: Attempt, ending: Report) -> None:
        while not await _recorded(attempt, ending):
            if not await self._pause(PULSE_SECONDS):
                return
        submission = attempt.job.submission
        _log.log(
            logging.WARNING if ending.event == "crashed" else logging.INFO,
            "Attempt ended",
            extra={
                "job_id": submission.id,
                "tenant": submission.tenant,
                "algorithm": submission.algorithm,
                "attempt": attempt.job.attempts,
                "outcome": ending.event,
            },
        )

    async def _pause(self, seconds: float) -> bool:
        """Return False if the worker stops meanwhile."""
        await asyncio.wait([self._crew.stopping], timeout=seconds)
        return not self._crew.stopping.done()


async def _recorded(attempt: Attempt, ending: Report) -> bool:
    try:
        match ending.event:
            case "succeeded":
                await attempt.succeed(ending.warnings or [])
            case "failed":
                await attempt.fail(Problem.model_validate(ending.problem))
            case "crashed" | "interrupted" | "postponed":
                await attempt.release(ending.event)
    except RedisError:
        return False
    return True


def _assignment(attempt: Attempt) -> Assignment:
    submission = attempt.job.submission
    return Assignment(
        job_id=submission.id,
        algorithm=submission.algorithm,
        parameters=attempt.job.parameters,
        explicit_parameters=submission.explicit_parameters,
        bulky_parameters=submission.bulky_parameters,
        table=submission.table,
        carried_table=attempt.carried_table,
        sources=submission.sources,
        limits=submission.limits,
        model=attempt.model,
    )


def _timeout(job: JobRecord) -> Problem:
    detail = (
        f"The job was stopped after its timeout_seconds of {job.submission.timeout_seconds:g}. "
        "Allow more time, or use fewer rows."
    )
    return ProblemError("timeout", detail, 408).problem
