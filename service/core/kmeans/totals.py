"""Each cluster's sums, kept up to date by looking only at the rows that changed cluster."""

from collections.abc import Callable

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import LANES
from service.core.kmeans.budgets import pass_work
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import inline_kernel, lean_kernel

_BLOCK_WORK = 150_000
_MOST_BLOCKS = 16
_CACHED_BYTES = 2**21  # So many bytes of rows are still in the cache once they are labelled.
_OPEN_SHARE = 1 / 8  # of the rows, whose labels their bounds leave open in a typical step
_GLANCE = 32  # Labels that are compared at once.
_MASS, _COUNT, _COST = -3, -2, -1  # A cluster's last sums. Its pull comes first.
_UNIT_WEIGHTS = np.empty(0)


class Totals:
    """Sums over each cluster's rows, once they have been counted.

    A cluster's `pull` is the weighted sum of (row − centre). Unlike a sum of rows, it loses no
    digits to an offset in the data.
    """

    def __init__(self, x: Floats, weights: Floats | None, centers: Floats) -> None:
        self.x, self._weights = x, _UNIT_WEIGHTS if weights is None else weights
        self.centers, self.is_fresh = centers, False
        self.labels = np.empty(len(x), np.int32)  # the cluster that each row is counted in
        self.squared_distances = np.empty(len(x))
        self._sums = np.zeros((len(centers), -(-(x.shape[1] + 3) // LANES) * LANES))

    @property
    def pull(self) -> Floats:
        return self._sums[:, : self.x.shape[1]]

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

    @property
    def least_cost(self) -> float:
        """The cost once the centres have moved to their means."""
        return self.cost - float(self.saving(self.means()).sum())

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
        self.pull[:] -= self.mass[:, None] * (centers - self.centers)
        self.centers, self.is_fresh = centers, False

    def recount(self, label: Callable[[int, int], None] | None = None, multiple: int = 1) -> None:
        """Add up all rows anew. Until the next `move`, `squared_distances` and `cost` are exact.

        `label(start, stop)` first sets the labels of each stretch, so that its rows are fetched
        from memory once. Stretches start at multiples of `multiple`.
        """
        x, (n, d), distances = self.x, self.x.shape, self.squared_distances
        stretch = multiple * (_CACHED_BYTES // (multiple * (d + 2) * x.itemsize) + 1)

        def count(start: int, stop: int, sums: Floats) -> None:
            for first in range(start, stop, stretch):
                last = min(stop, first + stretch)
                if label:
                    label(first, last)
                _count(x, self._weights, first, last, self.centers, self.labels, distances, sums)

        work = pass_work(n, d, len(self.centers)) if label else n * (d + 4) / 2
        self._sums, self.is_fresh = self._summed(count, work, multiple), True

    def follow(
        self, labels: Ints, label: Callable[[int, int], None] | None = None, multiple: int = 1
    ) -> None:
        """Move the rows whose label has changed from one cluster's sums to the other's.

        `label` first sets `labels`, as it does for `recount`.
        """
        n, d = self.x.shape

        def transfer(start: int, stop: int, sums: Floats) -> None:
            if label:
                label(start, stop)
            _transfer(self.x, self._weights, start, stop, self.centers, labels, self.labels, sums)

        work = pass_work(n, d, len(self.centers)) * _OPEN_SHARE if label else n * (d + 8) / 64
        self._sums += self._summed(transfer, work, multiple)

    def _summed(
        self, add: Callable[[int, int, Floats], None], work: float, multiple: int = 1
    ) -> Floats:
        """Let `add(start, stop, sums)` fill in sums for each block of rows, and add those up."""

        def add_block(start: int, stop: int) -> Floats:
            sums = aligned_full(self._sums.shape, 0)
            add(start, stop, sums)
            return sums

        # Each block has its own sums, so it must hold many more rows than there are clusters.
        n, k = len(self.x), len(self._sums)
        blocks = min(_MOST_BLOCKS, int(work / _BLOCK_WORK), n // (32 * k) + 2)
        return parallel.sum_blocks(add_block, n, multiple, max(1, blocks // 2 * 2))


@inline_kernel
def _add_row(
    x: Floats, row: int, weight: float, centers: Floats, center: Index, sums: Floats
) -> float:
    """Add a row to a cluster's sums, or take it out by a negative weight.

    Returns its distance², which is added up in the order of `squared_distance`.
    """
    d, at, distance, column = x.shape[1], np.uintp(center), 0.0, 0
    if d >= 2 * LANES:
        even = odd = simd.splat(0.0)
        while column + 2 * LANES <= d:
            for _ in range(2):
                values = simd.to_float64(simd.load_for_float64(x, row * d + column))
                gap = values - simd.load(centers, center * d + column)
                place = center * sums.shape[1] + column
                pull = simd.multiply_add(gap, simd.splat(weight), simd.load(sums, place))
                simd.store(sums, place, pull)
                even, odd, column = odd, simd.multiply_add(gap, gap, even), column + LANES
        distance = simd.lane_sum(even + odd)
    for _ in range(2 * LANES - 1):  # With a known limit, the loop is not made ready for long rows.
        if column >= d:
            break
        rest = x[np.uintp(row), np.uintp(column)] - centers[at, np.uintp(column)]
        sums[at, np.uintp(column)] += weight * rest
        distance, column = distance + rest * rest, column + 1
    sums[at, _MASS] += weight
    sums[at, _COUNT] += 1.0 if weight > 0 else -1.0 if weight < 0 else 0.0
    sums[at, _COST] += weight * distance
    return distance


@lean_kernel
def _count(
    x: Floats, weights: Floats, start: int, stop: int, centers: Floats, labels: Ints,
    distances: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Measure each row's distance from the centre of its label, and add it to that one's sums."""
    for row in range(start, stop):
        at = np.uintp(row)
        own, weight = np.int64(labels[at]), weights[at] if len(weights) else 1.0
        distances[at] = _add_row(x, row, weight, centers, own, sums)


@lean_kernel
def _transfer(
    x: Floats, weights: Floats, start: int, stop: int, centers: Floats, labels: Ints,
    counted: Ints, sums: Floats,
) -> None:  # fmt: skip
    """Move each row from the cluster that it was `counted` in to that of its label."""
    for first in range(start, stop, _GLANCE):
        last, changes = min(stop, first + _GLANCE), 0
        for row in range(first, last):
            changes |= labels[np.uintp(row)] ^ counted[np.uintp(row)]
        for row in range(first, last if changes else first):
            at = np.uintp(row)
            if labels[at] != counted[at]:
                weight = weights[at] if len(weights) else 1.0
                _add_row(x, row, -weight, centers, np.int64(counted[at]), sums)
                _add_row(x, row, weight, centers, np.int64(labels[at]), sums)
                counted[at] = labels[at]
