"""Which rows lie in the window around each of some points, and the sum of the offsets to them.

Membership is decided by float32 products, |a − b|² = |a|² + |b|² − 2 a·b, in units of the radius.
A pair that their rounding leaves in doubt is measured by direct differences, so it is exact.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel
from service.core.runtime.vector_pairs import add_scaled, store_pair

WORD = 64
"""Row r is bit r % WORD of word r // WORD."""

_SQUARE = simd.FLOAT32_LANES
_PANEL = 2 * _SQUARE  # the rows, and
_BATCH = 6  # the points, whose products are held in registers
_LANES = simd.FLOAT64_LANES
_CHUNK = 4 * _LANES  # the columns whose sums are held in registers
_STRETCH = 4 * WORD  # A chunk of this many rows stays in the first-level cache.
_ORIGIN_SAMPLE = 7
_EPSILON = float(np.finfo(np.float32).eps)
_FARTHEST = 1e15  # Coordinates are clipped to this, which keeps squares finite and pairs in doubt.
_WIDEST_SUMMED = 1e3  # radii: rows further apart would swamp a sum from which they are taken again


class Windows(NamedTuple):
    """Balls of one radius. Columns are padded with zeros to whole chunks."""

    points: Floats  # (m, width)
    radius: float
    frame: Floats  # (2, width): an origin among the points, and one over the radius
    scaled: Floats  # float32: the points in that frame, and zeros up to a whole batch
    norms: Floats  # float32: their squared lengths

    @classmethod
    def around(cls, points: Floats, radius: float) -> "Windows":
        count, d = points.shape
        padded = np.zeros((count, -(-d // _CHUNK) * _CHUNK))
        padded[:, :d] = points
        few = np.sort(padded[:: -(-count // _ORIGIN_SAMPLE)], axis=0)
        frame = np.empty((2, padded.shape[1]))
        frame[0], frame[1] = few[len(few) // 2], 1 / radius
        scaled = np.zeros((count + -count % _BATCH, padded.shape[1]), np.float32)
        _scale_points(padded, frame, scaled)
        return cls(padded, radius, frame, scaled, np.vecdot(scaled, scaled))

    def members(self, rows: Floats) -> Ints:
        """(m, words): a bit for each of `rows`, set if it lies in the window."""
        members = np.zeros((len(self.points), -(-len(rows) // WORD)), np.int64)
        _mark_rows(self, rows, members)
        return members

    def pull(self, rows: Floats) -> tuple[Ints, Floats]:
        """How many of `rows` lie in each window, and the sum of the offsets to them."""
        members, pulls = self.members(rows), np.zeros(self.points.shape)
        counts = np.bitwise_count(members.view(np.uint64))
        _add_rows(self, rows, members, counts, pulls)
        return counts.sum(axis=1, dtype=np.intp), pulls[:, : rows.shape[1]]


@inline_kernel
def _in_frame(values: Floats, index: int, frame: Floats, column: int) -> Floats:
    """A float32 vector of the values from a flat index on, which is in that column."""
    gaps = simd.load_for_float32(values, index) - simd.load_for_float32(frame, column)
    scaled = simd.to_float32(gaps * simd.load_for_float32(frame, frame.shape[1] + column))
    least, most = simd.splat(np.float32(-_FARTHEST)), simd.splat(np.float32(_FARTHEST))
    clipped: Floats = simd.minimum(simd.maximum(scaled, least), most)
    return clipped


@lean_kernel
def _scale_points(points: Floats, frame: Floats, scaled: Floats) -> None:
    """Write the points in the frame."""
    for start in range(0, points.size, points.shape[1]):
        for column in range(0, points.shape[1], _SQUARE):
            simd.store(scaled, start + column, _in_frame(points, start + column, frame, column))


@kernel
def _mark_rows(windows: Windows, rows: Floats, members: Ints) -> None:
    """`Windows.members`, a panel of rows at a time."""
    width = windows.points.shape[1]
    tile, panel = np.zeros((_PANEL, width)), np.empty((width, _PANEL), np.float32)
    for first in range(0, len(rows), _PANEL):
        count = min(_PANEL, len(rows) - first)
        _load(rows, first, count, np.intp(0), tile)
        _transpose(tile, windows.frame, panel)
        _mark_panel(windows, tile, panel, rows.shape[1], first, count, members)


@lean_kernel
def _load(rows: Floats, first: int, count: int, left: Index, tile: Floats) -> None:
    """Copy some rows to `tile`, from column `left` on."""
    columns = min(tile.shape[1], rows.shape[1] - left)
    whole = columns - columns % _LANES
    for row in range(count):
        source, target = (first + row) * rows.shape[1] + left, row * tile.shape[1]
        for column in range(0, whole, _LANES):
            values = simd.load_for_float64(rows, source + column)
            simd.store(tile, target + column, simd.to_float64(values))
        for column in range(whole, columns):
            tile[row, column] = rows[first + row, left + column]


@lean_kernel
def _transpose(tile: Floats, frame: Floats, panel: Floats) -> None:
    """Write the tile's rows in the frame as the columns of `panel`, a square at a time."""
    width = tile.shape[1]
    for top in range(0, _PANEL, _SQUARE):
        for column in range(0, width, _SQUARE):
            for lane in range(_SQUARE):
                values = _in_frame(tile, (top + lane) * width + column, frame, column)
                simd.store(panel, (column + lane) * _PANEL + top, values)
            simd.transpose(panel, column * _PANEL + top, _PANEL)


@lean_kernel
def _mark_panel(
    windows: Windows, tile: Floats, panel: Floats, d: int, first: int, count: int, members: Ints
) -> None:
    """Set the bits of the `count` rows from `first` on, which `tile` and `panel` hold."""
    points, radius, _, scaled, norms = windows
    width, zero = scaled.shape[1], simd.splat(np.float32(0))
    left = right = zero
    for column in range(d):
        low, high = simd.load(panel, column * _PANEL), simd.load(panel, column * _PANEL + _SQUARE)
        left, right = simd.multiply_add(low, low, left), simd.multiply_add(high, high, right)
    valid, doubt = (1 << count) - 1, (d + 8) * _EPSILON
    less, more = np.float32((1 - doubt) / 2), np.float32((1 + doubt) / 2)
    for top in range(0, len(points), _BATCH):
        a = b = c = e = f = g = zero, zero
        for column in range(d):
            low = simd.load(panel, column * _PANEL)
            high, at = simd.load(panel, column * _PANEL + _SQUARE), top * width + column
            a = add_scaled(scaled, at, low, high, a[0], a[1])
            b = add_scaled(scaled, at + width, low, high, b[0], b[1])
            c = add_scaled(scaled, at + 2 * width, low, high, c[0], c[1])
            e = add_scaled(scaled, at + 3 * width, low, high, e[0], e[1])
            f = add_scaled(scaled, at + 4 * width, low, high, f[0], f[1])
            g = add_scaled(scaled, at + 5 * width, low, high, g[0], g[1])
        for point in range(top, min(top + _BATCH, len(points))):
            norm = norms[np.uintp(point)]
            possible = valid & _exceeding(a, left, right, less, less * norm - more)
            inside = valid & _exceeding(a, left, right, more, more * norm - less)
            if inside != possible:
                inside |= _measure(tile, possible & ~inside, points, point, radius)
            members[np.uintp(point), np.uintp(first // WORD)] |= inside << first % WORD
            a, b, c, e, f = b, c, e, f, g


@inline_kernel
def _exceeding(
    products: tuple[Floats, Floats], left: Floats, right: Floats, share: Any, bound: Any
) -> int:
    """A bit for each row whose product, less a `share` of its square, is above `bound`."""
    factor, least = simd.splat(-share), simd.splat(bound)
    low: int = simd.mask_bits(simd.multiply_add(factor, left, products[0]) > least)
    high: int = simd.mask_bits(simd.multiply_add(factor, right, products[1]) > least)
    return low | high << _SQUARE


@lean_kernel
def _measure(tile: Floats, chosen: int, points: Floats, point: int, radius: float) -> int:
    """The bits of those chosen rows that direct differences put in a point's window."""
    inside = 0
    while chosen:
        row = simd.lowest_bit(chosen)
        chosen &= chosen - 1
        inside |= int(squared_distance(tile, row, points, point) <= radius * radius) << row
    return inside


@kernel
def _add_rows(windows: Windows, rows: Floats, members: Ints, counts: Ints, pulls: Floats) -> None:
    """Add to `pulls` the offsets to the `members`, of which each word holds `counts`."""
    tile, sums = np.zeros((_STRETCH, _CHUNK)), np.empty((_STRETCH // WORD, _CHUNK))
    for first in range(0, len(rows), _STRETCH):
        count = min(_STRETCH, len(rows) - first)
        for left in range(0, rows.shape[1], _CHUNK):
            _load(rows, first, count, left, tile)
            summed = _sum_words(tile, count, _WIDEST_SUMMED * windows.radius, sums)
            _add_chunk(windows.points, left, tile, sums, summed, first, members, counts, pulls)


@lean_kernel
def _sum_words(tile: Floats, count: int, widest: float, sums: Floats) -> int:
    """Sum the offsets of each whole word of rows from its first. A bit marks each narrow word."""
    narrow = 0
    for word in range(count // WORD):
        reach = simd.splat(0.0)
        for column in range(0, _CHUNK, _LANES):
            top, total = word * WORD * _CHUNK + column, simd.splat(0.0)
            for at in range(top, top + WORD * _CHUNK, _CHUNK):
                gaps = simd.load(tile, at) - simd.load(tile, top)
                total, reach = total + gaps, simd.maximum(reach, simd.absolute(gaps))
            simd.store(sums, word * _CHUNK + column, total)
        narrow |= int(simd.lane_max(reach) < widest) << word
    return narrow


@lean_kernel
def _add_chunk(
    points: Floats,
    left: int,
    tile: Floats,
    sums: Floats,
    summed: int,
    first: int,
    members: Ints,
    counts: Ints,
    pulls: Floats,
) -> None:
    """`_add_rows` for the tile, which holds the rows from `first` and the columns from `left`.

    Where most of a `summed` word is in the window, all are added and the others are taken away.
    """
    start = first // WORD
    for point in range(len(points)):
        place = point * points.shape[1] + left
        center, total = _chunk(points, place), _chunk(pulls, place)
        for word in range(min(len(sums), members.shape[1] - start)):
            cell = np.uintp(point), np.uintp(start + word)
            chosen, sign, top = members[cell], 1.0, word * WORD * _CHUNK
            if summed >> word & 1 and counts[cell] > WORD // 2 + 2:
                total = _add_gaps(total, float(WORD), _chunk(tile, top), center)
                total = _add_gaps(total, 1.0, _chunk(sums, word * _CHUNK), _no_chunk())
                chosen, sign = ~chosen, -1.0
            while chosen:
                row = _chunk(tile, top + simd.lowest_bit(chosen) * _CHUNK)
                total, chosen = _add_gaps(total, sign, row, center), chosen & (chosen - 1)
        store_pair(pulls, place, total[0], total[1])
        store_pair(pulls, place + 2 * _LANES, total[2], total[3])


@inline_kernel
def _chunk(values: Floats, index: int) -> tuple[Floats, ...]:
    """The four vectors from a flat index on."""
    low, high = simd.load(values, index), simd.load(values, index + _LANES)
    return low, high, simd.load(values, index + 2 * _LANES), simd.load(values, index + 3 * _LANES)


@inline_kernel
def _no_chunk() -> tuple[Floats, ...]:
    """Four vectors of zeros."""
    zero = simd.splat(0.0)
    return zero, zero, zero, zero


@inline_kernel
def _add_gaps(
    total: tuple[Floats, ...], times: float, ends: tuple[Floats, ...], starts: tuple[Floats, ...]
) -> tuple[Floats, ...]:
    """`total + times × (ends − starts)`, for chunks."""
    factor = simd.splat(times)
    return (
        simd.multiply_add(factor, ends[0] - starts[0], total[0]),
        simd.multiply_add(factor, ends[1] - starts[1], total[1]),
        simd.multiply_add(factor, ends[2] - starts[2], total[2]),
        simd.multiply_add(factor, ends[3] - starts[3], total[3]),
    )
