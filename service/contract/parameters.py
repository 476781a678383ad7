"""The parameters that every job takes."""

from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from service.contract.base import Many, Request

Scale: TypeAlias = Literal["none", "standard", "minmax", "robust"]
MissingPolicy: TypeAlias = Literal["error", "drop", "mean", "median"]
Metric: TypeAlias = Literal[
    "euclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "mahalanobis",
    "cosine",
    "correlation",
    "tanimoto",
    "shared_fraction",
    "hamming",
    "gower",
]

PREPARATION_FIELDS = ("columns", "categories", "ordinals", "id_column", "scale", "missing")
"""The fields of `JobParameters` that say how a table becomes features."""

_TEN_YEARS = 10 * 365 * 24 * 3600


class InlineRows(Request):
    """Rows sent in the body itself."""

    data: Many[Many[float | None]] | None = None
    """Rows of numbers, all of one length. `null` is a missing value."""
    records: Many[dict[str, Any]] | None = None
    """Rows as objects, from column name to value."""


class JobParameters(InlineRows):
    """Where a job's rows come from, and how they become features."""

    dataset_id: str | None = None
    """An uploaded dataset. Give exactly one of `dataset_id`, `data` and `records`."""
    columns: Many[str] | None = Field(None, min_length=1)
    """The columns to use. By default: numbers, vectors, booleans, `categories` and `ordinals`,
    but no identifiers. Text columns named here are one-hot encoded."""
    categories: Many[str] | None = None
    """Numeric columns that are codes, to be treated like text."""
    ordinals: dict[str, Many[str]] | None = None
    """Column name to its levels in order. Such a column is encoded by rank."""
    id_column: str | None = None
    """Names rows in trees, examples and messages. By default, the first identifier column."""
    scale: Scale = "none"
    """Puts columns on one scale: by sample standard deviation (`standard`), range (`minmax`) or
    interquartile range (`robust`)."""
    missing: MissingPolicy = "error"
    """What to do with a missing value: refuse it, drop its row, or fill in the column's mean or
    median."""
    match_job_id: str | None = None
    """Number the clusters after those of this earlier job, and return each one's `shift`."""
    seed: int = Field(0, ge=0, lt=2**53)
    """The same request with the same seed gives the same answer."""
    timeout_seconds: float | None = Field(None, gt=0, le=_TEN_YEARS)
    """Fail the job if it runs for longer than this."""
    ttl_seconds: float | None = Field(None, gt=0, le=_TEN_YEARS)
    """Delete the job this long after it ends. By default it is kept."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = sum(source is not None for source in (self.dataset_id, self.data, self.records))
        if given > 1 or (given == 0 and self.borrows_rows_from() is None):
            raise ValueError("give exactly one of dataset_id, data and records")
        return self

    def borrows_rows_from(self) -> str | None:
        """The job whose rows serve when the request names none of its own."""
        return None

    def source_jobs(self) -> dict[str, str]:
        """The earlier jobs whose models this one reads: field name to job id."""
        return {
            name: job_id
            for name in ("job_id", "match_job_id")
            if (job_id := getattr(self, name, None)) is not None
        }
