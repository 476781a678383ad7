"""The routes for load balancers, Prometheus and browsers. None needs a key."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from service.api.metrics import exposition
from service.api.openapi import answers_with
from service.api.services import ThisCall
from service.contract.base import Answer
from service.contract.problem import ProblemError

router = APIRouter(tags=["operations"])


class Health(Answer):
    """All is well. Anything else is a problem with status 503."""

    status: Literal["ok"] = "ok"
    """Always `ok`."""


@router.get("/", include_in_schema=False)
async def lead_to_docs() -> Response:
    return RedirectResponse("/docs")


@router.get("/healthz")
async def check_health() -> Health:
    """Whether this API process is alive."""
    return Health()


@router.get("/readyz")
async def check_readiness(call: ThisCall) -> Health:
    """Whether Redis and storage answer, and a worker can take jobs."""
    offers = await call.store.fleet.offers()
    if not await call.services.run("quick", call.store.storage.is_up):
        raise ProblemError("storage_unavailable", "Storage does not answer.", 503)
    if not offers:
        raise ProblemError("no_worker", "No worker is ready. Jobs are accepted, and wait.", 503)
    return Health()


@router.get("/metrics", **answers_with("text/plain", "Prometheus's text format."))
async def get_metrics(call: ThisCall) -> Response:
    """Figures on the queue, the workers, jobs and requests."""
    return Response(await exposition(call.store.fleet), media_type=CONTENT_TYPE_PLAIN_0_0_4)
