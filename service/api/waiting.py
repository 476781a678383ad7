"""Holds a request until its job ends, or reports on the job as it goes."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi.sse import format_sse_event
from redis.exceptions import RedisError

from service.api.answers import encode, job_event
from service.api.services import Call
from service.contract.problem import ProblemError
from service.store.records import JobRecord
from service.store.watch import News

_QUIET_SECONDS = 10  # After this long without news, the record is read all the same.


async def read_when_ended(call: Call, job_id: str, seconds: float) -> JobRecord:
    """The job once it has ended, or as it is after `seconds`."""
    with call.store.watch.follow(job_id) as news:
        return await until_ended(call, await call.job(job_id), news, seconds)


async def until_ended(call: Call, job: JobRecord, news: News, seconds: float) -> JobRecord:
    """`news` must have followed the job since before `job` was read."""
    deadline = time.monotonic() + seconds
    while not (job.ended or call.store.watch.closed) and (left := deadline - time.monotonic()) > 0:
        ending = await news.wait(min(left, _QUIET_SECONDS))
        with suppress(RedisError):  # The job was accepted, and an outage does not change that.
            job = ending or await call.job(job.submission.id)
    return job


async def events(call: Call, job_id: str) -> AsyncIterator[bytes]:
    """Server-sent events: `status` when that changes, else `progress`, and comments in between."""
    sent: JobRecord | None = None
    ending: JobRecord | None = None
    with call.store.watch.follow(job_id, every_change=True) as news:
        while not call.store.watch.closed:
            try:
                job = ending or await call.job(job_id)
            except RedisError:
                yield format_sse_event(comment="keep-alive")
            except ProblemError:
                return  # It has been deleted.
            else:
                yield _event(job, sent)
                if (sent := job).ended:
                    return
            ending = await news.wait(_QUIET_SECONDS)


def _event(job: JobRecord, sent: JobRecord | None) -> bytes:
    if sent is not None and job_event(job) == job_event(sent):
        return format_sse_event(comment="keep-alive")
    name = "progress" if sent is not None and job.status == sent.status else "status"
    return format_sse_event(event=name, data_str=encode(job_event(job)).decode())
