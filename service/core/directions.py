"""Rows as directions, for the cosine and correlation metrics."""

import numpy as np
from numpy.typing import DTypeLike

from service.core.arrays import Bools, Floats
from service.core.errors import UnusableDataError
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel

_BLOCK_VALUES = 2**16
_LANES = simd.FLOAT64_LANES


def unit_rows(
    x: Floats, dtype: DTypeLike | None = None, centered: bool = False, length: float = 1.0
) -> Floats:
    """A copy of `x` with rows of one `length`, worked out in float64 and each on its own.

    `centered` first takes each row's mean from it. Refuses rows that have no direction.
    """
    n, d = x.shape
    rows, is_flat = np.empty((n, d), dtype or x.dtype), np.empty(n, np.bool_)

    def normalize(start: int, stop: int) -> None:
        block, values = np.ascontiguousarray(x[start:stop]), np.zeros(d + -d % _LANES)
        _normalize(block, centered, length, values, rows[start:stop], is_flat[start:stop])

    parallel.map_blocks(normalize, n, _BLOCK_VALUES // d + 1)
    if is_flat.any():
        code, need = (
            ("constant_rows", "The correlation metric needs two different values")
            if centered
            else ("zero_rows", "The cosine metric needs a value other than zero")
        )
        message = f"{need} in each row. Remove the rows without, or choose another metric."
        raise UnusableDataError(code, message, np.flatnonzero(is_flat).tolist())
    return rows


@lean_kernel
def _normalize(
    x: Floats, centered: bool, length: float, values: Floats, rows: Floats, is_flat: Bools
) -> None:
    """Divide by the largest value first: squares stay in range, and multiples of a row agree.

    `values` is space for one row, padded with zeros to whole vectors.
    """
    d = x.shape[1]
    for row in range(len(x)):
        first = np.float64(x[row, 0]) if centered else 0.0  # Leaves zeros in a constant row.
        for column in range(d):
            values[column] = x[row, column] - first
        if centered:
            mean = 0.0
            for column in range(d):
                mean += values[column]
            for column in range(d):
                values[column] -= mean / d
        largest = squares = simd.splat(0.0)
        for at in range(0, d, _LANES):
            largest = simd.maximum(simd.absolute(simd.load(values, at)), largest)
        peak = simd.lane_max(largest)
        is_flat[row] = peak == 0
        for at in range(0, d, _LANES):
            ratios = simd.load(values, at) / simd.splat(peak if peak else 1.0)
            squares = simd.multiply_add(ratios, ratios, squares)
            simd.store(values, at, ratios)
        factor = length / np.sqrt(simd.lane_sum(squares))
        for column in range(d):
            rows[row, column] = values[column] * factor
