"""The gap statistic (Tibshirani, Walther and Hastie, 2001): the cost beside that of no clusters.

The reference rows are uniform in a box with the data's own principal axes and variances, so the
gap at k = 1 is zero. Data and references are clustered alike, and luck in the search cancels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from service.core.arrays import Floats
from service.core.kmeans.small import SmallFit
from service.core.runtime import parallel

REFERENCES = 7
_REFERENCES_OF_FEW_ROWS = 19  # Their costs vary more, and take little time.
_FEW_ROWS = 500
_CANDIDATES = 4
_TOL = 1e-3
_LEAST_SHARE = 1e-12  # of the total cost; stands for a cost of zero


@dataclass(frozen=True, slots=True, eq=False)
class Gaps:
    """Entry i is for i + 1 clusters."""

    values: Floats
    errors: Floats


def gap_statistic(points: Floats, k_max: int, seed: int) -> Gaps:
    """The gaps of centred `points` whose columns are uncorrelated, up to `k_max` clusters."""
    lengths, weights = np.linalg.norm(points, axis=0), np.ones(len(points))
    random = np.random.default_rng(seed).spawn(1)[0]
    draws = random.random((k_max, _CANDIDATES))

    def log_costs(rows: Floats) -> Floats:
        costs = SmallFit(rows, weights, k_max).growing_costs(draws, _TOL)
        return np.log(np.maximum(costs / (costs[0] or 1), _LEAST_SHARE))

    count = _REFERENCES_OF_FEW_ROWS if len(points) <= _FEW_ROWS else REFERENCES
    boxes = [_uniform_box(points.shape, random) * lengths for _ in range(count)]
    own, *references = parallel.map_items(log_costs, [points, *boxes])
    # So few references give a poor variance, but it changes slowly with k.
    variances = uniform_filter1d(np.var(references, axis=0, ddof=1), 5, mode="nearest")
    errors = np.sqrt(np.maximum(variances, 0) * (1 + 1 / count))
    return Gaps(np.mean(references, axis=0) - own, errors)


def _uniform_box(shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    """Uniform columns, made exactly centred and orthonormal."""
    box = random.random(shape)
    return np.ascontiguousarray(np.linalg.qr(box - box.mean(axis=0))[0])
