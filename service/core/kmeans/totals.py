"""Each cluster's sums, kept up to date by looking only at the rows that changed cluster."""

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import LANES, squared_distance
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel

_BLOCK_VALUES = 2**18
_MOST_BLOCKS = 16
_MASS, _COUNT, _COST = -3, -2, -1  # The columns that follow a cluster's pull.
_UNIT_WEIGHTS = np.empty(0)


class Totals:
    """Sums over each cluster's rows.

    A cluster's `pull` is the weighted sum of (row − centre). Unlike a sum of rows, it loses no
    digits to an offset in the data.
    """

    def __init__(self, x: Floats, weights: Floats | None, centers: Floats, labels: Ints) -> None:
        self._x, self._weights = x, _UNIT_WEIGHTS if weights is None else weights
        self._counted = np.empty(len(x), np.int32)
        self.centers = centers
        self.squared_distances = np.empty(len(x))
        self.recount(labels)

    @property
    def pull(self) -> Floats:
        return self._sums[:, :_MASS]

    @property
    def mass(self) -> Floats:
        return self._sums[:, _MASS]

    @property
    def empty(self) -> Ints:
        """The clusters that hold no row of positive weight."""
        return np.flatnonzero(self._sums[:, _COUNT] == 0)

    @property
    def costs(self) -> Floats:
        return self._sums[:, _COST]

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    def means(self) -> Floats:
        """Each cluster's mean; its centre, if it is empty."""
        means: Floats = self.pull / np.where(self.mass > 0, self.mass, np.inf)[:, None]
        means += self.centers
        return means

    def saving(self, centers: Floats) -> Floats:
        """How much each cluster's cost would fall if its centre moved to `centers`."""
        step = centers - self.centers
        along, length = np.einsum("ij,ij->i", step, self.pull), np.einsum("ij,ij->i", step, step)
        return np.asarray(2 * along - self.mass * length)

    def move(self, centers: Floats) -> None:
        """Follow the centres to new places."""
        self._sums[:, _COST] -= self.saving(centers)
        self._sums[:, :_MASS] -= self.mass[:, None] * (centers - self.centers)
        self.centers, self.is_fresh = centers, False

    def recount(self, labels: Ints) -> None:
        """Add up all rows anew. Until the next `move`, `squared_distances` and `cost` are exact."""
        self._counted.fill(-1)
        self._sums = np.zeros((len(self.centers), self.centers.shape[1] + 3))
        self.follow(labels)
        self.is_fresh = True

    def follow(self, labels: Ints) -> None:
        """Move the rows whose label has changed from one cluster's sums to the other's."""

        def tally(start: int, stop: int) -> Floats:
            change = np.zeros_like(self._sums)
            _tally(
                self._x, self._weights, start, stop, self.centers,
                labels, self._counted, self.squared_distances, change,
            )  # fmt: skip
            return change

        # Each block has its own sums, so it must hold many more rows than there are clusters.
        n, d = self._x.shape
        blocks = min(
            _MOST_BLOCKS, n // (_BLOCK_VALUES // (d + 4) + 1), n // (32 * len(self._sums)) + 2
        )
        for change in parallel.map_blocks(tally, n, -(-n // max(1, blocks // 2 * 2))):
            self._sums += change


@inline_kernel
def _add_row(
    x: Floats, row: int, weight: float, centers: Floats, center: Index, sums: Floats
) -> float:
    """Add a row to a cluster's sums, or take it out by a negative weight. Returns its distance²."""
    d = x.shape[1]
    at, whole = np.uintp(center), d - d % LANES
    for column in range(0, whole, LANES):
        values = simd.to_float64(simd.load_for_float64(x, row * d + column))
        gap, place = values - simd.load(centers, center * d + column), center * (d + 3) + column
        simd.store(sums, place, simd.multiply_add(gap, simd.splat(weight), simd.load(sums, place)))
    for rest in range(np.uintp(whole), np.uintp(d)):
        sums[at, rest] += weight * (x[np.uintp(row), rest] - centers[at, rest])
    distance = squared_distance(x, row, centers, center)
    sums[at, _MASS] += weight
    sums[at, _COUNT] += (weight > 0) - (weight < 0)
    sums[at, _COST] += weight * distance
    return distance


@lean_kernel
def _tally(
    x: Floats, weights: Floats, start: int, stop: int, centers: Floats,
    labels: Ints, counted: Ints, distances: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Move each row from the cluster that it was `counted` in (-1: none) to that of its label."""
    for row in range(start, stop):
        at = np.uintp(row)
        if labels[at] != counted[at]:
            weight = weights[at] if len(weights) else 1.0
            if counted[at] >= 0:
                _add_row(x, row, -weight, centers, np.int64(counted[at]), sums)
            distances[at] = _add_row(x, row, weight, centers, np.int64(labels[at]), sums)
            counted[at] = labels[at]
