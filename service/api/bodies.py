"""Reads request bodies within their limits.

JSON goes straight from bytes to pydantic, whatever its content type. FastAPI's own way builds it
twice, and on the event loop.
"""

from collections.abc import AsyncIterator
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from service.api.problems import invalid_request
from service.api.services import SMALL_BYTES, Call
from service.contract.problem import ProblemError

Body = TypeVar("Body", bound=BaseModel)

_MOST_READ_FAULTS = 10_000  # Each becomes a dictionary, and a body can hold millions.


async def limited_chunks(
    request: Request, limit: int, refusal: ProblemError
) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > limit:
            raise refusal
        yield chunk


async def read_json(call: Call, schema: type[Body]) -> tuple[Body, bool]:
    """The validated body, and whether it was small."""
    limit = call.services.settings.max_inline_bytes
    refusal = ProblemError(
        "body_too_large",
        f"A JSON body may have {limit:,} bytes. Upload the rows to /v1/datasets instead.",
        413,
    )
    text = b"".join([chunk async for chunk in limited_chunks(call.request, limit, refusal)])
    if len(text) <= SMALL_BYTES:
        return _parse(text, schema), True
    return await call.services.run("slow", lambda: _parse(text, schema)), False


def _parse(text: bytes, schema: type[Body]) -> Body:
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_READ_FAULTS:
            detail = f"The body has {count:,} faults. See /docs for what this route takes."
            raise ProblemError("invalid_request", detail) from None
        faults = error.errors(include_url=False, include_context=False, include_input=False)
        raise invalid_request(faults, list(schema.model_fields)) from None
