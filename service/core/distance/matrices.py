"""Whole matrices of distances, filled on all threads."""

import itertools
from collections.abc import Callable

import numpy as np

from service.core.arrays import Floats
from service.core.distance.panels import condensed_start
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel


def each_upper_strip(tiles: Tiles, work: Callable[[int, int], None], progress: Progress) -> None:
    """Call `work(first, last)` for each strip, where work grows with the rows after `first`."""
    strips = tiles.strips()
    finished = itertools.count(1)

    def run(strip: tuple[int, int]) -> None:
        work(*strip)
        progress(1 - (1 - next(finished) / len(strips)) ** 2)

    parallel.map_items(run, strips)


def condensed_matrix(space: Space, progress: Progress = unwatched) -> Floats:
    """A new float64 vector of all distances, in SciPy's order."""
    size = space.size
    condensed = np.empty(size * (size - 1) // 2)
    tiles = Tiles(space)

    def fill(first: int, last: int) -> None:
        for start, stop, tile in tiles.across(first, last, first, size):
            _copy_upper(tile, first, start, stop, size, condensed)

    each_upper_strip(tiles, fill, progress)
    return condensed


@kernel
def _copy_upper(
    tile: Floats, first: int, start: int, stop: int, size: int, condensed: Floats
) -> None:
    """Copy the cells of a tile that lie above the diagonal."""
    for row in range(first, min(first + len(tile), stop - 1)):
        left = max(start, row + 1)
        source = tile[row - first, left - start : stop - start]
        target = condensed[condensed_start(row, size) + left :]
        for j in range(len(source)):
            target[j] = source[j]
