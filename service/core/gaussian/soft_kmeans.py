"""Soft k-means (MacKay, 2003): a mixture whose weights are equal and whose spread is fixed."""

import math
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats
from service.core.distance.matrices import condensed_matrix
from service.core.distance.space import coordinate_space
from service.core.gaussian.climbing import Climb
from service.core.gaussian.components import Components, Density
from service.core.gaussian.em import Likelihood
from service.core.gaussian.shortlists import approach
from service.core.kmeans.fit import kmeans
from service.core.progress import Progress, stage, unwatched

_MOST_STEPS = 1000
_WIDEST_RATIO = 1e30  # a softness further than this from the data's scale acts no differently
_COINCIDENT = 0.01  # of the softness


@dataclass(frozen=True, slots=True, eq=False)
class SoftPartition:
    centers: Floats  # (k, d)
    softness: float
    density: Density  # for `expectation.place`, with all columns
    cost: float  # the sum of squared distances to every centre, weighted by membership
    iterations: int
    converged: bool
    coincident: bool  # the softness has drawn some centres together


def soft_kmeans(
    x: Floats, k: int, softness: float | None = None, seed: int = 0, progress: Progress = unwatched
) -> SoftPartition:
    """Start from k-means, and move each centre to the mean of the rows weighted by membership."""
    hard = kmeans(x, k, seed=seed, progress=stage(progress, 0, 0.4))
    k, d = hard.centers.shape
    spread, gap = math.sqrt(hard.cost / x.size), _least_gap(hard.centers)
    # Two centres draw together once the softness passes half the gap between them.
    usual = min(spread, gap / 3) if spread > 0 else gap / 10 if k > 1 else 1.0
    softness = usual if softness is None else softness
    deviation = np.clip(
        np.clip(softness, usual / _WIDEST_RATIO, usual * _WIDEST_RATIO), 1e-150, 1e150
    )

    weights, variances = np.full(k, 1 / k), np.full((k, 1, d), deviation**2)
    likelihood = Likelihood(x, np.arange(d), "spherical", np.zeros(d), weights, variances)
    tolerance = likelihood.default_tolerance(k) / 100
    climb = Climb(_MOST_STEPS, tolerance, progress=stage(progress, 0.4, 1))
    start = likelihood.state(Components(weights, hard.centers, variances))
    start = approach(likelihood, start, climb)
    step = climb.run(likelihood, likelihood.first_step(start), "accelerated")
    centers = step.state.components.means
    return SoftPartition(
        centers=centers,
        softness=softness,
        density=step.state.density,
        cost=float(step.sums.scatters.sum()),
        iterations=climb.iterations,
        converged=climb.converged,
        coincident=_least_gap(centers) < _COINCIDENT * deviation,
    )


def _least_gap(centers: Floats) -> float:
    return float(condensed_matrix(coordinate_space(centers)).min(initial=math.inf))
