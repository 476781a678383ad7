"""The minimum spanning tree, whose edges in rising order are single linkage's merges."""

import itertools

import numpy as np

from service.core.arrays import Floats
from service.core.distance.space import EUCLIDEAN, SQUARED, Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress, stage
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel
from service.core.spatial import screen as screens
from service.core.spatial.screen import Screen
from service.core.spatial.search import Neighbors, nearest
from service.core.trees.boruvka import boruvka, listed_neighbors
from service.core.trees.merges import Merges, distinct, joined
from service.core.trees.prim import prim

_LISTED_AT_ONCE = 2**22  # Neighbours held in memory while core distances are found.


def spanning_tree(space: Space, progress: Progress, core_rank: int = 1) -> Merges:
    """The tree's edges, shortest first; equal ones by their lower row, then by their higher.

    A row's *core distance* is that to its `core_rank`-th nearest row, counting itself. No edge
    is shorter than the core distance of either end, so a rank of 1 gives the plain tree.
    """
    if space.code in (SQUARED, EUCLIDEAN):
        copies, edges = _euclidean_edges(space, core_rank, progress)
    else:
        split = 0.6 if core_rank > 1 else 0.0
        cores = _core_distances(space, core_rank, stage(progress, 0, split))
        copies, edges = None, prim(space, cores, stage(progress, split, 1))
    keys = np.minimum(edges.first, edges.second).astype(np.int64) << 32
    keys |= np.maximum(edges.first, edges.second)
    if copies is None:
        return edges.by_height(keys)
    # Copies go first among equals, so that no cut parts them while it could keep them together.
    return joined(copies, edges).by_height(np.append(copies.second - space.size, keys))


def _euclidean_edges(space: Space, core_rank: int, progress: Progress) -> tuple[Merges, Merges]:
    """The edges from copies to their first rows, and those among the first rows."""
    unique = distinct(space)
    if unique.space.size == 1:
        return unique.copies, unique.copies.take(np.empty(0, np.intp))
    order, tree = screens.arrange(unique.space.rows)
    screen = screens.build(screens.plain_points(unique.space.rows.take(order, axis=0)), tree)
    rows = unique.rows.take(order)
    listed, cores = _neighbors(
        screen, unique.counts.take(order), core_rank, stage(progress, 0, 0.5)
    )
    screen.points.floors[:] = cores
    first, second, costs = boruvka(screen, listed, stage(progress, 0.5, 1))

    core_of_row = np.zeros(space.size)
    if core_rank > 1:
        core_of_row[rows] = cores
    copy_costs = core_of_row.take(unique.copies.first)
    if space.code == EUCLIDEAN:
        costs, copy_costs = np.sqrt(costs), np.sqrt(copy_costs)
    edges = Merges(rows.take(first), rows.take(second), costs)
    return unique.copies._replace(heights=copy_costs), edges


def _neighbors(
    screen: Screen, counts: Floats, core_rank: int, progress: Progress
) -> tuple[Neighbors, Floats]:
    """Each point's first few neighbours and squared core distance. It stands for `counts` rows."""
    size = len(counts)
    kept = min(size - 1, max(listed_neighbors(len(screen.origin)), min(core_rank + 1, 16)))
    needed = min(size - 1, max(kept, core_rank - 1))
    listed = Neighbors(np.empty((size, kept)), np.empty((size, kept), np.int32))
    cores = np.zeros(size)
    step = max(1024, _LISTED_AT_ONCE // needed)
    for start in range(0, size, step):
        stop = min(start + step, size)
        queries = np.arange(start, stop, dtype=np.int32)
        found = nearest(screen, queries, needed, stage(progress, start / size, stop / size))
        listed.costs[start:stop], listed.points[start:stop] = (part[:, :kept] for part in found)
        if core_rank > 1:
            _set_cores(found, counts, core_rank, start, cores)
    return listed, cores


@kernel
def _set_cores(found: Neighbors, counts: Floats, core_rank: int, first: int, cores: Floats) -> None:
    """For the points from `first` on, go down the neighbours until `core_rank` rows are seen."""
    for query in range(len(found.costs)):
        seen, rank = counts[first + query], 0
        while seen < core_rank:
            seen += counts[found.points[query, rank]]
            cores[first + query] = found.costs[query, rank]
            rank += 1


def _core_distances(space: Space, core_rank: int, progress: Progress) -> Floats:
    cores = np.zeros(space.size)
    if core_rank == 1:
        return cores
    tiles, finished = Tiles(space), itertools.count(1)
    height = max(1, min(tiles.height, 2**18 // space.size))
    firsts = range(0, space.size, height)

    def measure(first: int) -> None:
        last = min(first + height, space.size)
        distances = tiles.tile(first, last, 0, space.size)[:, : space.size]
        distances.partition(core_rank - 1, axis=1)
        cores[first:last] = distances[:, core_rank - 1]
        progress(next(finished) / len(firsts))

    parallel.map_items(measure, firsts)
    return cores
