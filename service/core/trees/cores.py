"""Core distances: from each row to its `rank`-th nearest row, counting itself.

The rows here are distinct, and each stands for `counts` rows of the data.
"""

import itertools

import numpy as np

from service.core.arrays import Floats
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress, stage
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel
from service.core.spatial.kdtree import KdTree
from service.core.spatial.ranks import RankedDistances
from service.core.spatial.screen import Screen
from service.core.spatial.search import Neighbors, insert, nearest

_LONG_LIST = 64
_LISTED_AT_ONCE = 2**22
_FEWEST_QUERIES = 1024
_STRIP_CELLS = 2**19


def cores_by_search(
    screen: Screen, tree: KdTree, counts: Floats, rank: int, kept: int, progress: Progress
) -> tuple[Neighbors, Floats]:
    """Each point's `kept` nearest neighbours, and its squared core distance."""
    if rank > _LONG_LIST:
        ranked = RankedDistances(screen.points.high, counts, tree, rank)
        # Keeping a list in order costs about as much as measuring this many candidates.
        if ranked.typical_candidates() < rank * (30 + rank / 8):
            listed, _ = _listed(screen, counts, 1, kept, stage(progress, 0, 0.2))
            return listed, ranked.squares(stage(progress, 0.2, 1))
    return _listed(screen, counts, rank, kept, progress)


def _listed(
    screen: Screen, counts: Floats, rank: int, kept: int, progress: Progress
) -> tuple[Neighbors, Floats]:
    size = len(counts)
    kept = min(size - 1, kept)
    needed = min(size - 1, max(kept, rank - 1))
    listed = Neighbors(np.empty((size, kept)), np.empty((size, kept), np.int32))
    cores = np.zeros(size)
    step = max(_FEWEST_QUERIES, _LISTED_AT_ONCE // needed)
    for start in range(0, size, step):
        stop = min(start + step, size)
        queries = np.arange(start, stop, dtype=np.int32)
        found = nearest(screen, queries, needed, stage(progress, start / size, stop / size))
        listed.costs[start:stop], listed.points[start:stop] = (part[:, :kept] for part in found)
        if rank > 1:
            _set_cores(found, counts, rank, start, cores)
    return listed, cores


def cores_by_tiles(space: Space, counts: Floats, rank: int, progress: Progress) -> Floats:
    """The core distances under any metric, from all pairs. `rank` is at least 2."""
    size, tiles, finished = space.size, Tiles(space), itertools.count(1)
    needed, height = min(size, rank) - 1, max(1, min(tiles.height, _STRIP_CELLS // size))
    firsts, cores = range(0, size, height), np.zeros(size)

    def measure(first: int) -> None:
        last = min(first + height, size)
        distances = tiles.tile(first, last, 0, size)
        costs = np.full((last - first, needed), np.inf)
        found = Neighbors(costs, np.empty(costs.shape, np.int32))
        _list_nearest(distances, first, size, found)
        _set_cores(found, counts, rank, first, cores)
        progress(next(finished) / len(firsts))

    parallel.map_items(measure, firsts)
    return cores


@lean_kernel
def _list_nearest(distances: Floats, first: int, size: int, found: Neighbors) -> None:
    """Fill `found` from a strip of the matrix, whose rows are the points from `first` on."""
    for query in range(len(distances)):
        # Starting beside the point itself, sorted rows do not improve the list at every step.
        limit = np.inf
        for step in range(1, size):
            other = first + query + step if first + query + step < size else size - 1 - step
            if distances[query, other] < limit:
                insert(found, query, other, distances[query, other])
                limit = found.costs[query, -1]


@lean_kernel
def _set_cores(found: Neighbors, counts: Floats, rank: int, first: int, cores: Floats) -> None:
    """For the points from `first` on, go down their neighbours until `rank` rows are seen."""
    costs, points = found
    for query in range(len(costs)):
        seen, place = counts[first + query], 0
        while seen < rank:
            seen += counts[points[query, place]]
            cores[first + query] = costs[query, place]
            place += 1
