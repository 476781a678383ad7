"""`mean-shift`: the clusters are the peaks of the density."""

import math

from pydantic import Field

from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.contract.dataset import Column
from service.contract.parameters import JobParameters
from service.core.arrays import Floats
from service.core.modes import sizes
from service.core.progress import Progress
from service.tables.features.preparation import Features

_MOST_BOUNDED_COLUMNS = 8  # With more, any grid has more cells than there are rows.


class MeanShiftParameters(JobParameters):
    """Find the peaks of the density, with no k and no assumed shape."""

    bandwidth: float | None = Field(None, gt=0)
    """The radius of the window, in the scaled space. Smaller finds more peaks. By default, the
    one that shows the most peaks with clear valleys between them."""


def estimate(shape: Shape, parameters: MeanShiftParameters) -> Estimate:
    rows, d = shape.rows, shape.width
    seeds = None
    if parameters.bandwidth is not None:
        seeds = sizes.most_seeds(rows, parameters.bandwidth, _ranges(shape, parameters))
    return Estimate(
        memory_bytes=sizes.memory_bytes(rows, d, seeds),
        seconds=sizes.seconds(rows, d) * (1 if parameters.bandwidth else 3),
        alternative="use fewer rows or columns" + ", or leave out bandwidth" * (seeds == rows),
    )


def _ranges(shape: Shape, parameters: MeanShiftParameters) -> list[float]:
    """Bounds on the features' ranges, as far as the table's summary gives any."""
    if parameters.scale != "none" or parameters.ordinals or shape.width > _MOST_BOUNDED_COLUMNS:
        return [1.0 if parameters.scale == "minmax" else math.inf] * shape.width
    chosen = map(shape.column, parameters.columns) if parameters.columns else shape.summary.columns
    known = [_range(column) for column in chosen]
    return sorted(known + [1.0] * shape.width, reverse=True)[: shape.width]  # 1 for one-hot codes


def _range(column: Column) -> float:
    if column.type == "vector":
        return math.inf
    return 0.0 if column.min is None or column.max is None else column.max - column.min


def fit(inputs: Inputs, parameters: MeanShiftParameters, progress: Progress) -> Fit:
    from service.core.modes.mean_shift import mean_shift

    if sizes.suits_span(*inputs.x.shape):
        inputs.settled(inputs.x)  # Unless some repeat, these few wide rows are the model's seeds.
    found = mean_shift(inputs.x, parameters.bandwidth, parameters.seed, progress)
    basins = found.basins
    members = {
        "labels": found.labels,
        "distances": found.distances,
        "centers": basins.centers,
        "bandwidth": found.bandwidth,
        "iterations": found.iterations,
        "converged": found.converged,
    }
    state = basins.seeds.arrays() | {"centers": basins.centers, "labels": basins.seed_labels}
    return Fit(
        members, BASINS, state, _notices(len(basins.centers), len(inputs.x), found.bandwidth)
    )


def _notices(k: int, rows: int, bandwidth: float) -> list[Notice]:
    seen = f"At a bandwidth of {bandwidth:.4g} the density has"
    if k == 1:
        message = f"{seen} one peak. A smaller bandwidth, or scale, may show more."
        return [Notice(code="one_peak", message=message)]
    if k > rows / 2:
        message = f"{seen} {k:,} peaks, most of them single rows. Raise bandwidth, or leave it out."
        return [Notice(code="narrow_bandwidth", message=message)]
    return []


def _predict(state: State, features: Features) -> dict[str, Floats]:
    from service.core.modes.index import restore
    from service.core.modes.mean_shift import Basins

    labels, distances = Basins(state["centers"], restore(state), state["labels"]).place(features.x)
    return {"labels": labels, "distances": distances}


BASINS = ModelKind("basins", _predict)

SPEC = Spec(
    name="mean-shift",
    summary="Find the peaks of the density",
    description=(
        "Moves points to the mean of the rows within `bandwidth` until they rest on a peak. Each "
        "peak is a cluster, of whatever shape drains to it. Choose it when k is unknown and there "
        "are few columns; an isolated row is a cluster of its own."
    ),
    parameters=MeanShiftParameters,
    examples={
        "two_peaks": {
            "data": [[1, 1], [1.5, 2], [2, 1.5], [8, 8], [8.5, 9], [9, 8]],
            "bandwidth": 3,
        }
    },
    trials=(Trial({}), Trial({"bandwidth": 3.0}), Trial({}, rows=1200, width=48)),
    estimate=estimate,
    fit=fit,
    kinds=(BASINS,),
    has_centers=True,
)
