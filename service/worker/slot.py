"""A slot sees the jobs of one lane through: claim, supervise, record."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from docket import Retry
from redis.exceptions import RedisError

from service.contract.problem import Problem, ProblemError
from service.store.attempt import Attempt, Refusal
from service.store.database import Lane
from service.store.records import JobRecord
from service.store.store import Store
from service.worker.child import Child
from service.worker.crew import Crew
from service.worker.messages import PULSE_SECONDS, Assignment, Report

Answer = TypeVar("Answer")

_RETRY_FOREVER = Retry.forever(delay=timedelta(seconds=1))

_log = logging.getLogger(__name__)


class Slot:
    def __init__(
        self,
        store: Store,
        crew: Crew,
        lane: Lane,
        *,
        memory_bytes: int,
        lease_seconds: float,
    ) -> None:
        self._store = store
        self._crew = crew
        self._lane = lane
        self._memory_bytes = memory_bytes
        self._lease_seconds = lease_seconds

    async def take(self, tenant: str, job_id: str, retry: Retry = _RETRY_FOREVER) -> None:
        """Handle one message. Returning acknowledges it, and raising puts it back."""
        try:
            delay = await self._see_through(tenant, job_id)
        except Exception:
            _log.exception("A job goes back to the queue after a fault", extra={"job_id": job_id})
            raise
        if delay is not None:
            retry.after(timedelta(seconds=delay))

    async def _see_through(self, tenant: str, job_id: str) -> float | None:
        """Return None once the job has ended, or else how soon to try it again."""
        while True:
            attempt = self._store.attempt(tenant, job_id)
            async with self._crew.borrow(self._lane) as child:
                if child is None:
                    return 0
                job = await self._claim(attempt)
                if isinstance(job, JobRecord):
                    ending = await self._supervise(child, attempt, job)
            if job == "silent":
                await asyncio.sleep(PULSE_SECONDS)  # Holding the message keeps the job's place.
            elif not isinstance(job, JobRecord):
                return None if job == "ended" else self._lease_seconds / 2
            else:
                await self._record(attempt, job, ending)
                if ending.event in ("succeeded", "failed"):
                    return None
                if ending.event == "postponed":
                    return 1

    async def _claim(self, attempt: Attempt) -> JobRecord | Refusal:
        return await self._insist(
            lambda: attempt.start(
                memory_bytes=self._memory_bytes, lease_seconds=self._lease_seconds
            )
        )

    async def _supervise(self, child: Child, attempt: Attempt, job: JobRecord) -> Report:
        outcome = child.run(_assignment(job, attempt))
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

    async def _record(self, attempt: Attempt, job: JobRecord, ending: Report) -> None:
        crashed = ending.event == "crashed"
        if ending.event == "succeeded":
            await self._insist(lambda: attempt.succeed(ending.warnings or []))
        elif ending.event == "failed":
            await self._insist(lambda: attempt.fail(Problem.model_validate(ending.problem)))
        else:
            await self._insist(lambda: attempt.release(counts=crashed))
        _log.log(
            logging.WARNING if crashed else logging.INFO,
            "Attempt ended",
            extra={
                "job_id": attempt.job_id,
                "tenant": job.submission.tenant,
                "algorithm": job.submission.algorithm,
                "attempt": job.attempts,
                "outcome": ending.event,
            },
        )

    async def _insist(self, call: Callable[[], Awaitable[Answer]]) -> Answer:
        """Repeat a call until Redis answers, or the worker stops."""
        while True:
            try:
                return await call()
            except RedisError:
                if self._crew.stopping.done():
                    raise
                await asyncio.sleep(PULSE_SECONDS)


def _assignment(job: JobRecord, attempt: Attempt) -> Assignment:
    submission = job.submission
    return Assignment(
        job_id=submission.id,
        algorithm=submission.algorithm,
        parameters=job.parameters,
        explicit_parameters=submission.explicit_parameters,
        bulky_parameters=submission.bulky_parameters,
        table=submission.table,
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
