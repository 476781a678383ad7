"""Signs that a table which reads well is not what its owner thinks."""

import math
import re
from collections.abc import Sequence

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import Column
from service.tables.blocks import Array
from service.tables.messages import name_columns, number_text
from service.tables.statistics import Statistics, sample_rows
from service.tables.table import Table

_FREQUENT = 3
_TOTAL = re.compile(r"(?i)\b(?:total[es]?|totaal|sum|summe|gesamt)\b")


def find_markers(ordered: Array, statistics: Statistics) -> Array:
    """Each column's likely stand-in for a missing value, or NaN.

    `ordered` is a sample of the rows with each column sorted. A marker is a column's frequent
    extreme, far from its other values. Once found, it counts in every column that it bounds.
    """
    low, high = statistics.low, statistics.high
    markers = np.full(len(low), np.nan)
    if len(ordered) < 4 * _FREQUENT:
        return markers
    found = set()
    for extreme in (low, high):
        candidates = (np.abs(extreme) >= 9).nonzero()[0]
        if not len(candidates):
            continue
        frequent = (ordered[:, candidates] == extreme[candidates]).sum(axis=0) >= _FREQUENT
        for column in candidates[frequent][:256]:
            if _stands_apart(float(extreme[column]), ordered[:, column]):
                found.add(extreme[column])
    for marker in found:
        markers[(low == marker) | (high == marker)] = marker
    return markers


def _stands_apart(value: float, ordered: Array) -> bool:
    rest = ordered[np.isfinite(ordered) & (ordered != value)]
    if np.count_nonzero(rest[1:] != rest[:-1]) < 3:
        return False
    low, high = float(rest[0]), float(rest[-1])
    gap = max(low - value, value - high)
    if value < 0 <= low:
        return gap > (high - low) / 10
    nines = number_text(abs(value)).startswith("99")
    return gap > (high - low) * (0.5 if nines else 3) and (nines or value.is_integer())


def marker_notices(columns: Sequence[Column]) -> list[Notice]:
    """One warning for each likely marker among these columns."""
    holders: dict[float, list[str]] = {}
    for column in columns:
        if column.marker is not None:
            holders.setdefault(column.marker, []).append(column.name)
    return [
        Notice(
            code="likely_missing_marker",
            message=f"{number_text(marker)} is frequent and far from the other values in "
            f"{name_columns(names)}, and was read as a number. If it stands for a missing value, "
            f"upload the file with missing_values={number_text(marker)}.",
        )
        for marker, names in list(holders.items())[:5]
    ]


def distance_notices(x: Array) -> list[Notice]:
    """Warn of a square, symmetric matrix with a zero diagonal."""
    if x.shape[0] != x.shape[1] or len(x) < 3 or np.any(np.abs(x.diagonal()) > 1e-7):
        return []
    sample = sample_rows(len(x), 1, 64)
    corner = x[np.ix_(sample, sample)]
    if not (np.allclose(corner, corner.T, rtol=1e-6, atol=0) and corner.any()):
        return []
    return [
        Notice(
            code="looks_like_distances",
            message="The table is square and symmetric with a zero diagonal, so it looks like a "
            "matrix of distances, but its rows are read as points. If it holds distances, upload "
            "it with kind=distances.",
        )
    ]


def ends_in_totals(table: Table) -> bool:
    """Whether the last row calls itself a total, and adds up a column to within rounding."""
    rows, first = table.summary.rows, table.summary.columns[0].name
    return any(_summed_columns(table, 1e-3)) and bool(
        _TOTAL.search(table.texts(first, slice(rows - 1, rows))[0])
    )


def totals_notices(table: Table) -> list[Notice]:
    """Warn of a last row that adds up the others."""
    rows, summed = table.summary.rows, _summed_columns(table, 1e-6)
    if not ((len(summed) > 1 and rows > 5 and all(summed)) or ends_in_totals(table)):
        return []
    message = (
        f"The last row, {table.describe_rows(None, np.array([rows - 1]))}, is the sum of the "
        "others, and is read as data like them. If it is a row of totals, remove it."
    )
    return [Notice(code="totals_row", message=message)]


def _summed_columns(table: Table, tolerance: float) -> list[bool]:
    """For the first columns of numbers, whether the last row holds the sum of the others."""
    rows = table.summary.rows
    if rows < 3:
        return []
    last, slots = table.matrix[-1].tolist(), table.slots[:50].tolist()
    return [
        abs(last[slot] - column.mean * (rows - column.missing) / 2) <= tolerance * abs(last[slot])
        for column, slot in zip(table.summary.columns, slots, strict=False)
        if column.type == "number" and column.mean and (column.distinct or rows) > 2
        if slot >= 0 and math.isfinite(last[slot])
    ]
