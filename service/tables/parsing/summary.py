"""The numeric part of a table's summary, and tables that are nothing but a matrix."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import Column, ColumnType, Precision, TableSummary
from service.tables.blocks import Array, row_blocks
from service.tables.messages import name_rows, quoted
from service.tables.spelling import Markers
from service.tables.statistics import column_statistics, count_distinct, sample_rows
from service.tables.suspicions import distance_notices, find_markers, marker_notices
from service.tables.table import Table

MOST_LEVELS = 65536
FIRST_GAPS = 5
_MOST_COUNTED_COLUMNS = 256


def describe_numbers(x: Array) -> tuple[list[dict[str, Any]], list[int]]:
    """For each column of `x`, the fields of its `Column`, and how many values are infinite."""
    statistics = column_statistics(x)
    ordered = x.take(sample_rows(*x.shape), axis=0)
    ordered.sort(axis=0)
    fields = {
        "missing": (len(x) - statistics.count - statistics.infinite).tolist(),
        "mean": statistics.mean.tolist(),
        "min": statistics.low.tolist(),
        "max": statistics.high.tolist(),
        "std": statistics.std.tolist(),
        "whole": statistics.whole.tolist(),
        "distinct": _distinct_counts(x, ordered),
        "marker": [None if m != m else m for m in find_markers(ordered, statistics).tolist()],
    }
    described = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    for column in (statistics.count < len(x)).nonzero()[0].tolist():
        if not statistics.count[column]:
            described[column] = {"missing": described[column]["missing"]}
        described[column]["first_missing"] = _first_gaps(x[:, column]) or None
    return described, statistics.infinite.tolist()


def _first_gaps(values: Array) -> list[int]:
    found: list[int] = []
    for block in row_blocks(len(values), 1, 1 << 14):
        found += (np.flatnonzero(np.isnan(values[block]))[:FIRST_GAPS] + block.start).tolist()
        if len(found) >= FIRST_GAPS:
            break
    return found[:FIRST_GAPS]


def _distinct_counts(x: Array, ordered: Array) -> list[int | None]:
    """Counted where the sample is the whole table, or repeats itself as codes do."""
    finite = np.isfinite(ordered)
    changes = ((ordered[1:] != ordered[:-1]) & finite[1:]).sum(axis=0)
    sampled: list[int | None] = (changes + finite[0]).tolist()
    if len(ordered) == len(x):
        return sampled
    if x.shape[1] > _MOST_COUNTED_COLUMNS:
        return [None] * x.shape[1]
    repeats = changes < 0.75 * len(ordered)
    return [
        count_distinct(x[:, column], MOST_LEVELS) if repeats[column] else None
        for column in range(x.shape[1])
    ]


def unreadable_message(name: str, cell: str, place: str, count: int) -> str:
    others = f", and {count - 1:,} more such cells" if count > 1 else ""
    return (
        f"Column {quoted(name)} holds {quoted(cell)} in {place}, which is not a finite "
        f"number{others}. Correct the cell, or upload the file with missing_values={cell[:60]}, or "
        "leave the column out of `columns`, or list it in `categories`."
    )


def column_notices(columns: Sequence[Column], x: Array) -> list[Notice]:
    """The warnings that follow from a table's columns and its matrix."""
    faults = [column.unreadable for column in columns if column.unreadable]
    return [
        *(Notice(code="unreadable_cell", message=fault) for fault in faults[:20]),
        *marker_notices(columns),
        *distance_notices(x),
    ]


def describe_matrix(
    x: Array,
    names: list[str] | None = None,
    *,
    boolean: bool = False,
    markers: Markers | None = None,
) -> Table:
    """A C-contiguous float32 or float64 matrix as a table, by default of `x1`, `x2`, ..."""
    named, names = names is not None, names or [f"x{n}" for n in range(1, x.shape[1] + 1)]
    described, infinite = describe_numbers(x)
    for index in compress(range(len(infinite)), infinite):
        row = int(np.isinf(x[:, index]).argmax())
        described[index]["unreadable"] = unreadable_message(
            names[index], str(x[row, index]), name_rows([row], 1), infinite[index]
        )
    kind: ColumnType = "boolean" if boolean else "number"
    precision: Precision = "float32" if x.dtype == np.float32 else "float64"
    columns = [
        Column(name, kind, precision=precision, **fields)
        for name, fields in zip(names, described, strict=True)
    ]
    summary = TableSummary(rows=len(x), columns=columns, warnings=column_notices(columns, x))
    return Table(summary, x, named=named, markers=markers or Markers())
