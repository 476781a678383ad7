"""From a sheet of cells to a table: names, types, the matrix and the summary."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from service.contract.dataset import Column, DecimalMark, TableSummary
from service.tables import cells
from service.tables.blocks import Array, SteadyWriter, map_ahead, row_blocks
from service.tables.limits import UploadLimits, empty_table
from service.tables.parsing.headers import tidy_header, unique_names
from service.tables.parsing.inference import Reading, infer_readings, refuse_ambiguous
from service.tables.parsing.profiles import (
    add_faults,
    date_notices,
    numbered_dates,
    outside_column,
    stored_column,
    style_notices,
)
from service.tables.parsing.sheet import Sheet, batch_rows
from service.tables.parsing.summary import column_notices, describe_numbers
from service.tables.spelling import Markers, NumberStyle, names_a_date, names_an_identifier
from service.tables.suspicions import totals_notices
from service.tables.table import MATRIX_FILE, Table, map_matrix


def build_table(
    sheet: Sheet,
    limits: UploadLimits,
    markers: Markers = Markers(),  # noqa: B008 (frozen)
    decimal: DecimalMark | None = None,
    folder: Path | None = None,
) -> Table:
    """Type and convert a sheet. Given the `folder` that has its cells, complete the dataset."""
    header, source, unused = _drop_padding(sheet)
    names = unique_names(header)
    readings = infer_readings(replace(sheet, cells=source), markers, decimal)
    if folder is not None:  # `records` have no override; there, such a cell is just unreadable
        refuse_ambiguous(readings, names)
    limits.check_columns(sum(map(_width, readings)))

    outside: dict[int, Column] = {}
    for index, reading in enumerate(readings):
        labelled = names_an_identifier(header[index]) or (
            index == 0 and not header[0] and sheet.header is not None
        )
        column = None
        if labelled or reading.empty or reading.type in ("text", "datetime"):
            column = outside_column(names[index], source.column(index), reading, labelled, markers)
        elif reading.type == "number" and names_a_date(header[index]):
            column = numbered_dates(names[index], source.column(index), reading, markers)
        if column is not None:
            outside[index] = column
    stored = [index for index in range(len(names)) if index not in outside]
    matrix = _convert(source, {index: readings[index] for index in stored}, markers, folder)

    columns = outside | dict(_stored_columns(matrix, stored, names, readings))
    summary = TableSummary(rows=source.num_rows, columns=[columns[i] for i in range(len(names))])
    table = Table(summary, matrix, lambda: sheet.cells, sheet.header is not None, markers, unused)
    add_faults(table, readings)
    warnings = [
        *sheet.warnings,
        *style_notices(names, readings, decimal),
        *date_notices(outside.values()),
        *column_notices(summary.columns, matrix),
        *totals_notices(table),
    ]
    # A new summary, since the arrays of the first were made before the faults were known.
    table.summary = TableSummary(rows=summary.rows, columns=summary.columns, warnings=warnings)
    if folder is not None:
        with (folder / MATRIX_FILE).open("ab") as file:
            table.write_footer(file)
    return table


def _drop_padding(sheet: Sheet) -> tuple[list[str], Any, list[int]]:
    """The header and cells without columns that have neither name nor content, and those."""
    source = sheet.cells
    header = tidy_header(sheet.header or [""] * source.num_columns)
    unused = [
        index
        for index, name in enumerate(header)
        if sheet.padded and not name and cells.is_blank(source.column(index))
    ]
    if not unused:
        return header, source, unused
    kept = sorted(set(range(len(header))) - set(unused))
    if not kept:
        raise empty_table()
    return [header[index] for index in kept], source.select(kept), unused


def _width(reading: Reading) -> int:
    return (reading.size or 1) if reading.type == "vector" else 1


def _stored_columns(
    matrix: Array, stored: list[int], names: list[str], readings: list[Reading]
) -> Iterator[tuple[int, Column]]:
    described, infinite = describe_numbers(matrix) if stored else ([], [])
    start = 0
    for index in stored:
        span = slice(start, start + _width(readings[index]))
        readings[index].odd_cells = sum(infinite[span])
        yield index, stored_column(names[index], readings[index], described[span], matrix, span)
        start = span.stop


def _convert(
    source: Any, readings: dict[int, Reading], markers: Markers, folder: Path | None
) -> Array:
    """The matrix of these columns, in memory or written to the folder and mapped."""
    numbers = [reading for reading in readings.values() if reading.type != "boolean"]
    single = numbers and all(reading.precision == "float32" for reading in numbers)
    dtype = np.dtype(np.float32 if single else np.float64)
    converter = _Converter(source.schema.types, readings, markers, dtype)
    most = 2 * batch_rows(converter.width)
    batches = [
        batch[rows] for batch in source.to_batches() for rows in row_blocks(len(batch), 1, most)
    ]
    blocks = map_ahead(converter.convert, batches)
    if folder is None:
        return np.concatenate(list(blocks))
    with SteadyWriter(folder / MATRIX_FILE) as file:
        for block in blocks:
            file.write(block.reshape(-1).data)
    return map_matrix(folder / MATRIX_FILE, (source.num_rows, converter.width), dtype)


class _Converter:
    """Turns batches of cells into rows of the matrix.

    Number columns that are read alike go through Arrow together, so that a wide table costs
    little more than a long one.
    """

    def __init__(
        self, types: list[Any], readings: dict[int, Reading], markers: Markers, dtype: np.dtype[Any]
    ) -> None:
        self._markers, self._dtype = markers, dtype
        self._alike: dict[tuple[int, NumberStyle], tuple[list[int], list[int]]] = {}
        self._others: list[tuple[int, slice, Any]] = []
        self.width = 0
        for index, reading in readings.items():
            slots = slice(self.width, self.width + _width(reading))
            if reading.type == "number":
                group = self._alike.setdefault((types[index].id, reading.style), ([], []))
                group[0].append(index)
                group[1].append(slots.start)
            elif reading.type == "vector":
                self._others.append(
                    (index, slots, partial(cells.read_vectors, size=_width(reading)))
                )
            else:
                self._others.append((index, slots, cells.read_booleans))
            self.width = slots.stop

    def convert(self, batch: Any) -> Array:
        rows, columns = len(batch), batch.columns
        block = np.empty((rows, self.width), self._dtype)
        for (_, style), (indices, slots) in self._alike.items():
            flat = pa.concat_arrays([columns[index] for index in indices])
            values = cells.read_numbers(flat, style, self._markers).reshape(-1, rows)
            adjacent = slots[-1] - slots[0] == len(slots) - 1
            block[:, slice(slots[0], slots[-1] + 1) if adjacent else slots] = values.T
        for index, span, read in self._others:
            block[:, span] = read(columns[index], markers=self._markers).reshape(rows, -1)
        return block
