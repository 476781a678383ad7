"""What a route declares about itself. Its HTTP route, flags, admission and tests follow."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from service.algorithms.kind import ModelKind
from service.algorithms.model import Model
from service.contract.base import Notice
from service.contract.dataset import Column, TableSummary
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.progress import Progress
from service.tables.features.plan import Encoding
from service.tables.features.preparation import Features
from service.tables.table import Table

Parameters = TypeVar("Parameters", bound=JobParameters)

Settled: TypeAlias = Callable[[Floats], None]
"""Takes, on any thread, the first rows or all of a long array that the `Fit` will hold, once they
are final and nothing will write to them again. They then go to the disk while the job goes on."""


def unheeded(_: Floats) -> None:
    """The `Settled` of a job whose arrays are not stored as they are."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What is known of a job's data without reading its rows."""

    rows: int
    width: int  # features, after encoding
    itemsize: int  # bytes per value of the matrix
    encoding: Encoding
    summary: TableSummary
    sources: Mapping[str, Model]  # by the field that names each: "job_id", "match_job_id"
    memory_limit: int = sys.maxsize  # bytes that the job may use, for defaults that adapt to it

    def column(self, name: str) -> Column:
        """The summary of a side column, which admission has found to exist."""
        return self.summary.columns[self.summary.arrays.positions[name]]


@dataclass(frozen=True, slots=True)
class Estimate:
    """What `fit` will need, its output included, beyond the mapped data."""

    memory_bytes: int  # never under the peak, and within twice it for large jobs
    seconds: float  # roughly, on one core; picks the lane for small or large jobs
    alternative: str = "use fewer rows or columns"  # offered when the memory is not there
    has_row_results: bool = True  # labels or distances, which the shared last step copies


@dataclass(frozen=True, slots=True, eq=False)
class Inputs:
    """What the worker has loaded for `fit`. Everything per row covers the kept rows only."""

    features: Features
    table: Table
    sources: Mapping[str, Model]
    settled: Settled = unheeded

    @property
    def x(self) -> Floats:
        """The rows, encoded and scaled."""
        return self.features.x

    def kept(self, per_row: Floats) -> Floats:
        """Narrow an array over the whole table to the rows of `x`."""
        return per_row if self.features.rows is None else per_row[self.features.rows]

    def numbers(self, column: str) -> Floats:
        """A side column as float64, with NaN for gaps."""
        return self.kept(self.table.numbers(column))

    def levels(self, column: str) -> tuple[Ints, list[str]]:
        """A side column as codes (-1 for gaps) and the name of each code."""
        codes, names = self.table.levels(column)
        return self.kept(codes), names


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    """What `fit` found: in the scaled space, over the kept rows, in its own cluster order.

    `members` are named as in `Result`. The NumPy arrays among them are the result's arrays, and
    need a line in `roles.py`, which says how to renumber them and restore their units. The rest
    must be plain JSON. Given `labels`, the shared last step adds `k`, `sizes` and `clusters`;
    give `distances` (from each row to its own centre, not squared) too where they are at hand.
    """

    members: dict[str, Any]
    kind: ModelKind | None = None  # None where new rows cannot be placed
    state: dict[str, Floats] = field(default_factory=dict)  # for `kind`; stored untouched
    warnings: list[Notice] = field(default_factory=list)
    keep_order: bool = False  # the caller chose the clusters' order
    numbering: Ints | None = None  # each cluster's number, where an earlier job has fixed it
    centers_are_means: bool = False  # spares the description a pass over the rows
    means: Floats | None = None  # likewise, where they differ from the centres
    distances_describe: bool = True  # False where they cannot compare the clusters' spreads
    row_weights: Floats | None = None  # how many rows each row counts for
    tree_of_clusters: bool = False  # the leaves of `dendrogram` are clusters, not rows


@dataclass(frozen=True, slots=True)
class Trial:
    """A request on generated data that reaches one code path, for warm-up, tests and benchmarks.

    The data is blobs in columns `x1`, `x2`, ...; `bits` makes them 0 or 1, and `labelled` adds a
    last column that numbers each row's blob from 1. Any `job_id` stands for a k-means job on it.
    """

    parameters: Mapping[str, Any]
    rows: int = 200
    width: int = 4
    cells: Literal["numbers", "bits", "labelled"] = "numbers"
    separation: float = 4.0  # the deviation of the blobs' centres; each blob's own is 1


def no_centers(culprit: str, remedy: str) -> ProblemError:
    """For a `check` to refuse `match_job_id`, where `culprit` says what gives no centres."""
    return ProblemError(
        "no_centers",
        f"match_job_id matches clusters by their centres, and {culprit}. "
        f"Leave it out, or {remedy}.",
    )


def _as_given(_: Shape, parameters: Parameters) -> Parameters:
    return parameters


def _never(_: JobParameters) -> bool:
    return False


def _numeric(_: TableSummary, __: JobParameters) -> Encoding:
    return "numeric"


@dataclass(frozen=True, kw_only=True)
class Spec(Generic[Parameters]):
    """One route."""

    name: str
    summary: str  # one line, for the route's title
    description: str  # what it does and when to choose it, in Markdown

    parameters: type[Parameters]
    """A field named `*_column` is checked to exist and left out of the default features. One
    named `k` is checked against the number of rows, and finding fewer clusters is a warning."""

    examples: Mapping[str, Mapping[str, Any]]  # request bodies with inline rows; all must run
    trials: tuple[Trial, ...]  # the most usual first; together they reach every kernel
    fit: Callable[[Inputs, Parameters, Progress], Fit]
    estimate: Callable[[Shape, Parameters], Estimate]

    check: Callable[[Shape, Parameters], Parameters] = _as_given
    """Raises `ProblemError` for what the shape rules out, and returns the parameters with any
    default that depends on it filled in. Runs at submission, and again on its own output once
    rows have been dropped."""

    encoding: Callable[[TableSummary, Parameters], Encoding] = _numeric
    ignores_units: Callable[[Parameters], bool] = _never  # so no column can dominate the fit
    kinds: tuple[ModelKind, ...] = ()  # every kind that `fit` may return
    has_centers: bool = False  # so `match_job_id` applies
    reuses_preparation: bool = False  # rows are prepared exactly as `job_id` prepared its own
