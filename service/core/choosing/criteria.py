"""Criteria that follow from the costs, and the rules that pick k from a criterion's curve.

A curve has NaN where its criterion is undefined, and an infinity where a fit is exact.
"""

import math

import numpy as np

from service.core.arrays import Floats, Ints

KNEE_REACH = 3
"""How many later steps a knee is measured against."""


def knees(levels: Floats) -> Floats:
    """For each k, the fall in log cost that reached it over the mean fall of the next few steps."""
    with np.errstate(invalid="ignore"):
        falls = np.append(np.nan, -np.diff(levels))
    flat = 1e-3 * falls[np.isfinite(falls)].sum() / len(falls) + 1e-12
    found = np.where(np.isposinf(falls), np.inf, np.nan)
    steps = falls.tolist()
    for at in range(1, len(steps) - 1):
        if math.isfinite(steps[at]):
            later = steps[at + 1 : at + 1 + KNEE_REACH]
            found[at] = steps[at] / max(sum(later) / len(later), flat)
    return found


def kmeans_bic(cost: float, sizes: Ints, width: int) -> float:
    """The BIC of a partition into round normals of one variance (Pelleg and Moore, ICML 2000)."""
    rows, sizes = sizes.sum(), sizes[sizes > 0]
    if not (cost > 0 and width):
        return -np.inf
    fit = rows * width * (np.log(2 * np.pi / (rows * width)) + np.log(cost) + 1)
    return float(fit - 2 * sizes @ np.log(sizes / rows) + len(sizes) * (width + 1) * np.log(rows))


def highest(curve: Floats) -> int | None:
    """The first place where a curve peaks; None if it is defined nowhere."""
    return None if np.isnan(curve).all() else int(np.nanargmax(curve))


def first_near_peak(gaps: Floats, errors: Floats) -> int | None:
    """The first place whose gap is within one standard error of the highest."""
    peak = highest(gaps)
    return None if peak is None else int(np.argmax(gaps >= gaps[peak] - errors[peak]))
