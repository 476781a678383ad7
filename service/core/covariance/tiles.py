"""Weighted sums of deviations and of their products, over a cache-sized tile of rows.

A tile holds rows as float64, padded with zero columns to a whole number of panels. A panel is
two vector registers wide. Deviations are taken before any product, so nothing cancels however
far the rows lie from the origin.
"""

from service.core.arrays import Floats, Ints
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel, lean_kernel
from service.core.runtime.vector_pairs import add_pair, add_scaled, store_pair

LANES = simd.FLOAT64_LANES
PANEL = 2 * LANES
TILE_ROWS = 128
"""Panels get room for one more, which keeps them out of each other's cache sets."""

_BAND = 256  # The panels of this many columns stay in the second-level cache.
_LINE_BYTES = 64


def padded_width(columns: int) -> int:
    """The width of a tile for that many columns."""
    return -(-columns // PANEL) * PANEL


@lean_kernel
def add_squares(
    tile: Floats,  # (rows, width)
    members: Ints,
    weights: Floats,
    count: int,
    centers: Floats,  # (k, width)
    group: int,
    totals: Floats,  # (k, width)
    squares: Floats,  # (k, 1, width)
) -> None:
    """Add w (x − c) to a group's `totals` and w (x − c)² to its `squares`.

    x runs over the tile's rows named in `members[:count]`, and w over `weights[:count]`.
    """
    width = tile.shape[1]
    for column in range(0, width, PANEL):
        place = group * width + column
        center0, center1 = simd.load(centers, place), simd.load(centers, place + LANES)
        total0 = total1 = square0 = square1 = simd.splat(0.0)
        for member in range(count):
            source = members[member] * width + column
            weight = simd.splat(weights[member])
            gap0 = simd.load(tile, source) - center0
            gap1 = simd.load(tile, source + LANES) - center1
            pull0, pull1 = weight * gap0, weight * gap1
            total0, total1 = total0 + pull0, total1 + pull1
            square0 = simd.multiply_add(pull0, gap0, square0)
            square1 = simd.multiply_add(pull1, gap1, square1)
        add_pair(totals, place, total0, total1)
        add_pair(squares, place, square0, square1)


@lean_kernel
def pack_deviations(
    tile: Floats,  # (rows, width)
    members: Ints,
    roots: Floats,
    count: int,
    centers: Floats,  # (k, width)
    group: int,
    totals: Floats,  # (k, width)
    panels: Floats,  # (width / PANEL, rows, PANEL)
) -> None:
    """Add w (x − c) to a group's `totals`, and write √w (x − c) to `panels` for `add_products`.

    x runs over the tile's rows named in `members[:count]`, and √w over `roots[:count]`.
    """
    width = tile.shape[1]
    for column in range(0, width, PANEL):
        place = group * width + column
        center0, center1 = simd.load(centers, place), simd.load(centers, place + LANES)
        total0 = total1 = simd.splat(0.0)
        for member in range(count):
            source = members[member] * width + column
            target = column * panels.shape[1] + member * PANEL
            root = simd.splat(roots[member])
            gap0 = root * (simd.load(tile, source) - center0)
            gap1 = root * (simd.load(tile, source + LANES) - center1)
            store_pair(panels, target, gap0, gap1)
            total0 = simd.multiply_add(root, gap0, total0)
            total1 = simd.multiply_add(root, gap1, total1)
        add_pair(totals, place, total0, total1)


@lean_kernel
def add_products(
    panels: Floats, count: int, columns: int, scatters: Floats, slot: int, upcoming: Floats
) -> None:
    """Add v vᵀ, for each of the first `count` packed rows v, to `scatters[slot]`.

    Only the lower triangle of that (width, width) matrix is complete. Meanwhile the `upcoming`
    rows are brought into the cache, a few lines at a time.
    """
    line = _LINE_BYTES // upcoming.itemsize
    fetched, share = 0, 8 * PANEL * upcoming.size // (columns * columns + 1) + 1
    for band in range(0, columns, _BAND):
        for row in range(band, columns, 4):
            for column in range(band, min(row + 1, band + _BAND), PANEL):
                for index in range(fetched, min(fetched + share, upcoming.size), line):
                    simd.prefetch(upcoming, index)
                fetched += share
                _add_block(panels, count, row, column, scatters, slot)


@inline_kernel
def _add_block(
    panels: Floats, count: int, row: int, column: int, scatters: Floats, slot: int
) -> None:
    """`add_products` for four rows by one panel of the matrix, which are held in registers."""
    width, capacity = scatters.shape[2], panels.shape[1]
    own, others = (row - row % PANEL) * capacity + row % PANEL, column * capacity
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.splat(0.0)
    for at in range(0, count * PANEL, PANEL):
        low, high = simd.load(panels, others + at), simd.load(panels, others + at + LANES)
        a0, a1 = add_scaled(panels, own + at, low, high, a0, a1)
        b0, b1 = add_scaled(panels, own + at + 1, low, high, b0, b1)
        c0, c1 = add_scaled(panels, own + at + 2, low, high, c0, c1)
        d0, d1 = add_scaled(panels, own + at + 3, low, high, d0, d1)
    place = (slot * width + row) * width + column
    add_pair(scatters, place, a0, a1)
    add_pair(scatters, place + width, b0, b1)
    add_pair(scatters, place + 2 * width, c0, c1)
    add_pair(scatters, place + 3 * width, d0, d1)
