"""Arrays that start on a cache line, since a vector across two lines is slow to load and store."""

import math

import numpy as np
from numpy.typing import DTypeLike

from service.core.arrays import Floats

_LINE_BYTES = 64


def aligned_empty(*shape: int, dtype: DTypeLike = np.float64) -> Floats:
    """Like `numpy.empty`. It shares no line with another array, which a thread might write."""
    space = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 2 * _LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % _LINE_BYTES)


def aligned_full(shape: tuple[int, ...], value: float, dtype: DTypeLike = np.float64) -> Floats:
    """Like `numpy.full`."""
    array = aligned_empty(*shape, dtype=dtype)
    array.fill(value)
    return array
