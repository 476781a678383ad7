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

# After each batch: between how many standard errors the best gap is still in doubt.
_DOUBTS = ((-np.inf, 12.0), (1.5, 5.0), (0.0, 0.0))
_CANDIDATES = 4
_TOL = 1e-3
_LEAST_SHARE = 1e-12  # of the total cost; stands for a cost of zero


@dataclass(frozen=True, slots=True, eq=False)
class Gaps:
    """Entry i is for i + 1 clusters."""

    values: Floats
    errors: Floats


def reference_batches(rows: int) -> tuple[int, ...]:
    """How many references to draw in turn. Few rows vary more in cost, and take little time."""
    return (3, 4, 12) if rows <= 500 else (3, 4)


def gap_statistic(points: Floats, k_max: int, seed: int, on_sphere: bool = False) -> Gaps:
    """The gaps of centred `points` whose columns are uncorrelated, up to `k_max` clusters.

    Points `on_sphere` are tighter than a box for that reason alone, so the references join them.
    No more references are drawn once it is beyond doubt whether some gap stands out.
    """
    lengths, weights = np.linalg.norm(points, axis=0), np.ones(len(points))
    random = np.random.default_rng(seed).spawn(1)[0]
    draws = random.random((k_max, _CANDIDATES))

    def log_costs(rows: Floats) -> Floats:
        costs = SmallFit(rows, weights, k_max).growing_costs(draws, _TOL)
        return np.log(np.maximum(costs / (costs[0] or 1), _LEAST_SHARE))

    costs: list[Floats] = []
    for count, (low, high) in zip(reference_batches(len(points)), _DOUBTS, strict=False):
        boxes = _boxes(count, len(points), lengths, random)
        boxes = _onto_sphere(boxes, points) if on_sphere else boxes
        costs += parallel.map_items(log_costs, [*boxes] if costs else [points, *boxes])
        gaps = _compare(costs[0], costs[1:])
        if not low <= np.max(gaps.values / np.maximum(gaps.errors, _LEAST_SHARE)) <= high:
            break
    return gaps


def _compare(own: Floats, references: list[Floats]) -> Gaps:
    # So few references give a poor variance, but it changes slowly with k.
    variances = uniform_filter1d(np.var(references, axis=0, ddof=1), 5, mode="nearest")
    errors = np.sqrt(np.maximum(variances, 0) * (1 + 1 / len(references)))
    return Gaps(np.mean(references, axis=0) - own, errors)


def _boxes(count: int, rows: int, lengths: Floats, random: np.random.Generator) -> Floats:
    """`count` tables of uniform rows, whose columns are centred, uncorrelated and of `lengths`."""
    boxes = random.random((count, rows, len(lengths)))
    boxes -= boxes.mean(axis=1, keepdims=True)
    # The ridge serves a single row, and columns that chance has made dependent.
    roots = np.linalg.cholesky(boxes.mT @ boxes + 1e-12 * np.eye(len(lengths)), upper=True)
    return np.asarray(boxes @ (np.linalg.inv(roots) * lengths))


def _onto_sphere(boxes: Floats, points: Floats) -> Floats:
    """Move rows along their radii onto the sphere through centred, uncorrelated `points`."""
    squares = np.square(points)
    center = squares.sum(axis=1) @ points / (2 * squares.sum(axis=0))
    radii = boxes - center
    radii *= np.linalg.norm(points[0] - center) / np.linalg.norm(radii, axis=-1, keepdims=True)
    return np.asarray(center + radii, order="C")
