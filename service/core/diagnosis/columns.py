"""Columns that swamp the others, or add nothing to them."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import moments
from service.core.covariance.rank import correlations, independent_columns
from service.core.diagnosis.sizes import compared_columns

_DOMINANT_SHARE = 0.9  # dominant columns hold this share of the variance between them,
_DOMINANT_RATIO = 9.0  # and each has this many times the mean variance of the rest
_NEAR_COPY = 0.99  # the correlation from which a column merely repeats another


@dataclass(frozen=True, slots=True, eq=False)
class ColumnRoles:
    """Column numbers."""

    dominant: Ints  # largest variance first
    constant: Ints
    redundant: Ints | None  # None where rows are too few, or columns too many, to tell


def column_roles(x: Floats, distinct_rows: int) -> ColumnRoles:
    """Judge the columns over all rows."""
    compared = compared_columns(distinct_rows, x.shape[1]) > 0
    scatter = moments(x, diagonal=not compared).scatters[0]
    squares = scatter.diagonal() if compared else scatter
    return ColumnRoles(
        _dominant(squares), np.flatnonzero(squares == 0), _redundant(scatter) if compared else None
    )


def _dominant(squares: Floats) -> Ints:
    order = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
    ranked = squares[order]
    count = int(np.searchsorted(np.cumsum(ranked), _DOMINANT_SHARE * ranked.sum())) + 1
    stand_out = count < len(order) and ranked[count - 1] >= _DOMINANT_RATIO * ranked[count:].mean()
    return order[: count if stand_out else 0]


def _redundant(scatter: Floats) -> Ints:
    """Columns that follow from the others exactly, or nearly copy an earlier one."""
    deviations, _, correlation = correlations(scatter)
    copies = np.tril(np.abs(correlation) >= _NEAR_COPY, -1).any(axis=1)
    originals = np.flatnonzero((deviations > 0) & ~copies)
    if len(originals):
        originals = originals[independent_columns(scatter[np.ix_(originals, originals)])]
    return np.setdiff1d(np.flatnonzero(deviations), originals)
