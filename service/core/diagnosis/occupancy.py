"""How the rows fill their bounding box: repeats, the outer shell and histogram cells."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel, lean_kernel
from service.core.spatial.duplicates import first_copies

BINS = 10
"""The histogram's cells along each column."""

_BLOCK_VALUES = 2**17


@dataclass(frozen=True, slots=True, eq=False)
class Occupancy:
    """Counted over all rows, and over the columns that vary."""

    low: Floats  # (d,): the corners of the bounding box
    high: Floats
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
    # Two cells share a code with a chance of about 2⁻⁶⁰.
    weights = np.random.default_rng(0).integers(0, 2**64, (x.shape[1],), np.uint64)
    cells = np.empty((n, 1), np.uint64)

    def locate(start: int, stop: int) -> int:
        return _locate(x[start:stop], low, high, epsilon, weights, cells[start:stop])

    in_shell = sum(parallel.map_blocks(locate, n, block_rows))
    occupied = _count_distinct(cells)
    d = int(np.count_nonzero(high > low))
    return Occupancy(
        low=low,
        high=high,
        duplicates=n - _count_distinct(x),
        shell_share=in_shell / n,
        uniform_shell_share=1 - (1 - epsilon) ** d,
        occupied_cells=occupied,
        occupied_share=occupied / BINS**d,
    )


def _count_distinct(rows: Floats) -> int:
    return int(np.count_nonzero(first_copies(rows) == np.arange(len(rows), dtype=np.int32)))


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
def _locate(
    x: Floats, low: Floats, high: Floats, epsilon: float, weights: Ints, cells: Ints
) -> int:
    """Write each row's cell, as a weighted sum of its bins, and count the rows in the shell."""
    in_shell = 0
    for row in range(len(x)):
        cell, is_outer = np.uint64(0), False
        for column in range(x.shape[1]):
            side = high[column] - low[column]
            along = (x[row, column] - low[column]) / side if side > 0 else 0.5
            is_outer |= abs(along - 0.5) > (1 - epsilon) / 2
            cell += weights[column] * np.uint64(np.int32(min(along * BINS, BINS - 1)))
        cells[row, 0] = cell
        in_shell += is_outer
    return in_shell
