"""Which rows a plot frames, when a few far ones would squeeze all others into a corner."""

import numpy as np

from service.core.arrays import Bools, Floats
from service.reports.rows import Sample

_BULK = (0.1, 0.9)  # quantiles
_REACH = 4  # widths of the bulk, beyond which a row is far
_SQUEEZE = 5  # far rows are left out once they would shrink the rest so many times


def far_rows(points: Floats, sample: Sample) -> Bools:
    """The rows to leave out. A whole cluster goes only if two remain to be told apart."""
    known = np.isfinite(points).all(axis=1)
    far = np.zeros(len(points), bool)
    for values in points[known].T if known.any() else ():
        far[known] |= _far_values(values, sample.weights[known])
    if far.any():
        labels = sample.labels
        framed = np.unique(labels[known & ~far & (labels >= 0)])
        if len(framed) < 2:
            far &= (labels < 0) | np.isin(labels, framed)
    return far


def _far_values(values: Floats, weights: Floats) -> Bools:
    step = 1 + len(values) // 20_000
    low, high = np.quantile(values[::step], _BULK, method="inverted_cdf", weights=weights[::step])
    reach = _REACH * (high - low)
    far: Bools = (values < low - reach) | (values > high + reach)
    return far & bool(reach > 0 and _SQUEEZE * np.ptp(values[~far]) < np.ptp(values))
