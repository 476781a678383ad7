"""What the distances to near neighbours show: contrast, dimension and a tendency to cluster."""

import math
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats
from service.core.covariance.moments import covariance, covariance_root
from service.core.covariance.rank import square_root
from service.core.diagnosis.sizes import PROBES
from service.core.distance.space import coordinate_space
from service.core.distance.tiles import Tiles
from service.core.runtime import parallel
from service.core.runtime.blas import product

_NEIGHBORS = 10
_NORMAL_ROWS = 2000  # the normal that probes are drawn from has the covariance of this many rows
_STANDARD_ERRORS = 3.0
_TIED = 1e-5  # Distances that differ by a smaller share may differ by rounding alone.
_LEAST_DISTANCE = 1e-150  # Anything less has no square, and is measured as 0.


@dataclass(frozen=True, slots=True)
class Neighborhood:
    nearest_distance: float  # the median over rows
    typical_distance: float  # the median over rows of the mean distance to all others
    intrinsic_dimension: float | None  # None where all neighbours tie
    hopkins: float
    clumped: bool  # more so than uniform data, and than one normal


def survey_neighbors(
    rows: Floats, low: Floats, high: Floats, random: np.random.Generator
) -> Neighborhood:
    """Measure at least three distinct rows, in random order, inside a box from `low` to `high`.

    The dimension is Levina and Bickel's (2004) maximum-likelihood estimate, with its inverse
    averaged. The statistic of Hopkins and Skellam (1954) is Σu / (Σu + Σw), where u and w are the
    distances to the nearest row from uniform points and from rows. It is high for one normal too,
    so `clumped` also asks that points drawn from such a normal lie further from rows than rows do.
    """
    m, d = rows.shape
    points = np.empty((m + 2 * PROBES, d))
    points[:m], uniform, normal = rows, points[m:-PROBES], points[-PROBES:]
    np.multiply(random.random(out=uniform), high - low, out=uniform)
    uniform += low
    mean, root = _normal(rows[:_NORMAL_ROWS])
    np.add(product(random.standard_normal((PROBES, len(root))), root), mean, out=normal)
    tiles = Tiles(coordinate_space(points), rough=True)
    own, means = _nearest(tiles, 0, min(m, PROBES), m, min(_NEIGHBORS, m - 1) + 1)
    probed = _nearest(tiles, m, m + 2 * PROBES, m, 1)[0].reshape(2, PROBES)

    neighbors = np.maximum(own[:, 1:], _LEAST_DISTANCE)  # the nearest of all is the row itself
    nearest = neighbors[:, 0]
    inverse_dimension = float(np.mean(np.log(neighbors[:, -1:]) - np.log(neighbors[:, :-1])))
    return Neighborhood(
        nearest_distance=float(np.median(nearest)),
        typical_distance=float(np.median(means)) * m / (m - 1),
        intrinsic_dimension=1 / inverse_dimension if inverse_dimension > _TIED else None,
        hopkins=float(probed[0].mean() / (probed[0].mean() + nearest.mean())),
        clumped=all(_clearly_larger(distances, nearest) for distances in probed),
    )


def _normal(rows: Floats) -> tuple[Floats, Floats]:
    """Their mean, and a root of their covariance with no more rows than columns."""
    if len(rows) <= rows.shape[1]:
        return covariance_root(rows)
    return rows.mean(axis=0), square_root(covariance(rows))


def _nearest(tiles: Tiles, first: int, last: int, size: int, count: int) -> tuple[Floats, Floats]:
    """For some rows: the `count` least distances to the first `size`, rising, and the mean."""

    def measure(top: int) -> tuple[Floats, Floats]:
        bottom = min(top + height, last)
        distances = tiles.tile(top, bottom, 0, size)[:, :size]
        if count == 1:
            return distances.min(axis=1, keepdims=True), distances.mean(axis=1)
        least = np.partition(distances, count - 1, axis=1)[:, :count]
        return np.sort(least, axis=1), distances.mean(axis=1)

    height = tiles.height // 2
    least, means = zip(*parallel.map_items(measure, range(first, last, height)), strict=True)
    return np.concatenate(least), np.concatenate(means)


def _clearly_larger(these: Floats, those: Floats) -> bool:
    """The test of Mann and Whitney, with room for neighbours that are each other's nearest."""
    share = np.searchsorted(np.sort(those), these).mean() / len(those)
    error = math.sqrt((1 / len(these) + 1.5 / len(those)) / 12)
    return bool(share > 0.5 + _STANDARD_ERRORS * error)
