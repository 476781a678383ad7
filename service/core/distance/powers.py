"""Powers of vectors, for the Minkowski metric: LLVM would call `pow` once for every lane."""

import math
from typing import Any

from service.core.runtime.compiler import inline_kernel
from service.core.runtime.exponential import exp2, polynomial
from service.core.runtime.simd import multiply_add, nearest_exponent, splat, two_to

# The Taylor series of log2((1 + t) / (1 − t)) / t, in t².
_LOG_SERIES = tuple(2 / math.log(2) / odd for odd in range(19, 0, -2))


@inline_kernel
def power(base: Any, exponent: float) -> Any:
    """`base ** exponent` to about 15 digits, for base ≥ 0. It never goes below 2⁻⁹⁰⁰."""
    one, whole = splat(1.0), nearest_exponent(base)
    mantissa = base * two_to(splat(0.0) - whole)
    ratio = (mantissa - one) / (mantissa + one)
    logarithm = multiply_add(ratio, polynomial(_LOG_SERIES, ratio * ratio), whole)
    return exp2(logarithm * splat(exponent))
