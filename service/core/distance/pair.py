"""The distance of one pair of rows, where a search or an estimate must be settled exactly."""

import numpy as np

from service.core.arrays import Floats, Index
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel

LANES = simd.FLOAT64_LANES


@inline_kernel
def squared_distance(x: Floats, row: Index, centers: Floats, center: Index) -> float:
    """|x[row] − centers[center]|² by direct differences, the same to the bit for every caller."""
    d = x.shape[1]
    total, column = 0.0, 0
    if d >= 2 * LANES:
        even = odd = simd.splat(0.0)
        while column + 2 * LANES <= d:
            here, there = row * d + column, center * d + column
            gap = simd.to_float64(simd.load_for_float64(x, here)) - simd.load(centers, there)
            even = simd.multiply_add(gap, gap, even)
            here, there = here + LANES, there + LANES
            gap = simd.to_float64(simd.load_for_float64(x, here)) - simd.load(centers, there)
            odd = simd.multiply_add(gap, gap, odd)
            column += 2 * LANES
        total = simd.lane_sum(even + odd)
    while column < d:
        rest = x[np.uintp(row), np.uintp(column)] - centers[np.uintp(center), np.uintp(column)]
        total += rest * rest
        column += 1
    return total


@inline_kernel
def copy_row(x: Floats, row: Index, centers: Floats, center: Index) -> None:
    """`centers[center] = x[row]`, which as such compiles to far more."""
    for column in range(x.shape[1]):
        centers[np.uintp(center), column] = x[np.uintp(row), column]
