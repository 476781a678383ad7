"""The application: its routes, and what surrounds them."""

import json
from functools import cache, partial
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from service.api.gate import Gate
from service.api.openapi import build_description
from service.api.routes import algorithms, datasets, health, jobs, reports, results

_DESCRIPTION = """\
Upload a table, or send rows inline, to any algorithm's route. The answer is a job. Add `?wait=30`
to get it with its result in one call.

Every error is an RFC 9457 problem, with a stable `code` and a `detail` that says what to do.
"""
_TAGS = {
    "datasets": "Tables that are uploaded once, for any number of jobs.",
    "algorithms": "Each starts a job.",
    "jobs": "Status, progress and results.",
    "results": "What a job that has succeeded can give and do.",
    "operations": "Health and metrics.",
}


def create_app() -> FastAPI:
    """The caller sets `state.services` before the first request."""
    app = FastAPIOffline(
        title="clustering-service",
        version="1",
        description=_DESCRIPTION,
        openapi_tags=[{"name": name, "description": text} for name, text in _TAGS.items()],
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None},  # Which would call a public service.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _pass_on, RequestValidationError: _pass_on},
    )
    app.add_middleware(Gate)
    for routes in (algorithms, jobs, results, reports, datasets, health):
        app.include_router(routes.router)
    app.openapi = cache(partial(build_description, app))  # type: ignore[method-assign]
    return app


def describe() -> str:
    """The text of openapi.json."""
    return json.dumps(create_app().openapi(), indent=2, ensure_ascii=False)


async def _pass_on(_: Request, error: Exception) -> NoReturn:
    """Leave FastAPI's own errors to the gate, like all others."""
    raise error
