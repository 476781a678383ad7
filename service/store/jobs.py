"""The records of jobs, as their callers see them."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from service.contract.base import Notice
from service.contract.job import Status
from service.contract.problem import ProblemError
from service.contract.stored import FORMAT
from service.store.database import Database
from service.store.files import Files
from service.store.queue import Queue
from service.store.records import JobRecord, Page, Submission, in_use, not_found, paged


class Jobs:
    def __init__(self, database: Database, files: Files, queue: Queue) -> None:
        self._database = database
        self._files = files
        self._queue = queue

    async def create(
        self,
        submission: Submission,
        parameters: Mapping[str, Any],
        warnings: Sequence[Notice],
        max_queued: int,
        carried_table: bytes = b"",
    ) -> JobRecord:
        """Record and queue a job whose files are published.

        If another request has used its idempotency key meanwhile, return that one's job.
        """
        async with self._files.recording(submission.files):
            outcome, flat, lacks_call = await self._database.call(
                "create_job",
                FORMAT,
                orjson.dumps(submission),
                orjson.dumps(parameters),
                orjson.dumps([warning.model_dump() for warning in warnings]),
                b64encode(carried_table),
                max_queued,
                *self._queue.messages(submission.lane),
            )
        if lacks_call:
            await self._queue.call_worker(submission.lane)
        if outcome != "created":
            await self._files.discard(submission.files)
        if outcome == "full":
            raise _queue_full(max_queued)
        if outcome == "gone":
            detail = "A dataset or job that this request names has just been deleted."
            raise ProblemError("rows_gone", detail, 410)
        return JobRecord.parse(flat)

    async def require_place(self, max_queued: int) -> None:
        """Refuse before a job's files are made what `create` would refuse after."""
        if await self._database.call("count_queued") >= max_queued:
            raise _queue_full(max_queued)

    async def get(self, tenant: str, job_id: str) -> JobRecord:
        if not (flat := await self._database.call("read", tenant, "job", job_id)):
            raise not_found("job", job_id)
        return JobRecord.parse(flat)

    async def find_idempotent(self, tenant: str, key_digest: str) -> JobRecord | None:
        flat = await self._database.call("find_idempotent", tenant, key_digest)
        return JobRecord.parse(flat) if flat else None

    async def has_rows(self, job: Submission) -> bool:
        """Whether the rows that the job ran on are still stored."""
        owner = job.table_owner
        return bool(
            await self._database.call("still_holds", job.tenant, owner.kind, owner.id, job.table)
        )

    async def page(
        self,
        tenant: str,
        cursor: str | None,
        limit: int,
        *,
        status: Status | None,
        algorithm: str | None,
        dataset_id: str | None,
    ) -> Page[JobRecord]:
        found, has_more = await self._database.call(
            "list_jobs", tenant, status, algorithm, dataset_id, cursor, limit
        )
        return paged(found, has_more, JobRecord.parse)

    async def cancel(self, tenant: str, job_id: str) -> JobRecord:
        """End the job unless it has ended. Its worker learns of that at its next beat."""
        if not (flat := await self._database.call("cancel_job", tenant, job_id)):
            raise not_found("job", job_id)
        return JobRecord.parse(flat)

    async def delete(self, tenant: str, job_id: str) -> None:
        await self.cancel(tenant, job_id)
        outcome, trash = await self._database.call("delete_job", tenant, job_id)
        if outcome != "deleted":
            raise (not_found if outcome == "missing" else in_use)("job", job_id)
        await self._files.discard(trash)


def _queue_full(max_queued: int) -> ProblemError:
    detail = f"The queue holds its limit of {max_queued:,} jobs. Try again later."
    return ProblemError("queue_full", detail, 429)
