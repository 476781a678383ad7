"""A fast float32 estimate of the two nearest centres, with a proven margin of error.

Rows are shifted, scaled, rounded to float32 and transposed into a tile, one row to a vector lane.
Two vectors of rows then meet four centres at a time, all in registers, as in a matrix product.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import inline_kernel, lean_kernel

LANES = simd.FLOAT32_LANES
TILE_ROWS = 2 * LANES
QUAD = 4  # Centres that are scored together.

# What is found for each row: bounds on its distances to the two nearest centres, and their numbers.
FINDINGS = BEST_UPPER, BEST_LOWER, SECOND_LOWER, BEST, SECOND = range(5)

UP, DOWN = np.float32(1 + 2.0**-22), np.float32(1 - 2.0**-22)  # Bounds are rounded outwards.

_ROUNDING = 2.0**-24
_UNDERFLOW = np.float32(1e-30)
_OUT_OF_REACH = 1e36  # The score of the centres that pad a quad.
_REACH = 2.0**20  # Typical values are scaled to this, far from both ends of float32's range.
# Up to here differences are squared directly, which does not cancel. Beyond, |x|² − 2x·c + |c|²
# takes half the arithmetic.
_DIRECT_COLUMNS = 4
_STRETCH = 128  # Long sums are added up in stretches, which keeps their error small.


def central_row(x: Floats) -> Floats:
    """The medians of a few evenly spaced rows."""
    return np.asarray(_low_middle_high(x)[1])


def _low_middle_high(x: Floats) -> Floats:
    few = np.sort(x[:: len(x) // (32 if x.shape[1] < 256 else 8) + 1], axis=0)
    return few.take([0, len(few) // 2, -1], axis=0)


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """The shift and scale under which rows and centres are rounded to float32."""

    axes: Floats  # (2, d) in the rows' type: the origin, then the scale repeated
    scale: float

    @classmethod
    def around(cls, x: Floats, centers: Floats) -> "Frame":
        """A frame in the midst of `x`. Its choice affects speed, never a label."""
        axes = np.empty((2, x.shape[1]), x.dtype)
        typical = _low_middle_high(x)
        axes[0] = origin = typical[1]
        extent = float(np.abs(np.concatenate([typical, centers]) - origin).max())
        limit = (128 if x.itemsize == 4 else 1024) - 24  # The rows' type must hold the scale.
        scale = _REACH * 2.0 ** -min(max(math.frexp(extent)[1], -limit), limit)
        axes[1] = scale
        return cls(axes, scale)

    def pack(self, centers: Floats) -> Floats:
        """Lay out centres for `screen_tile`: (quads, d + 1, 4), the last row a score's start."""
        k, d = centers.shape
        packed = np.zeros((-(-k // QUAD), d + 1, QUAD), np.float32)
        _pack(centers, self.axes[0].astype(np.float64), self.scale, packed)
        return packed


class Follower:
    """Follows one set of centres. The arrays that it is given must not change afterwards."""

    def __init__(self, x: Floats, centers: Floats) -> None:
        self._x, self._frame = x, Frame.around(x, centers)
        self._before: Floats | None = None

    def follow(self, centers: Floats) -> tuple[Floats, Floats, Floats]:
        """The packed centres, the frame's axes, and how far each centre has moved.

        The last is empty where there are no earlier bounds to go by.
        """
        before, self._before, packed = self._before, centers, self._frame.pack(centers)
        if before is not None and not _in_range(packed):
            before, self._frame = None, Frame.around(self._x, centers)
            packed = self._frame.pack(centers)
        if before is None:
            return packed, self._frame.axes, np.empty(0, np.float32)
        shift = centers - before
        lengths = np.sqrt(np.einsum("ij,ij->i", shift, shift))
        drift = (lengths * self._frame.scale).astype(np.float32) * UP + (lengths > 0) * _UNDERFLOW
        return packed, self._frame.axes, drift


def _in_range(packed: Floats) -> bool:
    """Whether scores against these centres stay clear of overflow."""
    return bool(np.abs(packed[:, :-1]).max() < _REACH**2)


@lean_kernel
def _pack(centers: Floats, origin: Floats, scale: float, packed: Floats) -> None:
    """Fill `packed`; see `Frame.pack`."""
    k, d = centers.shape
    factor = 1.0 if d <= _DIRECT_COLUMNS else -2.0
    for center in range(k):
        quad, place = center // QUAD, center % QUAD
        norm = 0.0
        for column in range(d):
            value = (centers[center, column] - origin[column]) * scale
            packed[quad, column, place] = factor * value
            norm += value * value
        if d > _DIRECT_COLUMNS:
            packed[quad, d, place] = norm
    for center in range(k, len(packed) * QUAD):
        packed[center // QUAD, d, center % QUAD] = _OUT_OF_REACH


def new_tile(d: int) -> Floats:
    """Space for a tile."""
    return aligned_full((d * TILE_ROWS,), 0, np.float32)


@lean_kernel
def fill_tile(x: Floats, rows: Ints, first: int, axes: Floats, tile: Floats) -> None:
    """Put the `TILE_ROWS` rows `rows[first:]` into `tile`, column by column.

    Asks for as many further rows ahead of need. Their entries must exist, but may hold anything.
    """
    d = x.shape[1]
    whole = d - d % LANES
    for column in range(0, whole, LANES):
        origins = simd.load_for_float32(axes, column)
        scales = simd.load_for_float32(axes, d + column)
        for lane in range(TILE_ROWS):
            simd.prefetch(x, rows[np.uintp(first + TILE_ROWS + lane)] * d + column)
            values = simd.load_for_float32(x, rows[np.uintp(first + lane)] * d + column)
            place = (column + lane % LANES) * TILE_ROWS + lane // LANES * LANES
            simd.store(tile, place, simd.to_float32((values - origins) * scales))
        for half in range(0, TILE_ROWS, LANES):
            simd.transpose(tile, column * TILE_ROWS + half, TILE_ROWS)
    if d > _DIRECT_COLUMNS:
        for lane in range(TILE_ROWS):
            simd.prefetch(x, rows[np.uintp(first + TILE_ROWS + lane)] * d + d - 1)
    for column in range(whole, d):
        origin, scale = axes[0, column], axes[1, column]
        for lane in range(TILE_ROWS):
            value = x[np.uintp(rows[np.uintp(first + lane)]), np.uintp(column)]
            tile[np.uintp(column * TILE_ROWS + lane)] = (value - origin) * scale


@inline_kernel
def fetch_ahead(x: Floats, rows: Ints, place: int, count: int) -> None:
    """Ask for the start of the row listed at `place`, so that it need not be waited for later."""
    first = np.int64(rows[np.uintp(min(place, count - 1))]) * x.shape[1]
    for column in range(0, min(x.shape[1], 64), 64 // x.itemsize):
        simd.prefetch(x, first + column)


@inline_kernel
def _add_term(total: Any, values: Any, center: Any, direct: Any) -> Any:
    """Add one column's share of a score."""
    if direct:
        gap = values - center
        return simd.multiply_add(gap, gap, total)
    return simd.multiply_add(values, center, total)


@inline_kernel
def _add_columns(
    sums: Any, tile: Floats, packed: Floats, at: int, start: Any, stop: int, direct: Any
) -> Any:
    """Add a stretch of columns to the scores of two vectors of rows against four centres."""
    a0, a1, a2, a3, b0, b1, b2, b3 = sums
    for column in range(start, stop):
        a, b = simd.load(tile, column * TILE_ROWS), simd.load(tile, column * TILE_ROWS + LANES)
        center = simd.load_splat(packed, at + column * QUAD)
        a0, b0 = _add_term(a0, a, center, direct), _add_term(b0, b, center, direct)
        center = simd.load_splat(packed, at + column * QUAD + 1)
        a1, b1 = _add_term(a1, a, center, direct), _add_term(b1, b, center, direct)
        center = simd.load_splat(packed, at + column * QUAD + 2)
        a2, b2 = _add_term(a2, a, center, direct), _add_term(b2, b, center, direct)
        center = simd.load_splat(packed, at + column * QUAD + 3)
        a3, b3 = _add_term(a3, a, center, direct), _add_term(b3, b, center, direct)
    return a0, a1, a2, a3, b0, b1, b2, b3


@inline_kernel
def _score_quad(tile: Floats, packed: Floats, quad: int, norm_a: Any, norm_b: Any) -> Any:
    """Estimate the squared distances from the tile's rows to four centres."""
    d = packed.shape[1] - 1
    at = quad * (d + 1) * QUAD
    s0, s1 = simd.load_splat(packed, at + d * QUAD), simd.load_splat(packed, at + d * QUAD + 1)
    s2, s3 = simd.load_splat(packed, at + d * QUAD + 2), simd.load_splat(packed, at + d * QUAD + 3)
    if d <= _DIRECT_COLUMNS:
        sums = (s0, s1, s2, s3, s0, s1, s2, s3)
        return _add_columns(sums, tile, packed, at, np.int64(0), d, np.bool_(True))
    a, b = norm_a, norm_b
    sums = (s0 + a, s1 + a, s2 + a, s3 + a, s0 + b, s1 + b, s2 + b, s3 + b)
    sums = _add_columns(sums, tile, packed, at, np.int64(0), min(d, _STRETCH), np.bool_(False))
    z = simd.splat(np.float32(0))
    for start in range(_STRETCH, d, _STRETCH):
        stop = min(d, start + _STRETCH)
        p = _add_columns((z, z, z, z, z, z, z, z), tile, packed, at, start, stop, np.bool_(False))
        a0, a1, a2, a3, b0, b1, b2, b3 = sums
        a0, a1, a2, a3 = a0 + p[0], a1 + p[1], a2 + p[2], a3 + p[3]
        sums = (a0, a1, a2, a3, b0 + p[4], b1 + p[5], b2 + p[6], b3 + p[7])
    return sums


@inline_kernel
def _rank_pair(least: Any, score: Any, next_score: Any, mask: int, number: int) -> Any:
    """Fold the scores of centres `number` and `number + 1` into the two least so far.

    Negative scores may come out of order, but those are within the margin of error anyway.
    """
    one, other = simd.tag(score, mask, number), simd.tag(next_score, mask, number + 1)
    low, high = simd.minimum_by_bits(one, other), simd.maximum_by_bits(one, other)
    second = simd.minimum_by_bits(high, least[1])
    second = simd.minimum_by_bits(second, simd.maximum_by_bits(low, least[0]))
    return simd.minimum_by_bits(low, least[0]), second


@inline_kernel
def _squared_norms(tile: Floats, d: int) -> Any:
    """The squared lengths of the tile's two vectors of rows."""
    zero = total_a = total_b = simd.splat(np.float32(0))
    for start in range(0, d, _STRETCH):
        part_a = part_b = zero
        for column in range(start, min(d, start + _STRETCH)):
            a, b = simd.load(tile, column * TILE_ROWS), simd.load(tile, column * TILE_ROWS + LANES)
            part_a, part_b = simd.multiply_add(a, a, part_a), simd.multiply_add(b, b, part_b)
        total_a, total_b = total_a + part_a, total_b + part_b
    return total_a, total_b


@inline_kernel
def _margins(norm: Any, d: int, mask: Any) -> Any:
    """For rows of this squared length: a score's relative and absolute error, and a distance's.

    A sum of m terms errs by at most m roundings of their size. In the product form that size is
    (|x| + |c|)², at most 6|x|² + 3|x − c|². Rounding the coordinates moves a distance by a few
    roundings of |x|, and a tag changes a score by at most `mask` units in the last place.
    """
    summing = (min(d, _STRETCH) + d // _STRETCH + 4) * _ROUNDING
    relative = simd.splat(np.float32(3 * summing + (2 * mask + 16) * _ROUNDING))
    cancelling = simd.splat(np.float32(0.0 if d <= _DIRECT_COLUMNS else 6 * summing))
    absolute = simd.multiply_add(norm, cancelling, simd.splat(_UNDERFLOW))
    return relative, absolute, simd.sqrt(norm) * simd.splat(np.float32(4 * _ROUNDING))


@inline_kernel
def _lower_bound(score: Any, margins: Any) -> Any:
    """The least that the distance behind a score can be."""
    relative, absolute, blur = margins
    # `maximum` gives its second operand for NaN, so a row that overflowed proves nothing.
    lower = simd.sqrt(score - simd.multiply_add(score, relative, absolute)) - blur
    return simd.maximum(lower, simd.splat(np.float32(0)))


@lean_kernel
def screen_tile(
    tile: Floats, packed: Floats, base: int, group_size: int, findings: Floats, first: int
) -> None:
    """Find each row's two nearest among the `group_size` centres from `base`, a power of two.

    Writes `FINDINGS`, in the frame's units, to the columns of `findings` from `first`.
    """
    d, mask, width = packed.shape[1] - 1, group_size - 1, findings.shape[1]
    norm_a, norm_b = _squared_norms(tile, d)
    far = simd.splat(np.float32(_OUT_OF_REACH))
    least_a = least_b = (far, far)
    for number in range(0, min(group_size, len(packed) * QUAD - base), QUAD):
        quad = (base + number) // QUAD
        a0, a1, a2, a3, b0, b1, b2, b3 = _score_quad(tile, packed, quad, norm_a, norm_b)
        least_a = _rank_pair(_rank_pair(least_a, a0, a1, mask, number), a2, a3, mask, number + 2)
        least_b = _rank_pair(_rank_pair(least_b, b0, b1, mask, number), b2, b3, mask, number + 2)
    offset = simd.splat(np.float32(base))
    for half in range(2):
        least, at = least_b if half else least_a, first + half * LANES
        relative, absolute, blur = margins = _margins(norm_b if half else norm_a, d, mask)
        score = simd.maximum(simd.splat(np.float32(0)), least[0])
        upper = simd.sqrt(score + simd.multiply_add(score, relative, absolute)) + blur
        simd.store(findings, BEST_UPPER * width + at, upper)
        simd.store(findings, BEST_LOWER * width + at, _lower_bound(least[0], margins))
        simd.store(findings, SECOND_LOWER * width + at, _lower_bound(least[1], margins))
        simd.store(findings, BEST * width + at, simd.read_tag(least[0], mask) + offset)
        simd.store(findings, SECOND * width + at, simd.read_tag(least[1], mask) + offset)


@lean_kernel
def bound_tile(
    tile: Floats, packed: Floats, offsets: Floats, lower: Floats, guesses: Floats, first: int
) -> None:
    """Bound each row's distance to every centre from below, and guess which is nearest.

    Adds each centre's offset, and writes to the columns of `lower` and
    the entries of `guesses` from `first`.
    """
    d, width = packed.shape[1] - 1, lower.shape[1]
    norm_a, norm_b = _squared_norms(tile, d)
    margins_a, margins_b = _margins(norm_a, d, np.int64(0)), _margins(norm_b, d, np.int64(0))
    least_a = least_b = simd.splat(np.float32(np.inf))
    best_a = best_b = simd.splat(np.float32(0))
    for quad in range(len(packed)):
        a0, a1, a2, a3, b0, b1, b2, b3 = _score_quad(tile, packed, quad, norm_a, norm_b)
        center = quad * QUAD
        for a, b in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
            at, offset = center * width + first, simd.splat(offsets[center] * DOWN)
            simd.store(lower, at, _lower_bound(a, margins_a) + offset)
            simd.store(lower, at + LANES, _lower_bound(b, margins_b) + offset)
            number, center = simd.splat(np.float32(center)), center + 1
            best_a, least_a = simd.select(a < least_a, number, best_a), simd.minimum(a, least_a)
            best_b, least_b = simd.select(b < least_b, number, best_b), simd.minimum(b, least_b)
    simd.store(guesses, first, best_a)
    simd.store(guesses, first + LANES, best_b)
