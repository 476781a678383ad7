"""Turns every failure into an RFC 9457 problem, with no traceback, path or input in it."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from redis.exceptions import OutOfMemoryError, RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from service.contract.problem import Problem, ProblemError
from service.store.storage import Storage

MEDIA_TYPE = "application/problem+json"

_MOST_FAULTS = 5
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}

_log = logging.getLogger(__name__)


async def respond(error: Exception, storage: Storage, request_id: str) -> Response:
    problem = await _explain(error, storage, request_id)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS.get(problem.status)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def invalid_request(
    faults: Sequence[Mapping[str, Any]], fields: Sequence[str] = ()
) -> ProblemError:
    """Name the first few of pydantic's errors. `fields` are the names that a body may have."""
    if faults[0]["type"] == "json_invalid":
        return ProblemError("invalid_json", f"{faults[0]['msg']}. The body must be a JSON object.")
    sentences = [_describe(fault, fields) for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        sentences.append("There are more faults.")
    return ProblemError("invalid_request", " ".join(sentences))


def _describe(fault: Mapping[str, Any], fields: Sequence[str]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    place = "".join(steps).removeprefix(".")
    if fault["type"] == "extra_forbidden":
        close = get_close_matches(place, fields, 1)
        return f"`{place}` is unknown here. " + (
            f"Did you mean `{close[0]}`?" if close else "See /docs for what this route takes."
        )
    message = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{place}`: {message}." if place else f"Invalid body: {message}."


async def _explain(error: Exception, storage: Storage, request_id: str) -> Problem:
    match error:
        case ProblemError():
            refusal = error
        case RequestValidationError():
            # Each place begins with `query`, `path` or `header`.
            refusal = invalid_request([{**f, "loc": f["loc"][1:]} for f in error.errors()])
        case HTTPException():
            status = HTTPStatus(error.status_code)
            detail = f"{status.phrase}. See /docs for the routes and their methods."
            refusal = ProblemError(status.name.lower(), detail, status)
        case ClientDisconnect():
            refusal = ProblemError("incomplete_body", "The body was cut short.", 400)
        case OutOfMemoryError():
            detail = "The service's Redis is full. Delete datasets or jobs, or give it more memory."
            refusal = ProblemError("redis_full", detail, 507)
        case RedisError():
            _log.warning("Redis failed", extra={"request_id": request_id, "reason": str(error)})
            refusal = ProblemError("redis_unavailable", "Redis does not answer. Try again.", 503)
        case OSError():
            _log.warning("Storage failed", extra={"request_id": request_id, "reason": str(error)})
            refusal = await asyncio.to_thread(storage.explain, error)
        case _:
            _log.error("A request met a fault", exc_info=error, extra={"request_id": request_id})
            detail = f"The service met a fault. The log has it under request id {request_id}."
            refusal = ProblemError("internal_error", detail, 500)
    return refusal.problem
