"""Follow, list, cancel and delete jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from service.api import waiting
from service.api.answers import job_outline, job_response, json_response
from service.api.arguments import Arrays, Cursor, JobId, Limit, Wait
from service.api.openapi import answers_with
from service.api.services import ThisCall
from service.contract.job import Job, JobList, Status

router = APIRouter(tags=["jobs"])


@router.get("/v1/jobs", response_model=JobList)
async def list_jobs(
    call: ThisCall,
    status: Annotated[Status | None, Query(description="Only jobs with this status.")] = None,
    algorithm: Annotated[str | None, Query(description="Only jobs of this route.")] = None,
    dataset_id: Annotated[str | None, Query(description="Only jobs on this dataset.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Your jobs, newest first, without their results."""
    page = await call.store.jobs.page(
        call.tenant, cursor, limit, status=status, algorithm=algorithm, dataset_id=dataset_id
    )
    items = [job_outline(job) for job in page.items]
    return json_response({"items": items, "next_cursor": page.next_cursor})


@router.get("/v1/jobs/{job_id}", response_model=Job)
async def get_job(call: ThisCall, job_id: JobId, wait: Wait = 0, arrays: Arrays = True) -> Response:
    """A job's status, and its result once it has succeeded."""
    job = await waiting.read_when_ended(call, job_id, wait)
    return await job_response(call.services, job, arrays=arrays)


@router.delete("/v1/jobs/{job_id}", status_code=204)
async def delete_job(call: ThisCall, job_id: JobId) -> None:
    """Delete a job and its result, unless an unfinished job needs it. It is cancelled first."""
    await call.store.jobs.delete(call.tenant, job_id)


@router.post("/v1/jobs/{job_id}/cancel", response_model=Job)
async def cancel_job(call: ThisCall, job_id: JobId, arrays: Arrays = True) -> Response:
    """Stop a job. One that has already ended stays as it is."""
    job = await call.store.jobs.cancel(call.tenant, job_id)
    return await job_response(call.services, job, arrays=arrays)


@router.get("/v1/jobs/{job_id}/events", **answers_with("text/event-stream", "The events."))
async def stream_job_events(call: ThisCall, job_id: JobId) -> Response:
    """Server-sent events until the job ends.

    The first event, and each change of status, is named `status`, and the others `progress`. Their
    data is a JSON object with the job's `id`, `status`, `progress`, `attempts` and `error`.
    """
    await call.job(job_id)
    return StreamingResponse(
        waiting.events(call, job_id),
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        media_type="text/event-stream",
    )
