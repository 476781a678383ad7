"""`mean-shift`: the clusters are the peaks of the density."""

from pydantic import Field

from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.contract.parameters import JobParameters
from service.core.arrays import Floats
from service.core.progress import Progress
from service.tables.features.preparation import Features

_USUAL_SEEDS = 4096


class MeanShiftParameters(JobParameters):
    """Find the peaks of the density, with no k and no assumed shape."""

    bandwidth: float | None = Field(None, gt=0)
    """The radius of the window, in the scaled space. Smaller finds more peaks. By default, the
    one that shows the most peaks with clear valleys between them."""


def estimate(shape: Shape, parameters: MeanShiftParameters) -> Estimate:
    rows, d = shape.rows, shape.width
    # A narrow window makes every row a seed and a cluster. The default one never does.
    per_row = 20 * d + 24 if parameters.bandwidth is None else 80 * d + 100
    climbing = min(rows, _USUAL_SEEDS) * (rows * d * 2e-10 if d > 3 else rows**0.5 * 1e-7)
    return Estimate(
        memory_bytes=rows * per_row + (d + 64) * 2**17,
        seconds=(climbing + rows * 5e-7) * (1 if parameters.bandwidth else 3),
    )


def fit(inputs: Inputs, parameters: MeanShiftParameters, progress: Progress) -> Fit:
    from service.core.modes.mean_shift import mean_shift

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
