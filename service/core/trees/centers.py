"""Ward, centroid and median linkage, which need only each cluster's centre: linear memory.

Costs are squared heights. Ward's (1963) is 2|a − b|² / (1/n_a + 1/n_b), which is the screen's
cost with weights of 1/(2n). The other two can bring clusters closer by merging, so they merge in
strict order, by Müllner's generic algorithm ("Modern hierarchical, agglomerative clustering
algorithms", 2011).
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.progress import Progress, stage
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.spatial import screen as screens
from service.core.spatial.kdtree import KdTree
from service.core.spatial.screen import Points, Screen, plain_points, remove, update
from service.core.spatial.search import Neighbors, Packet, nearest, new_packet, search
from service.core.trees.forest import (
    GONE,
    Forest,
    is_stale,
    new_forest,
    record_merge,
    set_nearest,
)
from service.core.trees.merges import Distinct, Merges
from service.core.trees.reciprocal import chain_tip, merge_all, merge_mutual

_FEWEST_TO_REBUILD = 512


def ward(distinct: Distinct, progress: Progress) -> Merges:
    """Merge the two clusters whose union adds the least squared error, again and again."""
    forest, points, tree = _planted(distinct)
    points.weights[:] = 0.5 / forest.sizes
    merges = merge_all(_WardClusters(forest, screens.build(points, tree)), progress)
    return merges._replace(heights=np.sqrt(merges.heights))


def centroid(distinct: Distinct, by_size: bool, progress: Progress) -> Merges:
    """Merge the two nearest centres, into their mean `by_size` or else their midpoint.

    Each cluster watches only the older ones, whose tags are lower. That covers every pair, and
    the old do not all go stale whenever a large cluster takes in another row.
    """
    forest, points, tree = _planted(distinct)
    screen, total = screens.build(points, tree), forest.remaining
    everyone = forest.live()
    found = nearest(screen, everyone, progress=stage(progress, 0, 0.2), lower_tags_only=True)
    forest.note_nearest(everyone, np.maximum(found.points[:, 0], 0), found.costs[:, 0])
    while forest.remaining > 1:
        heap = np.argsort(forest.costs, kind="stable").astype(np.int32)
        keys = forest.costs.take(heap)
        fewest = len(heap) // 2 if len(heap) > _FEWEST_TO_REBUILD else 1
        while forest.remaining > fewest:
            until = total - max(fewest, forest.remaining - max(total // 64, _FEWEST_TO_REBUILD))
            _merge_in_order(forest, screen, *_one_query(screen, True), heap, keys, by_size, until)
            progress(1 - 0.8 * (forest.remaining / total) ** 2)
        if forest.remaining > 1:
            forest, screen = _rebuilt(forest, screen.points)
    return forest.merges._replace(heights=np.sqrt(forest.merges.heights))


class _WardClusters:
    """The `Clusters` of Ward's linkage."""

    searches_per_merge = 2.7

    def __init__(self, forest: Forest, screen: Screen) -> None:
        self.forest, self._screen = forest, screen

    def search(self, clusters: Ints, progress: Progress) -> None:
        found = nearest(self._screen, clusters, progress=progress)
        self.forest.note_nearest(clusters, found.points[:, 0], found.costs[:, 0])

    def merge(self, pairs: Ints) -> None:
        _merge_ward_pairs(self.forest, self._screen, pairs)

    def follow_chain(self, chain: Ints, until: int) -> None:
        _follow_ward_chain(self.forest, self._screen, *_one_query(self._screen), chain, until)

    def compact(self) -> None:
        self.forest, self._screen = _rebuilt(self.forest, self._screen.points)


def _planted(distinct: Distinct) -> tuple[Forest, Points, KdTree]:
    order, tree = screens.arrange(distinct.space.rows)
    forest = new_forest(distinct.rows.take(order), distinct.counts.take(order))
    return forest, plain_points(distinct.space.rows.take(order, axis=0)), tree


def _rebuilt(forest: Forest, points: Points) -> tuple[Forest, Screen]:
    """Index the live clusters afresh: boxes overlap more and more as their centres move."""
    live = forest.live()
    order, tree = screens.arrange(points.high.take(live, axis=0))
    chosen = live.take(order)
    points = Points(*(array.take(chosen, axis=0) for array in points))
    return forest.take(chosen), screens.build(points, tree)


def _one_query(screen: Screen, lower_tags_only: bool = False) -> tuple[Packet, Ints, Neighbors]:
    found = Neighbors(np.empty((1, 1)), np.empty((1, 1), np.int32))
    return new_packet(screen, lower_tags_only), np.empty(1, np.int32), found


@spliced_kernel
def _search_one(
    forest: Forest, screen: Screen, packet: Packet, query: Ints, found: Neighbors, cluster: int
) -> None:
    """Find a cluster's nearest neighbour. One that sees none names itself, at infinite cost."""
    query[0], found.points[0, 0], found.costs[0, 0] = cluster, cluster, np.inf
    search(screen, packet, query, found, forest.costs[:0])
    set_nearest(forest, cluster, found.points[0, 0], found.costs[0, 0])


@spliced_kernel
def _move_together(screen: Screen, kept: int, gone: int, share: float) -> None:
    """Move `kept` by `share` of the way to `gone`, which leaves the screen."""
    high, low = screen.points.high, screen.points.low
    for axis in range(high.shape[1]):
        start, residue = high[kept, axis], low[kept, axis]
        step = residue + share * ((high[gone, axis] - start) + (low[gone, axis] - residue))
        high[kept, axis] = start + step
        low[kept, axis] = step - (high[kept, axis] - start)
    remove(screen, gone)
    update(screen, kept)


@spliced_kernel
def _merge_ward(forest: Forest, screen: Screen, a: int, b: int) -> None:
    """Merge a mutual pair into the larger of the two, which moves least."""
    kept, gone = (a, b) if forest.sizes[a] >= forest.sizes[b] else (b, a)
    merge_mutual(forest, kept, gone)
    screen.points.weights[kept] = 0.5 / forest.sizes[kept]
    _move_together(screen, kept, gone, forest.sizes[gone] / forest.sizes[kept])


@lean_kernel
def _merge_ward_pairs(forest: Forest, screen: Screen, pairs: Ints) -> None:
    """Merge each of the disjoint mutual `pairs`."""
    for pair in range(len(pairs)):
        _merge_ward(forest, screen, pairs[pair, 0], pairs[pair, 1])


@lean_kernel
def _follow_ward_chain(
    forest: Forest,
    screen: Screen,
    packet: Packet,
    query: Ints,
    found: Neighbors,
    chain: Ints,
    until: int,
) -> None:
    """See `Clusters.follow_chain`."""
    while forest.time[0] < until:
        tip = chain_tip(forest, chain)
        if is_stale(forest, tip):
            _search_one(forest, screen, packet, query, found, tip)
        else:
            _merge_ward(forest, screen, tip, forest.nearest[tip])


@lean_kernel
def _merge_in_order(
    forest: Forest,
    screen: Screen,
    packet: Packet,
    query: Ints,
    found: Neighbors,
    heap: Ints,
    keys: Floats,
    by_size: bool,
    until: int,
) -> None:
    """Merge the nearest pair of centres, again and again, until the forest's time is `until`.

    `heap` holds every cluster, ordered by `keys`, which never exceed the clusters' true costs.
    So the top is the nearest pair unless it is stale.
    """
    while forest.time[0] < until:
        top = heap[0]
        if forest.changed[top] == GONE:
            _sink_top(heap, keys, np.inf)
        elif is_stale(forest, top):
            _search_one(forest, screen, packet, query, found, top)
            _sink_top(heap, keys, forest.costs[top])
        else:
            gone = forest.nearest[top]
            record_merge(forest, top, gone, forest.costs[top])
            forest.costs[top] = 0  # Its neighbour may be nearer than its parts were to each other.
            screen.points.tags[top] = len(forest.merges.heights) + forest.time[0]
            share = forest.sizes[gone] / forest.sizes[top] if by_size else 0.5
            _move_together(screen, top, gone, share)


@spliced_kernel
def _sink_top(heap: Ints, keys: Floats, key: float) -> None:
    """Give the top of a binary heap a new key, and move it down to its place."""
    item, place = heap[0], 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        child += child + 1 < len(heap) and keys[child + 1] < keys[child]
        if key <= keys[child]:
            break
        heap[place], keys[place] = heap[child], keys[child]
        place = child
    heap[place], keys[place] = item, key
