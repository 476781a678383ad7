"""Facts about a labelling, whichever method made it. Rows labelled -1 are in no cluster."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import squared_distance
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel

_BLOCK_VALUES = 2**17


@dataclass(frozen=True, slots=True, eq=False)
class Census:
    """One entry per cluster."""

    sizes: Ints
    masses: Floats  # the sizes, or the total weights where rows have weights
    first_rows: Ints

    def largest_first(self) -> Ints:
        """Each cluster's rank by mass. Of equals, the one with the earlier row comes first."""
        ranks = np.empty(len(self.sizes), np.int32)
        ranks[np.lexsort((self.first_rows, -self.masses))] = np.arange(len(ranks))
        return ranks


def count_clusters(labels: Ints, k: int | None = None, weights: Floats | None = None) -> Census:
    """Count the rows of `k` clusters; by default, of as many as the labels name."""
    labels = labels.astype(np.int32, copy=False)
    if k is None:
        k = int(labels.max(initial=-1)) + 1
    sizes, first_rows = np.zeros(k, np.int64), np.full(k, len(labels))
    _count(labels, sizes, first_rows)
    masses = sizes if weights is None else np.bincount(labels + 1, weights, k + 1)[1:]
    return Census(sizes, masses, first_rows)


def cluster_means(x: Floats, labels: Ints, k: int) -> Floats:
    """The (k, d) means. NaN cells are skipped, and a mean of nothing is NaN."""
    labels = labels.astype(np.int32, copy=False)

    def add_up(start: int, stop: int) -> Floats:
        totals = np.zeros((2, k, x.shape[1]))
        _add_rows(x[start:stop], labels[start:stop], totals[0], totals[1])
        return totals

    # Each block has its own totals, so it must hold many more rows than there are clusters.
    block_rows = max(_BLOCK_VALUES // x.shape[1], 64 * k)
    sums, counts = np.sum(parallel.map_blocks(add_up, len(x), block_rows, max_blocks=16), axis=0)
    means: Floats = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    return means


def distances_from(x: Floats, labels: Ints, centers: Floats) -> Floats:
    """Each row's Euclidean distance from its own cluster's centre; NaN for a row in none."""
    labels, distances = labels.astype(np.int32, copy=False), np.empty(len(x))
    centers = np.ascontiguousarray(centers, np.float64)
    parallel.map_blocks(
        lambda start, stop: _measure(
            x[start:stop], labels[start:stop], centers, distances[start:stop]
        ),
        len(x),
        max(1, _BLOCK_VALUES // x.shape[1]),
    )
    return distances


def pair_centers(centers: Floats, targets: Floats) -> tuple[Ints, Floats]:
    """Pair centres with targets, one to one, at the least total squared distance.

    Returns each centre's target and the distance to it; -1 and NaN for a centre left over.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    squared = cdist(centers, targets, "sqeuclidean")
    paired, partners = linear_sum_assignment(squared)
    partner_of, distance = np.full(len(centers), -1, np.int32), np.full(len(centers), np.nan)
    partner_of[paired], distance[paired] = partners, np.sqrt(squared[paired, partners])
    return partner_of, distance


@kernel
def _count(labels: Ints, sizes: Ints, first_rows: Ints) -> None:
    """Count each cluster's rows. Going backwards leaves its first row in `first_rows`."""
    for row in range(len(labels) - 1, -1, -1):
        if labels[row] >= 0:
            sizes[labels[row]] += 1
            first_rows[labels[row]] = row


@kernel
def _add_rows(x: Floats, labels: Ints, sums: Floats, counts: Floats) -> None:
    """Add each cell that is not NaN to its cluster's sum and count."""
    for row in range(len(x)):
        label = labels[row]
        if label >= 0:
            for column in range(x.shape[1]):
                value = x[row, column]
                sums[label, column] += value if value == value else 0.0
                counts[label, column] += value == value


@kernel
def _measure(x: Floats, labels: Ints, centers: Floats, distances: Floats) -> None:
    """Write each row's distance from the centre that its label names."""
    for row in range(len(x)):
        label = labels[row]
        distances[row] = np.sqrt(squared_distance(x, row, centers, label)) if label >= 0 else np.nan
