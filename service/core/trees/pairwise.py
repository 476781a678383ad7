"""Average, complete and weighted linkage, in place on one condensed matrix of distances.

A merged cluster's distances follow from its parts' (Lance and Williams, 1967). In a condensed
matrix, a cluster's distances to later clusters are one row, and cheap. Those to earlier clusters
are one cell in each of their rows, a cache miss apiece. So a round visits each row once for all
of its clusters together: the misses overlap, share cache lines, and are spread over the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.matrices import condensed_matrix
from service.core.distance.panels import condensed_start
from service.core.progress import Progress, stage
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.trees.forest import Forest, is_stale, new_forest, set_nearest
from service.core.trees.merges import Distinct, Merges
from service.core.trees.reciprocal import chain_tip, merge_all, merge_mutual

AVERAGE, COMPLETE, WEIGHTED = range(3)

_BAND = 8  # This many rows are read side by side, for every cluster of a batch in turn.
_PARTS = 8  # A sweep is cut into this many tasks, once it has `_SHARED_CELLS` cells.
_SHARED_CELLS = 2**15


class _Matrix(NamedTuple):
    rule: int
    cells: Floats  # the distance of clusters i < j is at starts[i] + j
    starts: Ints
    barred: Floats  # by cluster: 0, or ∞ for one that is gone or being merged


class _Batch(NamedTuple):
    """Clusters to search for, or pairs to merge, and the nearest neighbour found for each."""

    lower: Ints  # the cluster; of a pair, the one that stays
    higher: Ints  # rising; the same as `lower` in a search
    shares: Floats  # of `higher` in the merged cluster
    costs: Floats  # (parts, count)
    nearest: Ints  # (parts, count)


def pairwise(distinct: Distinct, rule: int, progress: Progress) -> Merges:
    """The merges under `rule`, lowest first."""
    filling = 0.3 if distinct.space.rows.shape[1] < 100 else 0.6
    cells = condensed_matrix(distinct.space, stage(progress, 0, filling))
    forest = new_forest(distinct.rows.copy(), distinct.counts.copy())
    return merge_all(_MatrixClusters(forest, rule, cells), stage(progress, filling, 1))


class _MatrixClusters:
    """The `Clusters` of a matrix, which they overwrite."""

    searches_per_merge = 5.0  # More searches in one sweep share its cache lines.

    def __init__(self, forest: Forest, rule: int, cells: Floats) -> None:
        self.forest = forest
        self._matrix = _new_matrix(rule, cells, forest.remaining)

    def search(self, clusters: Ints, progress: Progress) -> None:
        self._sweep(clusters, clusters, np.zeros(len(clusters)))
        progress(1.0)

    def merge(self, pairs: Ints) -> None:
        lower, higher = pairs[np.argsort(pairs[:, 1])].T.copy()
        shares = np.empty(len(pairs))
        _start_merges(self.forest, self._matrix, lower, higher, shares)
        self._sweep(lower, higher, shares)
        self._matrix.barred[lower] = 0

    def follow_chain(self, chain: Ints, until: int) -> None:
        batch = _new_batch(np.empty(1, np.int32), np.empty(1, np.int32), np.empty(1), parts=1)
        others = np.empty(len(self.forest.rows), np.int32)
        _follow_chain(self.forest, self._matrix, batch, others, chain, until)

    def compact(self) -> None:
        live = self.forest.live()
        _keep_only(self._matrix, live)
        self.forest = self.forest.take(live)
        self._matrix = _new_matrix(self._matrix.rule, self._matrix.cells, len(live))

    def _sweep(self, lower: Ints, higher: Ints, shares: Floats) -> None:
        others = np.flatnonzero(self._matrix.barred == 0).astype(np.int32)
        parts = _PARTS if len(lower) * len(others) >= _SHARED_CELLS else 1
        batch = _new_batch(lower, higher, shares, parts)
        parallel.map_items(lambda part: _sweep(self._matrix, batch, others, part), range(parts))
        best = batch.costs.argmin(axis=0), np.arange(len(lower))
        self.forest.note_nearest(lower, batch.nearest[best], batch.costs[best])


def _new_matrix(rule: int, cells: Floats, size: int) -> _Matrix:
    matrix = _Matrix(rule, cells, np.empty(size, np.int64), np.zeros(size))
    _locate_rows(matrix.starts)
    return matrix


def _new_batch(lower: Ints, higher: Ints, shares: Floats, parts: int) -> _Batch:
    shape = parts, len(lower)
    return _Batch(lower, higher, shares, np.full(shape, np.inf), np.zeros(shape, np.int32))


@lean_kernel
def _locate_rows(starts: Ints) -> None:
    """Fill in `_Matrix.starts`."""
    for row in range(len(starts)):
        starts[row] = condensed_start(row, len(starts))


@lean_kernel
def _start_merges(
    forest: Forest, matrix: _Matrix, lower: Ints, higher: Ints, shares: Floats
) -> None:
    """Record the merges, fill in their `shares`, and bar their clusters until they are swept."""
    for pair in range(len(lower)):
        kept, gone = lower[pair], higher[pair]
        merge_mutual(forest, kept, gone)
        shares[pair] = 0.5 if matrix.rule == WEIGHTED else forest.sizes[gone] / forest.sizes[kept]
        matrix.barred[kept] = matrix.barred[gone] = np.inf


@lean_kernel
def _follow_chain(
    forest: Forest, matrix: _Matrix, batch: _Batch, others: Ints, chain: Ints, until: int
) -> None:
    """See `Clusters.follow_chain`. `batch` has room for one, and `others` for all clusters."""
    while forest.time[0] < until:
        tip = chain_tip(forest, chain)
        other = tip if is_stale(forest, tip) else forest.nearest[tip]
        lower, higher = min(tip, other), max(tip, other)
        batch.lower[0], batch.higher[0], batch.costs[0, 0] = lower, higher, np.inf
        if lower != higher:
            _start_merges(forest, matrix, batch.lower, batch.higher, batch.shares)
        count = 0
        for cluster in range(higher):
            others[count] = cluster
            count += matrix.barred[cluster] == 0
        _sweep(matrix, batch, others[:count], len(batch.costs) - 1)
        matrix.barred[lower] = 0
        set_nearest(forest, lower, batch.nearest[0, 0], batch.costs[0, 0])


@lean_kernel
def _sweep(matrix: _Matrix, batch: _Batch, others: Ints, part: int) -> None:
    """Do one part of a search or a merge. `others` are the clusters that are not barred.

    The parts write disjoint cells, and none reads a cell that another writes.
    """
    count, parts = len(batch.lower), len(batch.costs)
    if count == 0:
        return
    own = others[len(others) * part // parts : len(others) * (part + 1) // parts]
    band = _BAND if count > 1 else len(matrix.starts)
    if batch.lower[0] == batch.higher[0]:
        for first in range(0, len(own), band):
            _search_columns(matrix, batch, own[first : first + band], part)
        for item in range(part, count, parts):
            _offer_row(matrix, batch, part, item, batch.lower[item] + 1)
    else:
        for first in range(0, len(own), band):
            _merge_columns(matrix, batch, own[first : first + band], part)
        for item in range(part, count, parts):
            _merge_rows(matrix, batch, item)
            _offer_row(matrix, batch, part, item, batch.higher[item] + 1)
            _merge_among_pairs(matrix, batch, part, item)


@spliced_kernel
def _search_columns(matrix: _Matrix, batch: _Batch, others: Ints, part: int) -> None:
    """Offer each of `others` to the later clusters of the batch."""
    cells, starts = matrix.cells, matrix.starts
    for item in range(len(batch.higher)):
        cluster, least, nearest = batch.higher[item], batch.costs[part, item], -1
        for other in others:
            if other >= cluster:
                break
            cost = cells[np.uint64(starts[np.uint64(other)] + cluster)]
            if cost < least:
                least, nearest = cost, other
        _offer(batch, part, item, nearest, least)


@spliced_kernel
def _merge_columns(matrix: _Matrix, batch: _Batch, others: Ints, part: int) -> None:
    """Set the distances from each of `others` to the pairs that end after it."""
    rule, cells, starts, _ = matrix
    for item in range(len(batch.higher)):
        kept, gone, share = batch.lower[item], batch.higher[item], batch.shares[item]
        own_start, least, nearest = starts[kept], batch.costs[part, item], -1
        for other in others:
            if other > gone:
                break
            start = starts[np.uint64(other)]
            target = np.uint64(start + kept if other < kept else own_start + other)
            cost = _combined(rule, cells[target], cells[np.uint64(start + gone)], share)
            cells[target] = cost
            if cost < least:
                least, nearest = cost, other
        _offer(batch, part, item, nearest, least)


@spliced_kernel
def _merge_rows(matrix: _Matrix, batch: _Batch, item: int) -> None:
    """Set the distances from a pair to the clusters after it that are not barred."""
    size, after, share = len(matrix.starts), batch.higher[item] + 1, batch.shares[item]
    kept, gone = matrix.starts[batch.lower[item]], matrix.starts[batch.higher[item]]
    targets = matrix.cells[kept + after : kept + size]
    sources, barred = matrix.cells[gone + after : gone + size], matrix.barred[after:]
    for at in range(len(targets)):
        cost = _combined(matrix.rule, targets[at], sources[at], share)
        targets[at] = targets[at] if barred[at] else cost


@spliced_kernel
def _merge_among_pairs(matrix: _Matrix, batch: _Batch, part: int, item: int) -> None:
    """Set the distances from a pair to the pairs that start after it."""
    rule, cells = matrix.rule, matrix.cells
    kept, gone, share = batch.lower[item], batch.higher[item], batch.shares[item]
    for other in range(len(batch.lower)):
        low, high = batch.lower[other], batch.higher[other]
        if low > kept:
            target = _cell(matrix, kept, low)
            to_low = _combined(rule, cells[target], cells[_cell(matrix, gone, low)], share)
            from_kept, from_gone = _cell(matrix, kept, high), _cell(matrix, gone, high)
            to_high = _combined(rule, cells[from_kept], cells[from_gone], share)
            cells[target] = cost = _combined(rule, to_low, to_high, batch.shares[other])
            _offer(batch, part, item, low, cost)
            _offer(batch, part, other, kept, cost)


@spliced_kernel
def _offer_row(matrix: _Matrix, batch: _Batch, part: int, item: int, first: int) -> None:
    """Offer the nearest of the clusters from `first` on, which are in the item's own row."""
    cells, barred, size = matrix.cells, matrix.barred, len(matrix.starts)
    start = matrix.starts[batch.lower[item]]
    for chunk in range(first, size, simd.WIDE_LANES):
        if chunk + simd.WIDE_LANES <= size:
            costs = simd.load_wide(cells, start + chunk) + simd.load_wide(barred, chunk)
            least = simd.lane_min(costs)
            if least < batch.costs[part, item]:
                lane = simd.lowest_bit(simd.mask_bits(costs == simd.splat_wide(least)))
                _offer(batch, part, item, chunk + lane, least)
        else:
            for other in range(chunk, size):
                _offer(batch, part, item, other, cells[start + other] + barred[other])


@spliced_kernel
def _offer(batch: _Batch, part: int, item: int, other: int, cost: float) -> None:
    """Keep `other` as the item's neighbour if it is the nearest yet."""
    if cost < batch.costs[np.uint64(part), item]:
        batch.costs[part, item], batch.nearest[part, item] = cost, other


@spliced_kernel
def _cell(matrix: _Matrix, a: int, b: int) -> Any:
    """Where the distance of two clusters is kept."""
    return np.uint64(matrix.starts[np.uint64(min(a, b))] + max(a, b))


@spliced_kernel
def _combined(rule: int, to_kept: float, to_gone: float, share: float) -> float:
    """The distance to a merged cluster. Equal distances stay exactly equal."""
    return max(to_kept, to_gone) if rule == COMPLETE else to_kept + share * (to_gone - to_kept)


@lean_kernel
def _keep_only(matrix: _Matrix, live: Ints) -> None:
    """Move the cells of the `live` clusters to the front, as a smaller condensed matrix."""
    target = np.uint64(0)
    for at in range(len(live)):
        start = matrix.starts[live[at]]
        for other in live[at + 1 :]:
            matrix.cells[target] = matrix.cells[np.uint64(start + other)]
            target += np.uint64(1)
