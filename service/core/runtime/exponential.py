"""The exponential of a vector: LLVM would call `exp` once for every lane."""

import math
from typing import Any

from service.core.runtime.compiler import inline_kernel
from service.core.runtime.simd import maximum, multiply_add, splat, two_to

_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(12, -1, -1))  # Taylor's, of 2^t
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves no fraction.
_LEAST_EXPONENT = -900.0


@inline_kernel
def exp2(exponent: Any) -> Any:
    """`2 ** exponent` in float64 lanes, to about 15 digits. It never goes below 2⁻⁹⁰⁰."""
    exponent = maximum(exponent, splat(_LEAST_EXPONENT))
    whole = (exponent + splat(_ROUNDER)) - splat(_ROUNDER)
    return polynomial(_SERIES, exponent - whole) * two_to(whole)


@inline_kernel
def polynomial(series: tuple[float, ...], at: Any) -> Any:
    """For coefficients listed from the highest power down.

    The even and the odd powers each follow Horner's rule, which halves the wait on each product.
    """
    square, ahead, behind = at * at, splat(series[0]), splat(series[1])
    for term in range(2, len(series)):
        ahead, behind = behind, multiply_add(ahead, square, splat(series[term]))
    return multiply_add(ahead, at, behind)
