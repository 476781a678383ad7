"""Writes answers with orjson, which takes NumPy's arrays as they are."""

from typing import Any

import orjson
from starlette.responses import Response

from service.algorithms.model import Model
from service.api.services import Services
from service.reports.catalog import plots_of
from service.store.records import JobRecord

_LINKS = {
    "rows": {"rows": "rows.csv"},
    "predict": {"predict": "predict"},
    "decode": {"decode": "decode"},
    "cut": {"cut": "cut", "newick": "dendrogram.nwk"},
}
"""For each ability of a model, the links that it brings."""


def encode(content: object) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


def json_response(content: object) -> Response:
    return Response(encode(content), media_type="application/json")


def job_url(job: JobRecord) -> str:
    return f"/v1/jobs/{job.submission.id}"


def job_event(job: JobRecord) -> dict[str, Any]:
    """A `JobEvent`."""
    return {
        "id": job.submission.id,
        "status": job.status,
        "progress": job.progress,
        "attempts": job.attempts,
        "error": job.error,
    }


def job_outline(job: JobRecord) -> dict[str, Any]:
    """A `Job` as far as its record tells."""
    url = job_url(job)
    links = {"job": url, "events": f"{url}/events"}
    if not job.ended:
        links["cancel"] = f"{url}/cancel"
    return job_event(job) | {
        "algorithm": job.submission.algorithm,
        "dataset_id": job.submission.dataset_id,
        "parameters": job.parameters,
        "created_at": job.created_at,
        "started_at": job.started_at,
        "finished_at": job.finished_at,
        "expires_at": job.expires_at,
        "warnings": job.warnings,
        "links": links,
        "result": None,
    }


async def job_response(services: Services, job: JobRecord, *, arrays: bool) -> Response:
    """A whole `Job`."""
    answer = job_outline(job)

    def complete(model: Model | None) -> Response:
        if arrays:
            answer["parameters"] = all_parameters(services, job)
        if job.model is not None:
            model = model or services.open_model(job.model)
            answer["links"] |= _model_links(job_url(job), model)
            answer["result"] = model.result(job_url(job), arrays)
        return json_response(answer)

    if job.submission.bulky_parameters is None:
        if job.model is None:
            return json_response(answer)
        if model := services.model_at_hand(job.model, arrays=arrays):
            return complete(model)
    return await services.run("quick", lambda: complete(None))


def all_parameters(services: Services, job: JobRecord) -> dict[str, Any]:
    """With those that are too long for the record. Blocks."""
    return services.store.storage.with_bulky(job.parameters, job.submission.bulky_parameters)


def _model_links(url: str, model: Model) -> dict[str, Any]:
    paths = {name: path for ability in model.abilities for name, path in _LINKS[ability].items()}
    paths |= {f"{plot}_plot": f"plots/{plot}.svg" for plot in plots_of(model)}
    return {name: f"{url}/{path}" for name, path in (paths | {"report": "report"}).items()}
