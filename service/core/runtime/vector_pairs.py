"""Two adjacent float64 vectors, which kernels work on together to hide their latency."""

from service.core.arrays import Floats
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel

_LANES = simd.FLOAT64_LANES


@inline_kernel
def store_pair(array: Floats, index: int, low: Floats, high: Floats) -> None:
    """Write two vectors to an array, starting at a flat index."""
    simd.store(array, index, low)
    simd.store(array, index + _LANES, high)


@inline_kernel
def add_pair(array: Floats, index: int, low: Floats, high: Floats) -> None:
    """Add two vectors to an array, starting at a flat index."""
    simd.store(array, index, simd.load(array, index) + low)
    simd.store(array, index + _LANES, simd.load(array, index + _LANES) + high)


@inline_kernel
def add_scaled(
    factors: Floats, index: int, low: Floats, high: Floats, sum_low: Floats, sum_high: Floats
) -> tuple[Floats, Floats]:
    """Add a pair of vectors, times the factor at a flat index, to a pair of sums."""
    factor = simd.load_splat(factors, index)
    return simd.multiply_add(factor, low, sum_low), simd.multiply_add(factor, high, sum_high)
