"""Squared Mahalanobis distances from a tile of rows to every component, with rows in the lanes.

The tile is held transposed, in strips of two panels: `strips[s, column, lane]` is row
`s * STRIP + lane`. Each kernel subtracts the mean first, so narrow components that lie far apart
lose no accuracy. Lanes past the last row hold stale values, and their results are never read.
"""

from service.core.arrays import Floats
from service.core.covariance.tiles import LANES, PANEL
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel, lean_kernel
from service.core.runtime.vector_pairs import add_pair, add_scaled, store_pair

STRIP = 2 * PANEL

_CACHED_VALUES = 2048  # So many stay in the first-level cache.


@lean_kernel
def fill_strips(tile: Floats, count: int, d: int, strips: Floats) -> None:
    """Transpose the first `count` rows of a tile into `strips`, a square of vectors at a time."""
    for first in range(0, count, LANES):
        for column in range(0, d, LANES):
            target = _place(strips, first) + column * STRIP
            for lane in range(LANES):
                values = simd.load(tile, (first + lane) * tile.shape[1] + column)
                simd.store(strips, target + lane * STRIP, values)
            simd.transpose(strips, target, STRIP)


@lean_kernel
def are_round(scales: Floats, d: int) -> bool:
    """Whether each component has one scale for all d columns."""
    for j in range(len(scales)):
        for column in range(d):
            if scales[j, 0, column] != scales[j, 0, 0]:
                return False
    return True


@lean_kernel
def scaled_distances(
    strips: Floats,
    count: int,
    d: int,
    means: Floats,
    scales: Floats,
    is_round: bool,
    distances: Floats,
) -> None:
    """Write Σ ((x − means[j]) scales[j])² to `distances[j]`. All may share one row of scales.

    If `is_round`, the first scale of a row stands for all, and is applied once to the sum.
    """
    height = STRIP * max(1, _CACHED_VALUES // (STRIP * d + 1))
    for top in range(0, count, height):
        for j in range(len(means)):
            own = min(j, len(scales) - 1) * scales.shape[2]
            for first in range(top, min(top + height, count), STRIP):
                a = b = c = e = simd.splat(0.0)
                for column in range(d):
                    source = first * strips.shape[1] + column * STRIP
                    mean = simd.load_splat(means, j * means.shape[1] + column)
                    p, q = (
                        simd.load(strips, source) - mean,
                        simd.load(strips, source + LANES) - mean,
                    )
                    r = simd.load(strips, source + PANEL) - mean
                    s = simd.load(strips, source + PANEL + LANES) - mean
                    if not is_round:
                        scale = simd.load_splat(scales, own + column)
                        p, q, r, s = p * scale, q * scale, r * scale, s * scale
                    a, b = _add_square(p, a), _add_square(q, b)
                    c, e = _add_square(r, c), _add_square(s, e)
                if is_round and d:
                    scale = simd.load_splat(scales, own) * simd.load_splat(scales, own)
                    a, b, c, e = a * scale, b * scale, c * scale, e * scale
                target = j * distances.shape[1] + first
                store_pair(distances, target, a, b)
                store_pair(distances, target + PANEL, c, e)


@lean_kernel
def whitened_distances(
    strips: Floats, count: int, d: int, means: Floats, factors: Floats, distances: Floats
) -> None:
    """Write |factors[j] (x − means[j])|² to `distances[j]`, for lower triangular factors."""
    zero = simd.splat(0.0)
    for j in range(len(means)):
        for first in range(0, count, PANEL):
            store_pair(distances, j * distances.shape[1] + first, zero, zero)
        for row in range(0, d, 4):
            for first in range(0, count, PANEL):
                a0, a1, b0, b1, c0, c1, d0, d1 = _project(strips, first, d, means, factors, j, row)
                low = _add_square(a0, b0 * b0) + _add_square(c0, d0 * d0)
                high = _add_square(a1, b1 * b1) + _add_square(c1, d1 * d1)
                add_pair(distances, j * distances.shape[1] + first, low, high)


@lean_kernel
def whiten_strips(strips: Floats, count: int, d: int, means: Floats, factors: Floats) -> None:
    """Replace each row x by factors[0] (x − means[0]), from the last column to the first."""
    for row in range((d - 1) // 4 * 4, -1, -4):
        for first in range(0, count, PANEL):
            a0, a1, b0, b1, c0, c1, d0, d1 = _project(strips, first, d, means, factors, 0, row)
            target = _place(strips, first) + row * STRIP
            store_pair(strips, target, a0, a1)
            store_pair(strips, target + STRIP, b0, b1)
            store_pair(strips, target + 2 * STRIP, c0, c1)
            store_pair(strips, target + 3 * STRIP, d0, d1)


@inline_kernel
def _project(
    strips: Floats, first: int, d: int, means: Floats, factors: Floats, j: int, row: int
) -> tuple[Floats, ...]:
    """Four entries of factors[j] (x − means[j]), from `row` on, for one panel of rows x."""
    start, width = _place(strips, first), factors.shape[2]
    top = (j * width + row) * width
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.splat(0.0)
    for column in range(min(row + 4, d)):
        mean = simd.load_splat(means, j * width + column)
        low = simd.load(strips, start + column * STRIP) - mean
        high = simd.load(strips, start + column * STRIP + LANES) - mean
        a0, a1 = add_scaled(factors, top + column, low, high, a0, a1)
        b0, b1 = add_scaled(factors, top + width + column, low, high, b0, b1)
        c0, c1 = add_scaled(factors, top + 2 * width + column, low, high, c0, c1)
        d0, d1 = add_scaled(factors, top + 3 * width + column, low, high, d0, d1)
    return a0, a1, b0, b1, c0, c1, d0, d1


@inline_kernel
def _place(strips: Floats, row: int) -> int:
    """The flat index of a row's first column."""
    place: int = (row - row % STRIP) * strips.shape[1] + row % STRIP
    return place


@inline_kernel
def _add_square(value: Floats, total: Floats) -> Floats:
    """`total + value²`, lane by lane."""
    added: Floats = simd.multiply_add(value, value, total)
    return added
