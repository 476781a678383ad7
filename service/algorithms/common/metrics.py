"""What every route with a `metric` shares: its parameters, checks, costs and `Space`."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from service.algorithms.kind import State
from service.algorithms.spec import Inputs, Shape
from service.contract.dataset import TableSummary
from service.contract.parameters import JobParameters, Metric
from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.distance.space import WIDE_COLUMNS
from service.core.errors import UnusableDataError
from service.tables.features.plan import Encoding
from service.tables.features.preparation import Preparation

if TYPE_CHECKING:
    from service.core.distance.measure import Measure
    from service.core.distance.space import Space

_ENCODINGS: dict[Metric, Encoding] = {
    "tanimoto": "bits",
    "shared_fraction": "bits",
    "hamming": "bits",
    "gower": "mixed",
}
_SHARED_WHEN_FLOAT64 = ("euclidean", "manhattan", "chebyshev", "minkowski")
_NANOSECONDS_PER_COLUMN = {"minkowski": 2.0, "gower": 0.25, "manhattan": 0.1, "chebyshev": 0.1}
_TILE_BYTES = 16 * 2**20


class MetricParameters(JobParameters):
    """The parameters of a route that works on any distance."""

    metric: Metric = "euclidean"
    """How far apart two rows are. `tanimoto`, `shared_fraction` and `hamming` are for yes/no
    columns and fingerprints; `gower` mixes numbers, categories and gaps. A dataset of kind
    `distances` needs none."""
    p: float | None = Field(None, ge=1)
    """The power of the `minkowski` metric."""


def metric_encoding(summary: TableSummary, parameters: MetricParameters) -> Encoding:
    """A spec's `encoding`: the form in which the metric wants its rows."""
    if summary.kind == "distances":
        return "distances"
    return _ENCODINGS.get(parameters.metric, "numeric")


def check_metric(shape: Shape, parameters: MetricParameters) -> None:
    """Refuse a `metric` or `p` that does not suit the request. Call it in a spec's `check`."""
    metric = parameters.metric
    if shape.encoding == "distances" and metric != "euclidean":
        detail = f"The dataset holds distances already, so {metric} cannot apply. Leave out metric."
    elif metric == "minkowski" and parameters.p is None:
        detail = "The minkowski metric needs its power. Give p, at least 1."
    elif metric != "minkowski" and parameters.p is not None:
        detail = f'p has no meaning under {metric}. Leave it out, or set metric to "minkowski".'
    else:
        return
    raise ProblemError("invalid_metric", detail)


def has_means(shape: Shape, parameters: MetricParameters) -> bool:
    """Whether the metric is Euclidean in some coordinates, so that a mean is a cluster's centre."""
    euclidean = parameters.metric in ("euclidean", "mahalanobis") or parameters.p == 2
    return shape.encoding == "numeric" and euclidean


def require_means(shape: Shape, parameters: MetricParameters, method: str, instead: str) -> None:
    """Refuse `method` ("Ward linkage") where means do not exist, and offer `instead`."""
    if has_means(shape, parameters):
        return
    given = shape.encoding == "distances"
    where = "in a dataset of distances" if given else f"under the {parameters.metric} metric"
    raise ProblemError(
        "needs_means", f"{method} needs means, which are not defined {where}. Use {instead}."
    )


def measure_of(inputs: Inputs, parameters: MetricParameters) -> "Measure":
    """The job's metric, fitted to its rows."""
    return fitted_measure(inputs.x, inputs.features.preparation, parameters)


def fitted_measure(x: Floats, preparation: Preparation, parameters: MetricParameters) -> "Measure":
    """The metric, fitted to any rows that were so prepared."""
    from service.core.distance.measure import fit_measure

    metric = "given" if preparation.encoding == "distances" else parameters.metric
    return fit_measure(
        metric, x, parameters.p or 2.0, preparation.bit_count, preparation.categorical
    )


def space_of(inputs: Inputs, parameters: MetricParameters) -> "Space":
    """The job's rows under its metric."""
    return measure_of(inputs, parameters).space(inputs.x)


def sample_space(measure: "Measure", x: Floats, rows: Ints) -> "Space":
    """Some rows of `x` under the metric, without transforming the others."""
    if measure.metric == "given":
        return measure.space(x).take(rows)
    try:
        is_whole = len(rows) == len(x) and (np.diff(rows) > 0).all()
        return measure.space(x if is_whole else x[rows])
    except UnusableDataError as error:
        error.rows = sorted(rows[list(error.rows)].tolist())
        raise


def measure_state(measure: "Measure") -> dict[str, Floats]:
    """A fitted metric as arrays for a model's state."""
    return {
        "metric": np.frombuffer(measure.metric.encode(), np.uint8),
        "metric_constant": np.array([measure.constant], np.float64),
        "metric_origin": measure.origin,
        "metric_scaling": measure.scaling,
    }


def stored_measure(state: State) -> "Measure":
    """The reverse of `measure_state`."""
    from service.core.distance.measure import Measure

    return Measure(
        state["metric"].tobytes().decode(),
        float(state["metric_constant"][0]),
        state["metric_origin"],
        state["metric_scaling"],
    )


def row_bytes(shape: Shape) -> int:
    """The size of one row of the space, and so of each further copy of it."""
    if shape.encoding == "bits":
        return 8 * (-(-shape.width // 64) + 2)
    return 8 * max(1, shape.width)


def own_bytes(shape: Shape, parameters: MetricParameters) -> int:
    """The memory of `space_of`."""
    shared = parameters.metric in _SHARED_WHEN_FLOAT64 and shape.itemsize == 8
    whitening = 80 * shape.width**2 if parameters.metric == "mahalanobis" else 0
    return whitening + (0 if shared and shape.encoding == "numeric" else rows_bytes(shape))


def rows_bytes(shape: Shape, copies: float = 1) -> int:
    """The size of `copies` of the space's rows, padded to whole panels."""
    return int(copies * row_bytes(shape) * (shape.rows + 32))


def tiles_bytes(shape: Shape) -> int:
    """The memory of `Tiles`: a copy of the rows, a list of sparse ones' values, and scratch."""
    is_wide = shape.encoding == "numeric" and shape.width >= WIDE_COLUMNS
    scratch = min(_TILE_BYTES * (2 if is_wide else 1), 64 * shape.rows**2)
    return rows_bytes(shape, 1.5 if is_wide else 1) + scratch


def space_bytes(shape: Shape, parameters: MetricParameters, copies: int = 1) -> int:
    """The memory of `space_of`, of `copies` more of its rows (`Tiles` holds one), and of tiles."""
    return own_bytes(shape, parameters) + tiles_bytes(shape) + rows_bytes(shape, copies - 1)


def pair_seconds(shape: Shape, parameters: MetricParameters) -> float:
    """Roughly what one distance takes on one core."""
    if shape.encoding == "distances":
        return 3e-9
    if shape.encoding == "bits":
        return (1 + shape.width / 300) * 1e-9
    return (0.7 + shape.width * _NANOSECONDS_PER_COLUMN.get(parameters.metric, 0.06)) * 1e-9
