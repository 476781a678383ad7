"""Pictures of a job that has succeeded, and its report.

Matplotlib is imported by the first request that needs it, on the one thread that may draw.
"""

from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, Path, Query, Response

from service.api.answers import all_parameters
from service.api.arguments import JobId
from service.api.openapi import answers_with
from service.api.services import Call, ThisCall
from service.contract.problem import ProblemError
from service.reports.catalog import ImageFormat, PlotName, require_plot
from service.store.records import JobRecord
from service.tables.table import Table

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])

_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
# Callers' text is escaped. Should that ever fail, a browser still runs and fetches nothing.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
}


async def _columns(
    x: Annotated[
        str | None,
        Query(description="For `clusters`: the column across. Alone, it gives a histogram."),
    ] = None,
    y: Annotated[str | None, Query(description="For `clusters`: the column upwards.")] = None,
    color: Annotated[
        str | None,
        Query(description="For `clusters`: colour rows by this column instead of by cluster."),
    ] = None,
) -> dict[str, str]:
    given = {"x": x, "y": y, "color": color}
    return {option: column for option, column in given.items() if column is not None}


Columns: TypeAlias = Annotated[dict[str, str], Depends(_columns)]
Name: TypeAlias = Annotated[PlotName, Path(description="The job's `links` name those it has.")]
LocalFile: TypeAlias = Annotated[
    str | None,
    Query(
        max_length=1000,
        description="Quote a `run` command on the file of this name, instead of a request to this "
        "service. For a service that is about to end.",
    ),
]


@router.get("/plots/{name}.svg", **answers_with(_MEDIA_TYPES["svg"], "The plot."))
async def download_plot_svg(
    call: ThisCall, job_id: JobId, name: Name, columns: Columns
) -> Response:
    """One of the job's plots, as a drawing that stays sharp at any size."""
    return await _plot(call, job_id, name, "svg", columns)


@router.get("/plots/{name}.png", **answers_with(_MEDIA_TYPES["png"], "The plot."))
async def download_plot_png(
    call: ThisCall, job_id: JobId, name: Name, columns: Columns
) -> Response:
    """One of the job's plots, as a bitmap 1,280 pixels wide."""
    return await _plot(call, job_id, name, "png", columns)


@router.get("/report", **answers_with("text/html", "One page that needs no other file."))
async def download_report(call: ThisCall, job_id: JobId, local_file: LocalFile = None) -> Response:
    """What the job found, in plain words and plots, with the request that reproduces it."""
    job = await call.job(job_id)
    model, table = await call.services.model(job), await _table_or_refusal(call, job)
    parameters = await call.services.run("quick", lambda: all_parameters(call.services, job))

    def write() -> bytes:
        from service.reports.page.document import write_report
        from service.reports.page.origin import Origin
        from service.reports.subject import Subject

        submission = job.submission
        chosen = {*submission.explicit_parameters, "seed"}
        origin = Origin(
            job_id=submission.id,
            dataset_id=submission.dataset_id,
            request={name: value for name, value in parameters.items() if name in chosen},
            had_inline_rows=submission.table_owner.id == submission.id,
            finished_at=job.finished_at or job.created_at,
            service_url=str(call.request.base_url).rstrip("/"),
            needs_key=bool(call.services.settings.api_keys),
            local_file=local_file,
        )
        return write_report(Subject(model, table, job.parameters.get("height")), origin)

    return Response(await call.services.run("plots", write), 200, _HEADERS, "text/html")


async def _plot(
    call: Call, job_id: str, name: PlotName, image_format: ImageFormat, columns: dict[str, str]
) -> Response:
    job = await call.job(job_id)
    model = await call.services.model(job)
    require_plot(model, name)
    if columns and name != "clusters":
        raise ProblemError(
            "invalid_request",
            f"`{next(iter(columns))}` applies only to the clusters plot. Leave it out.",
        )
    table = await _table_or_refusal(call, job)

    def draw() -> bytes:
        from service.reports.plots.charts import draw_plot
        from service.reports.subject import Subject

        subject = Subject(model, table, job.parameters.get("height"))
        return draw_plot(subject, name, image_format, **columns)

    image = await call.services.run("plots", draw)
    return Response(image, 200, _HEADERS, _MEDIA_TYPES[image_format])


async def _table_or_refusal(call: Call, job: JobRecord) -> Table | ProblemError:
    """Trees and curves can be drawn without the rows, so their loss is no failure yet."""
    try:
        return await call.services.table(job)
    except ProblemError as error:
        if error.problem.code != "rows_gone":
            raise
        return error
