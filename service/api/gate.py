"""What every request passes through: its id, the access check, failures, the log and metrics."""

import logging
import re
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import metrics, problems
from service.api.access import identify
from service.api.services import Services
from service.store.records import new_id

_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")

_log = logging.getLogger(__name__)


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services: Services = scope["app"].state.services
        began = time.perf_counter()
        headers = Headers(scope=scope)
        request_id = headers.get("x-request-id", "")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = new_id()
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id.encode()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            scope["tenant"] = identify(services.settings, scope["path"], headers)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise  # The server then breaks the connection, so half a body cannot pass as whole.
            response = await problems.respond(error, services.store.storage, request_id)
            await response(scope, receive, send_with_id)
        finally:
            _record(scope, request_id, status, time.perf_counter() - began)


def _record(scope: Scope, request_id: str, status: int, seconds: float) -> None:
    route = getattr(scope.get("route"), "path", "other")
    metrics.count_request(scope["method"], route, status, seconds)
    if status >= 400 or route not in ("/healthz", "/readyz", "/metrics"):
        _log.info(
            "Request",
            extra={
                "request_id": request_id,
                "tenant": scope.get("tenant"),
                "method": scope["method"],
                "path": scope["path"],
                "status": status,
                "seconds": round(seconds, 6),
                "job_id": scope.get("job_id") or scope.get("path_params", {}).get("job_id"),
            },
        )
