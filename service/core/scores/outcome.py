"""A score is a number, or the reason why there is none."""

import math
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Undefined:
    """`reason` is a clause in lower case, for a warning."""

    reason: str


Score: TypeAlias = float | Undefined

ONE_CLUSTER = Undefined("there is only one cluster")
ALL_ALONE = Undefined("every row is alone in its cluster")


def finite(value: float) -> Score:
    """`value`, unless it has overflowed."""
    if math.isfinite(value):
        return float(value)
    return Undefined("it is too large for a floating-point number")
