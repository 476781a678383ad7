"""Powers of vectors, for the Minkowski metric: LLVM would call `pow` once for every lane."""

import math
from typing import Any

from service.core.runtime.compiler import inline_kernel
from service.core.runtime.simd import maximum, multiply_add, nearest_exponent, splat, two_to

# Taylor series, highest term first: of log2((1 + t) / (1 − t)) / t in t², and of 2^t.
_LOG_SERIES = tuple(2 / math.log(2) / odd for odd in range(19, 0, -2))
_EXP_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(12, -1, -1))
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves no fraction.
_LEAST_EXPONENT = -900.0


@inline_kernel
def power(base: Any, exponent: float) -> Any:
    """`base ** exponent` to about 15 digits, for base ≥ 0. It never goes below 2⁻⁹⁰⁰."""
    one, whole = splat(1.0), nearest_exponent(base)
    mantissa = base * two_to(splat(0.0) - whole)
    ratio = (mantissa - one) / (mantissa + one)
    logarithm = multiply_add(ratio, _polynomial(_LOG_SERIES, ratio * ratio), whole)

    scaled = maximum(logarithm * splat(exponent), splat(_LEAST_EXPONENT))
    whole = (scaled + splat(_ROUNDER)) - splat(_ROUNDER)
    return _polynomial(_EXP_SERIES, scaled - whole) * two_to(whole)


@inline_kernel
def _polynomial(series: tuple[float, ...], at: Any) -> Any:
    """Horner's rule."""
    value = splat(series[0])
    for term in range(1, len(series)):
        value = multiply_add(value, at, splat(series[term]))
    return value
