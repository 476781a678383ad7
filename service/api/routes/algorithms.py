"""One route for each algorithm of the catalog."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Response

from service.algorithms.catalog import CATALOG
from service.algorithms.spec import Spec
from service.api.answers import job_response, job_url
from service.api.arguments import Arrays, Wait
from service.api.bodies import read_json
from service.api.openapi import json_body
from service.api.services import ThisCall
from service.api.submission import submit
from service.api.waiting import read_when_ended, until_ended
from service.contract.job import Job
from service.store.records import new_id

router = APIRouter(tags=["algorithms"])

_LOCATION = {"Location": {"description": "The job's URL.", "schema": {"type": "string"}}}


def _add_route(spec: Spec[Any]) -> None:
    @router.post(
        f"/v1/{spec.name}",
        name=spec.name.replace("-", "_"),
        summary=spec.summary,
        description=spec.description,
        status_code=202,
        responses={
            200: {"model": Job, "description": "The job has ended.", "headers": _LOCATION},
            202: {"model": Job, "description": "It is queued or running.", "headers": _LOCATION},
        },
        openapi_extra=json_body(spec.parameters, spec.examples),
    )
    async def submit_job(
        call: ThisCall,
        wait: Wait = 0,
        arrays: Arrays = True,
        idempotency_key: Annotated[
            str | None,
            Header(
                alias="Idempotency-Key",
                min_length=1,
                max_length=255,
                description="Sending the same request with the same key returns the same job.",
            ),
        ] = None,
    ) -> Response:
        parameters, is_small = await read_json(call, spec.parameters)
        job_id = new_id()
        with call.store.watch.follow(job_id) as news:
            job = await submit(
                call,
                spec,
                parameters,
                job_id=job_id,
                idempotency_key=idempotency_key,
                is_small=is_small,
            )
            del parameters  # Inline rows are large, and the wait may be long.
            call.request.scope["job_id"] = job.submission.id  # For the log.
            if job.submission.id == job_id:
                job = await until_ended(call, job, news, wait)
            else:
                job = await read_when_ended(call, job.submission.id, wait)
        response = await job_response(call.services, job, arrays=arrays)
        response.status_code = 200 if job.ended else 202
        response.headers["Location"] = job_url(job)
        return response


for _spec in CATALOG.values():
    _add_route(_spec)
