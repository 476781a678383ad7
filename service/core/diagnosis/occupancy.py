"""How the rows fill their bounding box: repeats, the outer shell and histogram cells."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel

BINS = 10
"""The histogram's cells along each column."""

_BLOCK_VALUES = 2**17


@dataclass(frozen=True, slots=True, eq=False)
class Occupancy:
    """Counted over all rows, and over the columns that vary."""

    low: Floats  # (d,): the corners of the bounding box
    high: Floats
    fingerprints: Ints  # (n,): equal for equal rows, and otherwise with a chance of 2**-64
    duplicates: int  # rows that repeat an earlier one
    shell_share: float
    uniform_shell_share: float
    occupied_cells: int
    occupied_share: float


def occupancy(x: Floats, epsilon: float) -> Occupancy:
    """The shell is what lies outside a centred box whose sides are shorter by `epsilon`."""
    n, block_rows = len(x), max(1, _BLOCK_VALUES // x.shape[1])
    boxes = parallel.map_blocks(lambda start, stop: _box(x[start:stop]), n, block_rows)
    low, high = np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1))
    rows, cells = np.empty(n, np.uint64), np.empty(n, np.uint64)

    def locate(start: int, stop: int) -> int:
        return _locate(x[start:stop], low, high, epsilon, rows[start:stop], cells[start:stop])

    in_shell = sum(parallel.map_blocks(locate, n, block_rows))
    distinct, occupied = parallel.map_items(_count_distinct, [rows, cells])
    d = int(np.count_nonzero(high > low))
    return Occupancy(
        low=low,
        high=high,
        fingerprints=rows,
        duplicates=n - distinct,
        shell_share=in_shell / n,
        uniform_shell_share=1 - (1 - epsilon) ** d,
        occupied_cells=occupied,
        occupied_share=occupied / BINS**d,
    )


def _count_distinct(values: Ints) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


@kernel
def _box(x: Floats) -> Floats:
    """The (2, d) least and greatest values."""
    box = np.empty((2, x.shape[1]))
    for column in range(x.shape[1]):
        box[0, column] = box[1, column] = x[0, column]
    for row in range(len(x)):
        for column in range(x.shape[1]):
            box[0, column] = min(box[0, column], x[row, column])
            box[1, column] = max(box[1, column], x[row, column])
    return box


@lean_kernel
def _locate(x: Floats, low: Floats, high: Floats, epsilon: float, rows: Ints, cells: Ints) -> int:
    """Write a hash of each row and of its cell, and return how many rows lie in the shell."""
    in_shell = 0
    for row in range(len(x)):
        row_hash = cell_hash = np.uint64(0)
        is_outer = False
        for column in range(x.shape[1]):
            if high[column] > low[column]:
                value = np.float64(x[row, column]) + 0.0  # makes −0 equal to 0 as bits
                along = (value - low[column]) / (high[column] - low[column])
                is_outer |= abs(along - 0.5) > (1 - epsilon) / 2
                row_hash = _mix(row_hash ^ np.float64(value).view(np.uint64))
                cell_hash = _mix(cell_hash + np.uint64(min(int(along * BINS), BINS - 1) + 1))
        rows[row], cells[row] = row_hash, cell_hash
        in_shell += is_outer
    return in_shell


@inline_kernel
def _mix(word: np.uint64) -> np.uint64:
    """Scramble a word, one to one, so that every bit bears on every other."""
    for _ in range(2):
        word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return word ^ (word >> np.uint64(29))
