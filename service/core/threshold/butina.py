"""Sphere exclusion in the order of neighbour counts (Butina, 1999), in linear memory."""

import threading
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.distance.matrices import each_upper_strip
from service.core.distance.nearest import block_rows
from service.core.distance.panels import fill_tile, padded, to_panels
from service.core.distance.space import EUCLIDEAN, Space
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import kernel, lean_kernel
from service.core.threshold.neighbors import Sweep, inclusive

_BATCH = 64  # would-be centres measured together
_TILE_WIDTH = 1056
_STILL_FREE = 0.8  # Taken rows are dropped from the panels once fewer than this share are free.


@dataclass(frozen=True, slots=True, eq=False)
class Spheres:
    """Clusters in the order in which they were formed."""

    centers: Ints  # (k,) rows
    labels: Ints  # (n,)
    distances: Floats  # (n,) from each row to its centre


def butina(space: Space, max_distance: float, progress: Progress = unwatched) -> Spheres:
    """Let each row that is still free, in turn, take its free neighbours.

    Rows with more neighbours at the outset go first; of equals, the later row.
    """
    measured, limit = inclusive(space, max_distance)
    counts = _neighbor_counts(measured, limit, stage(progress, 0, 0.85))
    queue = np.argsort(counts, kind="stable")[::-1]
    center_of, distances = np.arange(space.size), np.zeros(space.size)
    _exclude(
        measured, queue[counts[queue] > 0], limit, center_of, distances, stage(progress, 0.85, 1)
    )
    centers = queue[center_of[queue] == queue]
    labels = np.empty(space.size, np.int32)
    labels[centers] = np.arange(len(centers))
    return Spheres(
        centers, labels[center_of], np.sqrt(distances) if space.code == EUCLIDEAN else distances
    )


def _neighbor_counts(space: Space, limit: float, progress: Progress) -> Ints:
    sweep, lock = Sweep(space, limit), threading.Lock()
    by_position = np.zeros(space.size, np.int64)

    def count(first: int, last: int) -> None:
        found = np.zeros(space.size - first, np.int64)
        reached = first
        for start, reached, tile in sweep.across(first, last):
            _count_pairs(tile, start - first, reached - first, limit, found)
        with lock:
            by_position[first:reached] += found[: reached - first]

    each_upper_strip(sweep.tiles, count, progress)
    counts = np.empty_like(by_position)
    counts[sweep.order] = by_position
    return counts


@lean_kernel
def _count_pairs(tile: Floats, start: int, stop: int, limit: float, counts: Ints) -> None:
    """Count, for both rows, each near pair above the diagonal. The tile's first row is row 0."""
    for row in range(len(tile)):
        left = max(start, row + 1)
        line, others = tile[row, left - start :], counts[left:stop]
        found = 0
        for j in range(len(others)):
            others[j] += line[j] <= limit
            found += line[j] <= limit
        counts[row] += found


def _exclude(
    space: Space, queue: Ints, limit: float, center_of: Ints, distances: Floats, progress: Progress
) -> None:
    """Form the spheres of the rows in `queue`, filling in `center_of` and `distances`."""
    total = len(queue)
    while len(queue):
        queued = space.take(queue)
        panels, free = to_panels(queued.rows), np.ones(len(queue), np.bool_)
        owners, gaps = np.arange(len(queue)), np.zeros(len(queue))
        while len(waiting := np.flatnonzero(free)) >= _STILL_FREE * len(queue):
            progress(1 - len(waiting) / total)
            _take_spheres(queued, panels, waiting[:_BATCH], limit, free, owners, gaps)
        center_of[queue], distances[queue] = queue[owners], gaps
        queue = queue[free]


def _take_spheres(
    space: Space, panels: Floats, batch: Ints, limit: float, free: Bools, owners: Ints, gaps: Floats
) -> None:
    """Settle which rows of `batch` are centres, then let those take their free neighbours."""
    rivals = space.take(batch)
    among = aligned_empty(len(batch), padded(len(batch)))
    fill_tile(rivals, 0, len(batch), to_panels(rivals.rows), 0, len(batch), among)
    chosen = batch[_uncovered(among, limit)]
    free[chosen] = False
    centers = space.take(chosen)

    def take(start: int, stop: int) -> None:
        tile = aligned_empty(len(chosen), min(_TILE_WIDTH, padded(stop - start)))
        for left in range(start, stop, _TILE_WIDTH):
            span = slice(left, min(left + _TILE_WIDTH, stop))
            fill_tile(centers, 0, len(chosen), panels, left, span.stop, tile)
            _claim(tile, chosen, limit, free[span], owners[span], gaps[span])

    parallel.map_blocks(take, space.size, block_rows(centers))


@kernel
def _uncovered(among: Floats, limit: float) -> Bools:
    """Which rows have no earlier such row within the limit."""
    uncovered = np.empty(len(among), np.bool_)
    for row in range(len(among)):
        uncovered[row] = True
        for earlier in range(row):
            if uncovered[earlier] and among[row, earlier] <= limit:
                uncovered[row] = False
    return uncovered


@lean_kernel
def _claim(
    tile: Floats, centers: Ints, limit: float, free: Bools, owners: Ints, gaps: Floats
) -> None:
    """Give each free column to the first centre within the limit."""
    for i in range(len(centers)):
        line = tile[i]
        for j in range(len(free)):
            if line[j] <= limit and free[j]:
                free[j], owners[j], gaps[j] = False, centers[i], line[j]
