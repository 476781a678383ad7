"""Core distances: from each row to its `rank`-th nearest row, counting itself.

The rows here are distinct, and each stands for `counts` rows of the data.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.distance.space import BOXED_COLUMNS, SQUARED, coordinate_space
from service.core.progress import Progress, stage
from service.core.runtime.compiler import lean_kernel
from service.core.spatial.ranks import ranked_by_tiles, ranked_by_tree
from service.core.spatial.screen import Screen
from service.core.spatial.search import Neighbors, nearest
from service.core.trees.sizes import LISTED_AT_ONCE, longest_list


def cores_by_search(
    screen: Screen, counts: Floats, rank: int, kept: int, progress: Progress
) -> tuple[Neighbors, Floats]:
    """Each point's `kept` nearest neighbours, and its squared core distance."""
    rows = screen.points.high
    if rank <= longest_list(rows.shape[1]):
        return _listed(screen, counts, rank, kept, progress)
    listed, _ = _listed(screen, counts, 1, kept, stage(progress, 0, 0.3))
    ranking = stage(progress, 0.3, 1)
    if rows.shape[1] <= BOXED_COLUMNS:
        return listed, ranked_by_tree(rows, counts, rank, ranking)
    return listed, ranked_by_tiles(coordinate_space(rows, SQUARED), counts, rank, ranking)


def _listed(
    screen: Screen, counts: Floats, rank: int, kept: int, progress: Progress
) -> tuple[Neighbors, Floats]:
    size = len(counts)
    kept = min(size - 1, kept)
    needed = min(size - 1, max(kept, rank - 1))
    listed = Neighbors(np.empty((size, kept)), np.empty((size, kept), np.int32))
    cores = np.zeros(size)
    step = LISTED_AT_ONCE // needed
    for start in range(0, size, step):
        stop = min(start + step, size)
        queries = np.arange(start, stop, dtype=np.int32)
        found = nearest(screen, queries, needed, stage(progress, start / size, stop / size))
        listed.costs[start:stop], listed.points[start:stop] = (part[:, :kept] for part in found)
        if rank > 1:
            _set_cores(found, counts, rank, start, cores)
    return listed, cores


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
