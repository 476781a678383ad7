"""Tables from rows sent in a request's body."""

from itertools import chain

import numpy as np

from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.limits import MAX_COLUMNS, UploadLimits, check_columns
from service.tables.parsing.summary import describe_matrix
from service.tables.table import Table

_MOST_INLINE_CELLS = 1 << 26  # records that share few keys would make a vast, empty table
_TOO_MANY_CELLS = (
    "With a column for each key, `records` make over {:,} cells. Give the rows the same keys, or "
    "upload them as a dataset."
)


def inline_table(rows: InlineRows, *, max_columns: int = MAX_COLUMNS) -> Table:
    """The request's `data` or `records` as a table in memory."""
    if (rows.data is None) == (rows.records is None):
        raise ProblemError("invalid_rows", "Give exactly one of `data` and `records`.")
    if rows.data is not None:
        return describe_matrix(_data_matrix(rows.data, max_columns))
    if not rows.records or not any(rows.records):
        raise ProblemError("invalid_rows", "`records` is empty. Send at least one row of values.")
    from service.tables.parsing.build import build_table
    from service.tables.parsing.readers.records import records_sheet

    limits = UploadLimits(_MOST_INLINE_CELLS, max_columns, _TOO_MANY_CELLS)
    return build_table(records_sheet(rows.records, limits), limits)


def matrix_table(x: Array) -> Table:
    """A two-dimensional array as a table of columns `x1`, `x2`, ..."""
    return describe_matrix(np.ascontiguousarray(x, stored_type(x.dtype)), boolean=x.dtype == bool)


def stored_type(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """float32 where that holds every value of the type exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _data_matrix(data: list[list[float | None]], max_columns: int) -> Array:
    if not data:
        raise ProblemError("invalid_rows", "`data` is empty. Send at least one row of numbers.")
    width = len(data[0])
    check_columns(width, max_columns)
    if width == 0 or set(map(len, data)) != {width}:
        row = next(index for index, row in enumerate(data) if len(row) != width or not row)
        found = f"has {len(data[row])} values but `data[0]` has {width}"
        raise ProblemError(
            "invalid_rows",
            f"`data[{row}]` {found if data[row] else 'is empty'}. Every row needs the same number "
            "of values; write null for a missing one.",
        )
    return np.fromiter(chain.from_iterable(data), np.float64, len(data) * width).reshape(-1, width)
