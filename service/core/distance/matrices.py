"""Whole matrices of distances, filled on all threads."""

from collections.abc import Callable

import numpy as np

from service.core.arrays import Floats
from service.core.distance.nearest import block_rows, tiles_between
from service.core.distance.panels import condensed_start
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel
from service.core.tally import tally


def each_upper_strip(tiles: Tiles, work: Callable[[int, int], None], progress: Progress) -> None:
    """Call `work(first, last)` for each strip, where work grows with the rows after `first`."""
    size = tiles.space.size
    advance = tally(progress, size * size)

    def run(strip: tuple[int, int]) -> None:
        work(*strip)
        advance((size - strip[0]) ** 2 - (size - strip[1]) ** 2)

    parallel.map_items(run, tiles.strips())


def condensed_matrix(space: Space, progress: Progress = unwatched) -> Floats:
    """A new float64 vector of all distances, in SciPy's order."""
    size = space.size
    condensed = np.empty(size * (size - 1) // 2)
    if space.is_whole_matrix:
        given = space.constants
        parallel.map_blocks(lambda a, b: np.copyto(condensed[a:b], given[a:b]), len(given), 2**18)
        return condensed
    tiles = Tiles(space)

    def fill(first: int, last: int) -> None:
        for start, stop, tile in tiles.across(first, last, first, size):
            _copy_upper(tile, first, start, stop, size, condensed)

    each_upper_strip(tiles, fill, progress)
    return condensed


@lean_kernel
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


def square_matrix(space: Space, scale: float, progress: Progress = unwatched) -> Floats:
    """All distances times `scale`, as a symmetric float32 matrix. See `_narrow` for its range."""
    matrix = np.empty((space.size, space.size), np.float32)
    tiles = Tiles(space, rough=True)

    def fill(first: int, last: int) -> None:
        for start, stop, tile in tiles.across(first, last, first, space.size):
            _narrow(tile, scale, matrix, first, start, stop)
            _mirror(matrix, first, last, start, stop)

    each_upper_strip(tiles, fill, progress)
    return matrix


def matrix_rows(few: Space, many: Space, scale: float) -> Floats:
    """Like `square_matrix`, with a row for each of `few` and a column for each of `many`."""
    matrix = np.empty((few.size, many.size), np.float32)

    def fill(start: int, stop: int) -> None:
        for left, right, tile in tiles_between(few, many, start, stop):
            _narrow(tile, scale, matrix, 0, left, right)

    parallel.map_blocks(fill, many.size, block_rows(few))
    return matrix


@lean_kernel
def _narrow(tile: Floats, scale: float, matrix: Floats, first: int, start: int, stop: int) -> None:
    """Write a scaled tile into its place, capped well short of float32's overflow."""
    for i in range(len(tile)):
        source, target = tile[i], matrix[first + i, start:stop]
        for j in range(len(target)):
            target[j] = min(source[j] * scale, 1e30)


@lean_kernel
def _mirror(matrix: Floats, first: int, last: int, start: int, stop: int) -> None:
    """Copy a block's cells that lie above the diagonal to their mirror images."""
    for column in range(start, stop):
        target = matrix[column, first : min(last, column)]
        source = matrix[first:, column]
        for i in range(len(target)):
            target[i] = source[i]
