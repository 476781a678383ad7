"""The minimum-variance criterion, which is the sum of squared errors for rows without a mean."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel

_LANES = simd.FLOAT64_LANES


def min_variance(space: Space, labels: Ints, weights: Floats) -> float:
    """½ Σ nᵢ s̄ᵢ, where s̄ᵢ is the mean squared distance over the nᵢ² ordered pairs of cluster i.

    `labels` ascend. Where the rows are a sample, `weights` say how many rows each stands for.
    """
    tiles, sizes = Tiles(space), np.bincount(labels)
    ends, squares = np.cumsum(sizes)[labels], np.zeros(space.size)

    def add_up(strip: tuple[int, int]) -> None:
        first, last = strip
        for start, stop, tile in tiles.across(first, last, first, int(ends[last - 1])):
            _add_squares(tile, first, start, stop, ends, squares)

    parallel.map_items(add_up, tiles.strips())
    taken = sizes[labels]
    return float(squares @ ((weights * taken - 1) / (taken * np.maximum(taken - 1, 1))))


@lean_kernel
def _add_squares(
    tile: Floats, first: int, start: int, stop: int, ends: Ints, squares: Floats
) -> None:
    """Add up each row's squared distances to the later rows of its cluster."""
    for row in range(first, first + len(tile)):
        left = max(start, row + 1)
        line = tile[row - first, left - start : max(left, min(stop, ends[row])) - start]
        whole, lanes = len(line) - len(line) % _LANES, simd.splat(0.0)
        for j in range(0, whole, _LANES):
            lanes = simd.multiply_add(simd.load(line, j), simd.load(line, j), lanes)
        squares[row] += simd.lane_sum(lanes)
        for j in range(whole, len(line)):
            squares[row] += line[j] ** 2
