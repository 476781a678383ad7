"""Datasets of kind `distances`: any usual layout in, SciPy's condensed form out."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from service.contract.base import Notice
from service.contract.dataset import Column, TableSummary
from service.contract.problem import ProblemError
from service.tables.blocks import Array, SteadyWriter, row_blocks
from service.tables.messages import number_text, quoted
from service.tables.parsing.sheet import Source, batch_of
from service.tables.statistics import LARGEST
from service.tables.table import MATRIX_FILE, Table, map_matrix

_TOLERANCE = 1e-6  # of the larger of two mirror cells, or of the largest distance times 1e-4
_FLOAT32_TOLERANCE = 1e-4
_ZERO_DIAGONAL = 1e-6  # of the largest distance: the root of a rounding error is this large
_LAYOUTS = (
    "Send a square matrix or its lower triangle, with or without names, or SciPy's condensed "
    "form as .npy."
)


def store_distances(
    source: Source, array: Array, names: list[str] | None = None, warnings: Sequence[Notice] = ()
) -> Table:
    """Store a condensed vector, or a square matrix whose upper triangle may be NaN or 0."""
    if array.ndim == 1:
        count = (1 + math.isqrt(1 + 8 * len(array))) // 2
        if count * (count - 1) // 2 != len(array):
            raise invalid_distances(
                f"{len(array):,} values are not the n(n-1)/2 of a condensed matrix"
            )
        return _store(source, _checked_condensed(array, count), count, names, list(warnings))
    if array.shape[0] != array.shape[1]:
        raise invalid_distances(
            f"The matrix has {array.shape[0]:,} rows and {array.shape[1]:,} columns"
        )
    source.limits.check_columns(len(array))
    return _store(source, _condense(array, names), len(array), names, list(warnings))


def store_table(source: Source, table: Table) -> Table:
    """Store a table of a square matrix, and perhaps a column of names."""
    columns = table.summary.columns
    if fault := next((column.unreadable for column in columns if column.unreadable), None):
        raise ProblemError("unreadable_cell", fault)
    labels = table.summary.columns_at(np.flatnonzero(table.slots < 0))
    header = table.summary.arrays.names if table.named else None
    names = table.row_names(labels[0].name) if labels else header
    return store_distances(source, table.matrix, names)


def _condense(square: Array, names: list[str] | None) -> Iterator[Array]:
    """The upper triangle by rows, checked against its mirror image and the diagonal."""
    count = len(square)
    blocks = row_blocks(count, count, max(1 << 19, 16 * count))
    largest = max(float(np.fmax.reduce(square[rows], axis=None, initial=0)) for rows in blocks)
    diagonal = square.diagonal().astype(np.float64)
    single = square.dtype == np.float32
    if len(
        odd := np.flatnonzero(np.abs(diagonal) > largest * (1e-3 if single else _ZERO_DIAGONAL))
    ):
        found = f"is {number_text(diagonal[odd[0]])}, but a row's distance to itself is 0"
        raise bad_cell(odd[0], odd[0], names, found + " (convert similarities to distances)")
    lower_only = not any(np.nan_to_num(square[row, row + 1 :]).any() for row in range(count))
    tolerance = _FLOAT32_TOLERANCE if single else _TOLERANCE
    for rows in blocks:
        start = rows.start
        above = np.arange(start, count) > np.arange(start, rows.stop)[:, None]
        lower = np.ascontiguousarray(square[start:, rows]).T[above].astype(np.float64)
        upper = lower if lower_only else square[rows, start:][above].astype(np.float64)
        with np.errstate(invalid="ignore"):
            allowed = tolerance * np.maximum(np.maximum(upper, lower), largest * 1e-4)
            uneven = np.abs(upper - lower) > allowed
        values = np.where(np.isnan(upper), lower, upper)
        if (bad := uneven | _is_invalid(values, largest * tolerance)).any():
            index = int(bad.argmax())
            row, column = (int(axis[index]) + start for axis in np.nonzero(above))
            if uneven[index]:
                found = f"is {number_text(upper[index])}, but its mirror image is "
                found += f"{number_text(lower[index])}; distances are symmetric"
                raise bad_cell(row, column, names, found, "asymmetric_distances")
            place = (column, row) if lower_only else (row, column)
            raise bad_cell(*place, names, _what_is_wrong(values[index]))
        yield np.maximum(values, 0.0)


def _checked_condensed(array: Array, count: int) -> Iterator[Array]:
    for block in row_blocks(len(array), 1):
        values = array[block].astype(np.float64)
        if (bad := _is_invalid(values, 1e-12)).any():
            index = block.start + int(bad.argmax())
            ends = np.cumsum(np.arange(count - 1, 0, -1))
            row = int(np.searchsorted(ends, index, "right"))
            raise bad_cell(row, count - ends[row] + index, None, _what_is_wrong(array[index]))
        yield np.maximum(values, 0.0)


def _is_invalid(values: Array, rounding: float) -> Array:
    return ~((values >= -rounding) & (values <= LARGEST))


def _what_is_wrong(value: float) -> str:
    if value != value:
        return "is missing; every pair needs a distance"
    return f"is {number_text(value)}, but distances lie between 0 and {LARGEST:g}"


def _store(
    source: Source,
    blocks: Iterator[Array],
    count: int,
    names: list[str] | None,
    warnings: list[Notice],
) -> Table:
    if count < 2:
        raise invalid_distances("The matrix has fewer than two rows")
    path = source.folder / MATRIX_FILE
    with SteadyWriter(path) as file:
        file.writelines(block.data for block in blocks)
    condensed = map_matrix(path, (count * (count - 1) // 2,), np.dtype(np.float64))
    summary = TableSummary(kind="distances", rows=count, columns=[], warnings=warnings)
    table = Table(summary, condensed)
    if names is not None:
        stored = source.store([batch_of([pa.array(names, pa.string())])])
        summary.columns = [Column(name="name", type="text", identifier=True)]
        table = Table(summary, condensed, lambda: stored, named=True)
    with path.open("ab") as footer:
        table.write_footer(footer)
    return table


def invalid_distances(finding: str) -> ProblemError:
    return ProblemError("invalid_distances", f"{finding}. {_LAYOUTS}")


def bad_cell(
    row: int, column: int, names: list[str] | None, finding: str, code: str = "invalid_distances"
) -> ProblemError:
    pair = f"; {quoted(names[row])} to {quoted(names[column])}" if names else ""
    return ProblemError(
        code,
        f"The cell in row {row}, column {column} (counted from 0{pair}) {finding}. Correct it.",
    )
