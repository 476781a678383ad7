"""The vector kernel: some rows against many, under any metric.

The many are held in panels of `PANEL` rows, stored column by column, so that one wide vector
holds the same column of all of them. Distances come from direct differences, summed in column
order. So they suffer no cancellation, and a pair gives the same bits wherever it is computed.
"""

from typing import Any

import numpy as np

from service.core.arrays import Floats
from service.core.distance.powers import power
from service.core.distance.space import (
    CHEBYSHEV,
    EUCLIDEAN,
    GIVEN,
    GOWER,
    HAMMING,
    MANHATTAN,
    MINKOWSKI,
    SQUARED,
    TANIMOTO,
    Space,
)
from service.core.runtime import simd
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import inline_kernel, lean_kernel
from service.core.runtime.simd import load_wide, splat_wide

PANEL = simd.WIDE_LANES
_LANES = simd.FLOAT64_LANES
_CACHED_COLUMNS = 80  # This many columns of a panel stay in the first-level cache.
_COUNTER_BASE = 2.0**52  # See `simd.add_common_bits`.


def padded(count: int) -> int:
    """`count`, rounded up to whole panels."""
    return -(-count // PANEL) * PANEL


def to_panels(rows: Floats) -> Floats:
    """Lay out `rows` as (panels, width, PANEL). The last row is repeated to fill its panel."""
    panels = aligned_empty(padded(len(rows)) // PANEL, rows.shape[1], PANEL)
    _transpose(rows, panels)
    return panels


@lean_kernel
def _transpose(rows: Floats, panels: Floats) -> None:
    """Fill every slot of `panels` from `rows`, as many columns at a time as stay in the cache."""
    for index in range(len(panels)):
        for first in range(0, rows.shape[1], _CACHED_COLUMNS):
            for lane in range(PANEL):
                values = rows[min(index * PANEL + lane, len(rows) - 1), first:]
                for column in range(min(len(values), _CACHED_COLUMNS)):
                    panels[index, np.uint64(first + column), lane] = values[column]


@inline_kernel
def set_slot(panels: Floats, slot: int, rows: Floats, row: int) -> None:
    """Put `rows[row]` at position `slot` of the panels."""
    for column in range(rows.shape[1]):
        panels[slot // PANEL, column, slot % PANEL] = rows[row, column]


@lean_kernel
def fill_tile(
    space: Space, first: int, last: int, panels: Floats, start: int, stop: int, out: Floats
) -> None:
    """Set `out[i - first, j - start]` to the distance from row i of `space` to slot j.

    i runs from `first` to `last` and j from `start` to `stop`. Whole panels are computed:
    `start` must be a multiple of `PANEL`, and `out` at least `padded(stop - start)` wide.
    """
    code, rows, constants = space
    width = rows.shape[1]
    step = PANEL * max(1, _CACHED_COLUMNS // width)
    for chunk in range(start, stop, step):
        for row in range(first, last):
            for slot in range(chunk, min(chunk + step, stop), PANEL):
                source = slot * width
                target = (row - first) * out.shape[1] + slot - start
                if code == SQUARED:
                    simd.store(out, target, squared_panel(rows, row, panels, source))
                elif code == EUCLIDEAN:
                    simd.store(out, target, simd.sqrt(squared_panel(rows, row, panels, source)))
                elif code == MANHATTAN:
                    simd.store(out, target, _manhattan(rows, row, panels, source))
                elif code == CHEBYSHEV:
                    simd.store(out, target, _chebyshev(rows, row, panels, source))
                elif code == GOWER:
                    simd.store(out, target, _gower(rows, row, panels, source))
                elif code == MINKOWSKI:
                    _minkowski(rows, row, panels, source, constants[0], out, target)
                elif code == GIVEN:
                    _look_up(constants, int(rows[row, 0]), panels, source, out, target)
                else:
                    simd.store(out, target, _bitwise(code, rows, row, panels, source, constants[0]))


@inline_kernel
def squared_panel(rows: Floats, row: int, panels: Floats, source: int) -> Any:
    """Squared Euclidean distances from a row to the panel at flat index `source`, as a vector.

    The panel that starts at slot s has the flat index s × width.
    """
    total = splat_wide(0.0)
    for column in range(rows.shape[1]):
        gap = splat_wide(rows[row, column]) - load_wide(panels, source + column * PANEL)
        total = simd.multiply_add(gap, gap, total)
    return total


@inline_kernel
def _gap(rows: Floats, row: int, panels: Floats, source: int, column: int) -> Any:
    """Absolute differences in one column."""
    return simd.absolute(splat_wide(rows[row, column]) - load_wide(panels, source + column * PANEL))


@inline_kernel
def _manhattan(rows: Floats, row: int, panels: Floats, source: int) -> Any:
    """Sums of absolute differences."""
    total = splat_wide(0.0)
    for column in range(rows.shape[1]):
        total = total + _gap(rows, row, panels, source, column)
    return total


@inline_kernel
def _chebyshev(rows: Floats, row: int, panels: Floats, source: int) -> Any:
    """Largest absolute differences."""
    largest = splat_wide(0.0)
    for column in range(rows.shape[1]):
        largest = simd.maximum(largest, _gap(rows, row, panels, source, column))
    return largest


@inline_kernel
def _gower(rows: Floats, row: int, panels: Floats, source: int) -> Any:
    """Mean differences over the columns that both rows have, or 1 where there is none.

    Capping each difference at 1 turns unequal category codes into a plain mismatch.
    """
    zero, one = splat_wide(0.0), splat_wide(1.0)
    total, count = zero, zero
    for column in range(rows.shape[1]):
        gap = _gap(rows, row, panels, source, column)
        known = gap == gap
        total = total + simd.select(known, simd.minimum(gap, one), zero)
        count = count + simd.select(known, one, zero)
    return simd.select(count > zero, total / count, one)


@lean_kernel
def _minkowski(
    rows: Floats, row: int, panels: Floats, source: int, p: float, out: Floats, target: int
) -> None:
    """Store a panel's distances. Differences are over their largest, so no power overflows."""
    simd.store(out, target, _chebyshev(rows, row, panels, source))
    whole = int(p) if p < 16 and p == np.floor(p) else 0
    for lane in range(0, PANEL, _LANES):
        largest, total = simd.load(out, target + lane), simd.splat(0.0)
        shrink = simd.splat(1.0) / simd.maximum(largest, simd.splat(1e-300))
        for column in range(rows.shape[1]):
            others = simd.load(panels, source + column * PANEL + lane)
            gaps = simd.absolute(simd.splat(rows[row, column]) - others) * shrink
            total = total + (_whole_power(gaps, whole) if whole else power(gaps, p))
        simd.store(out, target + lane, largest * power(total, 1 / p))


@inline_kernel
def _whole_power(base: Any, exponent: int) -> Any:
    """`base ** exponent` for an exponent from 1 to 15, by squaring: far quicker than `power`."""
    product = base if exponent & 1 else simd.splat(1.0)
    for bit in range(1, 4):
        base = base * base
        if exponent >> bit & 1:
            product = product * base
    return product


@inline_kernel
def _look_up(
    condensed: Floats, one: int, panels: Floats, source: int, out: Floats, target: int
) -> None:
    """Store the cells of a condensed matrix between row number `one` and those of a panel."""
    size = int(np.sqrt(2.0 * len(condensed))) + 1
    for lane in range(PANEL):
        other = int(panels.flat[source + lane])
        out.flat[target + lane] = (
            condensed[condensed_place(one, other, size)] if one != other else 0.0
        )


@inline_kernel
def condensed_start(row: int, size: int) -> int:
    """Add a later row's number to this for the pair's place in a condensed matrix."""
    return (row * (2 * size - row - 3) >> 1) - 1


@inline_kernel
def condensed_place(a: int, b: int, size: int) -> Any:
    """Where a condensed matrix of `size` rows keeps the distance of two different ones."""
    return np.uint64(condensed_start(min(a, b), size) + max(a, b))


@inline_kernel
def _bitwise(code: int, rows: Floats, row: int, panels: Floats, source: int, bits: float) -> Any:
    """Distances between fingerprints, each one division of whole numbers and so exactly rounded."""
    words = rows.shape[1] - 2
    counter = splat_wide(_COUNTER_BASE)
    for word in range(words):
        others = load_wide(panels, source + word * PANEL)
        counter = simd.add_common_bits(counter, splat_wide(rows[row, word]), others)
    common = counter - splat_wide(_COUNTER_BASE)
    union = splat_wide(rows[row, words]) + load_wide(panels, source + words * PANEL) - common
    if code == TANIMOTO:
        return (union - common) / simd.maximum(union, splat_wide(1.0))
    if code == HAMMING:
        return (union - common) / splat_wide(bits)
    itself = splat_wide(rows[row, words + 1]) == load_wide(panels, source + (words + 1) * PANEL)
    return simd.select(itself, splat_wide(0.0), (splat_wide(bits) - common) / splat_wide(bits))
