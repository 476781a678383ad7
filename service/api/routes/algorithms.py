"""One route for each algorithm of the catalog."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from service.algorithms.catalog import CATALOG
from service.algorithms.spec import Spec
from service.api.answers import job_response, job_url
from service.api.arguments import IDEMPOTENCY_KEY, Arrays, IdempotencyKey, Wait
from service.api.bodies import read_json
from service.api.openapi import json_body
from service.api.services import ThisCall, this_call
from service.api.submission import submit
from service.api.waiting import read_when_ended, until_ended
from service.contract.job import Job
from service.store.records import new_id


class _Arguments(BaseModel):
    """Those of `submit_job`."""

    wait: Wait = 0
    arrays: Arrays = True
    idempotency_key: IdempotencyKey = None


class _QuickRoute(APIRoute):
    """Reads valid arguments in one step. FastAPI's way takes a twentieth of a small job's time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        refuse = super().get_route_handler()

        async def handle(request: Request) -> Response:
            key = {IDEMPOTENCY_KEY: request.headers.get(IDEMPOTENCY_KEY)}
            try:
                arguments = _Arguments.model_validate(dict(request.query_params) | key)
            except ValidationError:
                return await refuse(request)
            response: Response = await self.endpoint(await this_call(request), **vars(arguments))
            return response

        return handle


router = APIRouter(tags=["algorithms"], route_class=_QuickRoute)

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
        idempotency_key: IdempotencyKey = None,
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
