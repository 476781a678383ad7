"""Silhouettes (Rousseeuw, 1987): how much nearer each row is to its cluster than to the next."""

import threading
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import cluster_means, distances_from
from service.core.distance.nearest import block_rows, distance_sums, tiles_between
from service.core.distance.panels import fill_tile, padded, to_panels
from service.core.distance.space import EUCLIDEAN, SQUARED, Space, coordinate_space
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import lean_kernel
from service.core.scores.cluster_sums import cluster_sums
from service.core.scores.sampling import MOST_SUMS
from service.core.tally import tally

_FEW_ROWS = 500  # All their pairs are measured sooner than the means of several labellings.
_BOUNDED_ROWS = 2000
_BATCH_VALUES = 2**19


def silhouettes(space: Space, labellings: Ints, progress: Progress = unwatched) -> Floats:
    """Every row's silhouette among all the rows, under each of (labellings, n) labels from 0.

    Large tables may be measured to six digits, which leaves about seven in a silhouette.
    It is 0 for a row alone in its cluster, and for all rows where there is one cluster.
    """
    counts = labellings.max(axis=1).astype(np.int64) + 1
    by_means = space.code == SQUARED and space.size > _FEW_ROWS
    if len(labellings) > 1 and (by_means or counts.sum() * space.size > MOST_SUMS):
        half = len(labellings) // 2
        first = silhouettes(space, labellings[:half], stage(progress, 0, 0.5))
        return np.vstack([first, silhouettes(space, labellings[half:], stage(progress, 0.5, 1))])
    if len(labellings) == 1:
        labels, bounds = labellings[0].astype(np.int32), None
        if space.code == SQUARED or (space.code == EUCLIDEAN and space.size >= _BOUNDED_ROWS):
            bounds = _Bounds.of(space, labels)
            if space.code == SQUARED:
                return _widths(bounds.own, bounds.other, labels, space.resolution)[None]
        # Where it is possible, measuring each pair once costs half of all pairs, or less by BLAS.
        worthwhile = space.size**2 / (2.5 + min(5, space.rows.shape[1] / 50))
        if counts[0] * space.size > MOST_SUMS or (bounds and bounds.pairs < worthwhile):
            return _by_cluster(space, labels, bounds, progress)[None]
    return _by_pairs(space, labellings, counts, progress)


def _widths(own: Floats, other: Floats, labels: Ints, resolution: float = 0) -> Floats:
    """From each row's mean distance to its cluster, itself included, and to the next cluster."""
    sizes = np.bincount(labels)[labels]
    own = own * sizes / np.maximum(sizes - 1, 1)
    larger = np.maximum(own, other)
    defined = (sizes > 1) & (larger > resolution) & (other < np.inf)
    widths: Floats = np.divide(other - own, larger, out=np.zeros(len(own)), where=defined)
    return widths


def _part(space: Space, rows: Ints) -> Space:
    """`space.take(rows)`, with no copy where the rows are consecutive."""
    consecutive = (np.diff(rows) == 1).all()
    return space.take(slice(rows[0], rows[-1] + 1) if consecutive else rows)


def _by_pairs(space: Space, labellings: Ints, counts: Ints, progress: Progress) -> Floats:
    each, offsets = np.arange(space.size), np.cumsum(counts) - counts
    # Sums are quicker with each cluster's rows together, but few wide rows take longer to copy.
    order = np.lexsort(labellings[::-1]) if labellings.size > space.rows.shape[1] else each
    labellings = labellings[:, order]
    sums = cluster_sums(_part(space, order), np.ascontiguousarray(labellings.T + offsets), progress)
    widths = np.empty(labellings.shape)
    for found, labels, offset in zip(widths, labellings, offsets, strict=True):
        sizes = np.bincount(labels)
        means = sums[offset : offset + len(sizes)]
        means /= np.maximum(sizes, 1)[:, None]
        own = means[labels, each]
        means[labels, each] = means[sizes == 0] = np.inf
        found[order] = _widths(own, means.min(axis=0), labels, space.resolution)
    return widths


@dataclass(frozen=True, slots=True, eq=False)
class _Bounds:
    """What the clusters' means tell, under the Euclidean distance.

    A row's mean squared distance to a cluster is its squared distance to the mean plus the
    cluster's variance. Its mean distance lies between the roots of the first term and of the sum.
    """

    means: Space  # under the squared distance
    own: Floats  # (n,) the mean squared distance to the row's own cluster
    other: Floats  # (n,) the least such to another cluster
    pairs: int  # how many pairs of rows these bounds leave to be measured

    @staticmethod
    def of(space: Space, labels: Ints) -> "_Bounds":
        sizes, squared = np.bincount(labels), space._replace(code=SQUARED)
        means = coordinate_space(
            np.nan_to_num(cluster_means(space.rows, labels, len(sizes))), SQUARED
        )
        radii = distances_from(space.rows, labels, means.rows) ** 2
        variances = np.where(sizes, np.bincount(labels, radii) / np.maximum(sizes, 1), np.inf)
        other = np.full(space.size, np.inf)

        def bound(start: int, stop: int) -> int:
            return sum(
                _bound_tile(tile, variances, sizes, labels[left:right], other[left:right])
                for left, right, tile in tiles_between(means, squared, start, stop)
            )

        pairs = sum(parallel.map_blocks(bound, space.size, block_rows(means))) + int(sizes @ sizes)
        return _Bounds(means, radii + variances[labels], other, pairs)


@lean_kernel
def _bound_tile(lower: Floats, variances: Floats, sizes: Ints, labels: Ints, other: Floats) -> int:
    """Lower `other` to each column's least upper bound, and count the pairs that it leaves open."""
    for j in range(len(labels)):
        lower[labels[j], j] = np.inf
    for cluster in range(len(lower)):
        line, variance = lower[cluster], variances[cluster]
        for j in range(len(other)):
            other[j] = line[j] + variance if line[j] + variance < other[j] else other[j]
    pairs = 0
    for cluster in range(len(lower)):
        line, rows = lower[cluster], 0
        for j in range(len(other)):
            rows += line[j] <= other[j]
        pairs += rows * sizes[cluster]
    return pairs


def _by_cluster(space: Space, labels: Ints, bounds: _Bounds | None, progress: Progress) -> Floats:
    """Take one cluster at a time, against the rows whose next cluster it may be."""
    size, sizes = space.size, np.bincount(labels)
    panels = to_panels(space.rows if bounds else space.rows[:1])
    own, other = np.empty(size), np.full(size, np.inf)
    lock, advance = threading.Lock(), tally(progress, size)

    def measure(cluster: int) -> None:
        inside, rows = labels == cluster, np.arange(size)
        if bounds:
            lower = aligned_empty(1, padded(size))
            fill_tile(bounds.means, cluster, cluster + 1, panels, 0, size, lower)
            rows = np.flatnonzero(inside | (lower[0, :size] <= bounds.other))
        members = _part(space, np.flatnonzero(inside))
        batches = np.array_split(rows, -(-len(rows) * space.rows.shape[1] // _BATCH_VALUES))
        sums = [distance_sums(_part(space, batch), members) for batch in batches if len(batch)]
        means = np.concatenate(sums) / members.size
        own[inside] = means[inside[rows]]
        means[inside[rows]] = np.inf
        with lock:
            other[rows] = np.minimum(other[rows], means)
        advance(members.size)

    large = sizes > size // 32
    for cluster in np.flatnonzero(large).tolist():
        measure(cluster)  # It spreads over the threads by itself.
    parallel.map_items(measure, np.flatnonzero(~large & (sizes > 0)).tolist())
    return _widths(own, other, labels)
