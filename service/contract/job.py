"""A job: one run of one algorithm."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import Field

from service.contract.base import Answer, Notice
from service.contract.problem import Problem
from service.contract.result import Result

Status: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobLinks(Answer):
    """Where to go from a job. A link is there only when it applies."""

    job: str
    """The job itself."""
    events: str
    """Its status and progress, as server-sent events."""
    cancel: str | None = None
    """POST here to stop it."""
    rows: str | None = None
    """The uploaded rows as CSV, each with its cluster."""
    predict: str | None = None
    """POST new rows here to place them."""
    decode: str | None = None
    """POST codes here to rebuild rows."""
    cut: str | None = None
    """The clusters at any level of the tree."""
    newick: str | None = None
    """The tree in Newick's notation."""
    report: str | None = None
    """What was found, in words and plots, as one HTML page."""
    clusters_plot: str | None = None
    """The rows and their clusters, as SVG. Every plot is also served as `.png`."""
    dendrogram_plot: str | None = None
    """The tree and its cut."""
    curve_plot: str | None = None
    """The cost and the criteria against k."""
    silhouette_plot: str | None = None
    """How well each row fits its cluster."""
    profile_plot: str | None = None
    """The mean of each feature in each cluster."""


class JobEvent(Answer):
    """How far a job is."""

    id: str
    """The job's id."""
    status: Status
    """`succeeded`, `failed` and `cancelled` are final."""
    progress: float = Field(ge=0, le=1)
    """The finished share of the work. It never goes back."""
    attempts: int
    """How often the job was started. Above 1 only after a crash."""
    error: Problem | None
    """Why the job failed."""


class Job(JobEvent):
    """One run of one algorithm, and its result once it has succeeded."""

    algorithm: str = Field(examples=["kmeans"])
    """The route that the job was submitted to."""
    dataset_id: str | None
    """The dataset that it runs on; `null` for rows sent inline."""
    parameters: dict[str, Any]
    """The request with its defaults filled in, but without `data` and `records`. Lists of jobs
    and `arrays=false` also leave out very long values."""
    created_at: datetime
    """When it was accepted."""
    started_at: datetime | None
    """When its last attempt began."""
    finished_at: datetime | None
    """When it ended."""
    expires_at: datetime | None
    """When it will be deleted, if it has ended and `ttl_seconds` was given."""
    warnings: list[Notice]
    """What the caller should know about the answer."""
    links: JobLinks
    """What can be fetched from it. Arrays have their links in `result.arrays`."""
    result: Result | None
    """The answer, once it has succeeded. Lists of jobs leave it out."""


class JobList(Answer):
    """A page of jobs, newest first."""

    items: list[Job]
    """The jobs, without their results."""
    next_cursor: str | None
    """Pass this as `cursor` for the next page; `null` on the last."""
