"""The minimum spanning tree, whose edges in rising order are single linkage's merges."""

from dataclasses import replace

import numpy as np

from service.core.arrays import Floats
from service.core.distance.matrices import condensed_matrix
from service.core.distance.space import EUCLIDEAN, SQUARED, Space, given_space
from service.core.progress import Progress, stage
from service.core.spatial import screen as screens
from service.core.spatial.ranks import ranked_by_tiles
from service.core.trees.boruvka import boruvka_on_matrix, boruvka_on_screen
from service.core.trees.cores import cores_by_search
from service.core.trees.merges import Distinct, Merges, distinct, joined
from service.core.trees.prim import prim
from service.core.trees.sizes import kept_neighbors


def spanning_tree(space: Space, progress: Progress, core_rank: int = 1) -> Merges:
    """The tree's edges, shortest first; equal ones by their lower row, then by their higher.

    A row's *core distance* is that to its `core_rank`-th nearest row, counting itself. No edge
    is shorter than the core distance of either end, so a rank of 1 gives the plain tree.
    """
    unique = distinct(space)
    if unique.space.size == 1:
        return unique.copies
    (first, second, heights), cores = _connect(unique, core_rank, progress)
    first, second = unique.rows.take(first), unique.rows.take(second)
    edges = Merges(np.minimum(first, second), np.maximum(first, second), heights)
    tie_keys = edges.first.astype(np.int64) << 32 | edges.second
    if unique.space.size == space.size:
        return edges.by_height(tie_keys)

    core_of_row = np.zeros(space.size)
    core_of_row[unique.rows] = cores
    copies = unique.copies._replace(heights=core_of_row.take(unique.copies.first))
    # Copies go first among equals, so that they always end up together.
    return joined(copies, edges).by_height(np.append(copies.second - space.size, tie_keys))


def _connect(unique: Distinct, core_rank: int, progress: Progress) -> tuple[Merges, Floats]:
    """The edges among the distinct rows, and their core distances."""
    if unique.space.suits_matrix:
        measured = given_space(condensed_matrix(unique.space, stage(progress, 0, 0.7)))
        return _by_all_pairs(replace(unique, space=measured), core_rank, stage(progress, 0.7, 1))
    connect = _by_search if unique.space.code in (SQUARED, EUCLIDEAN) else _by_all_pairs
    return connect(unique, core_rank, progress)


def _by_search(unique: Distinct, core_rank: int, progress: Progress) -> tuple[Merges, Floats]:
    """`_connect` through the spatial index."""
    rows = unique.space.rows
    order, tree = screens.arrange(rows)
    screen = screens.build(screens.plain_points(rows.take(order, axis=0)), tree)
    kept = kept_neighbors(rows.shape[1], core_rank)
    counts = unique.counts.take(order)
    listed, floors = cores_by_search(screen, counts, core_rank, kept, stage(progress, 0, 0.5))
    screen.points.floors[:] = floors
    first, second, heights = boruvka_on_screen(screen, listed, stage(progress, 0.5, 1))
    cores = np.zeros(len(rows))
    if core_rank > 1:
        cores[order] = floors
    if unique.space.code == EUCLIDEAN:
        heights, cores = np.sqrt(heights), np.sqrt(cores)
    return Merges(order.take(first), order.take(second), heights), cores


def _by_all_pairs(unique: Distinct, core_rank: int, progress: Progress) -> tuple[Merges, Floats]:
    """`_connect` under any metric."""
    space = unique.space
    cores, split = np.zeros(space.size), 0.0
    if core_rank > 1:
        split = 0.6
        cores = ranked_by_tiles(space, unique.counts, core_rank, stage(progress, 0, split))
    connecting = stage(progress, split, 1)
    if space.is_whole_matrix:
        return boruvka_on_matrix(space.constants, cores, connecting), cores
    return prim(space, cores, connecting), cores
