"""Facts about a labelling, whichever method made it. Rows labelled -1 are in no cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import LANES, squared_distance
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import lean_kernel

Outcome = TypeVar("Outcome")

_BLOCK_VALUES = 2**17
_MOST_BLOCKS = 16
_ROWS_PER_TOTAL = 16  # A block has its own totals, so it must hold far more rows than clusters.
_AHEAD = 256  # values between those that are read and those that are asked for from memory
_MOST_TOTALS = 2**19  # of all blocks together
_ALL_LANES = 2**LANES - 1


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

    def count(start: int, stop: int) -> Ints:
        counted = aligned_full((2, k), 0, np.int64)
        counted[1] = len(labels)
        _count(labels, start, stop, counted[0], counted[1])
        return counted

    (sizes, first_rows), *others = map_labels(count, len(labels), k)
    for counted in others:
        sizes += counted[0]
        np.minimum(first_rows, counted[1], out=first_rows)
    masses = sizes if weights is None else np.bincount(labels + 1, weights, k + 1)[1:]
    return Census(sizes, masses, first_rows)


def map_labels(total_up: Callable[[int, int], Outcome], rows: int, k: int) -> list[Outcome]:
    """Share out a pass over labels that keeps totals for `k` clusters. Has at least one block."""
    block_rows = max(_BLOCK_VALUES, _ROWS_PER_TOTAL * k)
    return parallel.map_blocks(total_up, rows, block_rows, _MOST_BLOCKS) or [total_up(0, 0)]


def cluster_means(x: Floats, labels: Ints, k: int) -> Floats:
    """The (k, d) means. NaN cells are skipped, and a mean of nothing is NaN."""
    labels = labels.astype(np.int32, copy=False)
    piece_rows = max(1, _BLOCK_VALUES // x.shape[1])
    return means_while_labelling(x, k, lambda start, stop: labels[start:stop], piece_rows)


def means_while_labelling(
    x: Floats, k: int, label_piece: Callable[[int, int], Ints], piece_rows: int
) -> Floats:
    """`cluster_means` of the labels that `label_piece(start, stop)` gives, on any thread.

    Each piece is added up while labelling has left it in the cache.
    """
    d = x.shape[1]

    def add_up(start: int, stop: int) -> Floats:
        totals = aligned_full((k, 2 * d + 1), 0.0)
        for first in range(start, stop, piece_rows):
            last = min(first + piece_rows, stop)
            _add_rows(x[first:last], label_piece(first, last), totals)
        return totals

    blocks = min(_MOST_BLOCKS, max(2, _MOST_TOTALS // (k * 2 * d + 1) // 2 * 2))
    totals = parallel.sum_blocks(add_up, len(x), piece_rows, blocks)
    with np.errstate(invalid="ignore"):
        means: Floats = totals[:, :d] / (totals[:, d, None] - totals[:, d + 1 :])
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


@lean_kernel
def _count(labels: Ints, start: int, stop: int, sizes: Ints, first_rows: Ints) -> None:
    """Count each cluster's rows from `start` to `stop`, and note the first of them."""
    for row in range(np.uintp(start), np.uintp(stop)):
        if labels[row] >= 0:
            label = np.uintp(labels[row])
            if not sizes[label]:
                first_rows[label] = row
            sizes[label] += 1


@lean_kernel
def _add_rows(x: Floats, labels: Ints, totals: Floats) -> None:
    """Add each row to its cluster's totals: d sums, the count of rows, and d counts of NaN."""
    d, zero = x.shape[1], simd.splat(0.0)
    whole = d - d % LANES
    for row in range(len(x)):
        label = labels[np.uintp(row)]
        if label < 0:
            continue
        here, there, known_lanes = np.uintp(row), np.uintp(label), _ALL_LANES
        for column in range(0, whole, LANES):
            simd.prefetch(x, row * d + column + _AHEAD)
            values = simd.to_float64(simd.load_for_float64(x, row * d + column))
            is_known, place = values == values, label * (2 * d + 1) + column
            simd.store(
                totals, place, simd.load(totals, place) + simd.select(is_known, values, zero)
            )
            known_lanes &= simd.mask_bits(is_known)
        rest = np.uintp(whole)
        while rest < np.uintp(d):  # As a `for`, LLVM would prepare to vectorise these few.
            value = x[here, rest]
            if value == value:
                totals[there, rest] += value
            else:
                known_lanes = 0
            rest += np.uintp(1)
        totals[there, np.uintp(d)] += 1
        if known_lanes != _ALL_LANES:
            for column in range(d):
                totals[there, d + 1 + column] += np.isnan(x[here, column])


@lean_kernel
def _measure(x: Floats, labels: Ints, centers: Floats, distances: Floats) -> None:
    """Write each row's distance from the centre that its label names."""
    for row in range(len(x)):
        label = labels[np.uintp(row)]
        squared = squared_distance(x, row, centers, label) if label >= 0 else np.nan
        distances[np.uintp(row)] = np.sqrt(squared)
