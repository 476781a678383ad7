"""One worker's claim on one job, and how it lapses."""

import logging
from typing import Any, Literal, TypeAlias

import orjson

from service.contract.problem import Problem, ProblemError
from service.store.database import LANES, Database
from service.store.records import JobRecord

Interruption: TypeAlias = Literal["crashed", "interrupted", "postponed"]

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

    def __init__(self, database: Database, job: JobRecord, carried_table: str) -> None:
        assert job.attempted_model is not None
        self._database = database
        self.job = job
        self.carried_table = carried_table  # in base64; empty unless the job carries one
        self.model = job.attempted_model
        self._claim = (job.submission.tenant, job.submission.id, self.model)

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

    async def release(self, reason: Interruption) -> None:
        """Make the job queued again, in its old place unless it is `postponed`.

        The attempt counts only if it `crashed`, since the job may then be what ended it.
        """
        await self._database.call("release_job", *self._claim, reason, MAX_ATTEMPTS, _CRASHED)


class Leases:
    """Takes jobs away from owners that have been silent for their whole lease."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._suspects: set[tuple[str, str, str]] = set()

    async def release_lapsed(self) -> None:
        """Call this at intervals, since a job is released only when two calls in a row agree.

        After an outage of Redis every lease has lapsed, and live owners need a moment to be heard.
        """
        earlier, self._suspects = self._suspects, set()
        silent = await self._database.call("list_silent", *LANES)
        lapsed = {(tenant, job_id, model) for tenant, job_id, model, is_over in silent if is_over}
        for claim in lapsed & earlier:
            await self._database.call("release_job", *claim, "crashed", MAX_ATTEMPTS, _CRASHED)
            _log.warning("A job has lost its worker", extra={"job_id": claim[1]})
        self._suspects = lapsed - earlier
