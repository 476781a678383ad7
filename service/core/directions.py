"""Rows as directions, for the cosine metric."""

import numpy as np

from service.core.arrays import Floats
from service.core.errors import UnusableDataError
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel

_BLOCK_VALUES = 2**16


def unit_rows(x: Floats) -> Floats:
    """A copy of `x` with rows of length one, worked out in float64. Refuses rows of zeros."""
    rows, largest = np.empty_like(x, subok=False), np.empty(len(x))
    parallel.map_blocks(
        lambda start, stop: _normalize(x[start:stop], rows[start:stop], largest[start:stop]),
        len(x),
        _BLOCK_VALUES // x.shape[1] + 1,
    )
    if not largest.all():
        raise UnusableDataError(
            "zero_rows",
            "The cosine metric needs a value other than zero in every row. "
            "Remove the rows of zeros, or use the euclidean metric.",
            np.flatnonzero(largest == 0).tolist(),
        )
    return rows


@lean_kernel
def _normalize(x: Floats, rows: Floats, largest: Floats) -> None:
    """Divide by the largest value first: squares stay in range, and multiples of a row agree."""
    for row in range(len(x)):
        peak = total = 0.0
        for column in range(x.shape[1]):
            peak = max(peak, abs(x[row, column]))
        for column in range(x.shape[1]):
            total += (x[row, column] / peak) ** 2
        factor, largest[row] = 1 / np.sqrt(total), peak
        for column in range(x.shape[1]):
            rows[row, column] = x[row, column] / peak * factor
