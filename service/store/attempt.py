"""One worker's claim on one job."""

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


class Attempt:
    """Every call is safe to repeat, and leaves the job alone once another attempt owns it."""

    def __init__(self, database: Database, tenant: str, job_id: str) -> None:
        self._database = database
        self.job_id = job_id
        self.model = new_storage_key(tenant, "models")
        self._claim = (tenant, job_id, self.model)

    async def start(
        self, *, memory_bytes: int, silence_seconds: float, take_over: bool
    ) -> JobRecord | Refusal:
        """Become the job's owner and return its record, or say why not.

        `ended`: nothing is left to do. `taken`: it is for another worker, which runs it now or
        has the memory or the version that it needs. `silent`: its owner has not been heard for
        `silence_seconds`, and `take_over` would replace it.
        """
        outcome, flat = await self._database.call(
            "start_job",
            *self._claim,
            *(FORMAT, memory_bytes, silence_seconds, _flag(take_over), MAX_ATTEMPTS, _CRASHED),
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
        await self._database.call("release_job", *self._claim, _flag(not counts))


def _flag(value: bool) -> str | None:
    return "yes" if value else None
