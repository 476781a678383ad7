"""Describing each column of a sheet for the summary."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from service.contract.base import Notice
from service.contract.dataset import Column, DecimalMark
from service.tables import cells
from service.tables.blocks import Array, row_blocks
from service.tables.cells import Cells
from service.tables.messages import name_columns, number_text, quoted
from service.tables.parsing.inference import Reading
from service.tables.parsing.summary import (
    FIRST_GAPS,
    MOST_LEVELS,
    describe_numbers,
    unreadable_message,
)
from service.tables.spelling import TEXT_GAPS, Markers, NumberStyle, looks_numeric, tidy
from service.tables.table import Table

# A spreadsheet's days (1908 to 2099), digits like 20240131, and Unix time in s or ms.
_DATE_NUMBERS = ((3_000, 73_050), (19_000_101, 20_991_231), (1e8, 4.1e9), (1e11, 4.1e12))


def outside_column(
    name: str, source: Cells, reading: Reading, labelled: bool, markers: Markers
) -> Column | None:
    """Describe a column that the matrix will not hold; None if it belongs there after all.

    `labelled` says that its header calls it an identifier.
    """
    if reading.empty:
        first = list(range(min(FIRST_GAPS, len(source))))
        return Column(name=name, type="number", missing=len(source), first_missing=first)
    if reading.type in ("boolean", "vector"):
        return None
    if reading.type == "number":
        fields, odd_cells = _number_fields(source, NumberStyle(), markers)
        if not (fields.get("whole", False) and reading.mark != ","):
            return None
        if not odd_cells:
            return Column(name=name, type="number", identifier=True, **fields)
        reading.type = "text"
    column = _text_column(name, source, reading, markers)
    unique = column.type == "text" and not column.missing and _is_unique(source, column.distinct)
    reading.partly_numbers &= not labelled
    misread = reading.partly_numbers or reading.uneven_row is not None
    column.identifier = column.type == "text" and (labelled or (unique and not misread))
    return column


def numbered_dates(name: str, source: Cells, reading: Reading, markers: Markers) -> Column | None:
    """Describe numbers under the header of a date as dates, if all of them could be."""
    fields, odd_cells = _number_fields(source, reading.style, markers)
    if odd_cells or reading.style.unit or "min" not in fields:
        return None
    if not any(low <= fields["min"] and fields["max"] <= high for low, high in _DATE_NUMBERS):
        return None
    return Column(name=name, type="datetime", decimal=reading.style.decimal, **fields)


def date_notices(columns: Iterable[Column]) -> list[Notice]:
    if not (names := [column.name for column in columns if column.holds_numbered_dates]):
        return []
    message = (
        f"The numbers in {name_columns(names)} look like dates, such as a spreadsheet's serial "
        "numbers, so jobs leave them out like other dates. Named in `columns`, they count as "
        "they are written."
    )
    return [Notice(code="numbers_read_as_dates", message=message)]


def _number_fields(
    source: Cells, style: NumberStyle, markers: Markers
) -> tuple[dict[str, Any], int]:
    """The fields of a `Column` of numbers outside the matrix, and how many cells are odd."""
    parts = [cells.read_numbers(chunk, style, markers) for chunk in source.iterchunks()]
    (fields,), (odd_cells,) = describe_numbers(np.concatenate(parts)[:, None])
    return fields | {"marker": None}, odd_cells


def _text_column(name: str, source: Cells, reading: Reading, markers: Markers) -> Column:
    spellings = _distinct_spellings(source)
    if spellings is None:
        distinct = None
        trimmed = (pc.ascii_trim_whitespace(cells.as_text(chunk)) for chunk in source.iterchunks())
        masks = (cells.gap_mask(chunk, TEXT_GAPS, markers) for chunk in trimmed)
        missing, first = _count(mask.to_numpy(zero_copy_only=False) for mask in masks)
    else:
        values = {tidy(cell) for cell in spellings}
        gaps = markers.text_gaps(values)
        distinct, missing, first = len(values - gaps), 0, None
        if gaps:
            encoded = map(cells.encode, source.iterchunks())
            missing, first = _count(
                np.array([tidy(cell) in gaps for cell in found])[codes] for codes, found in encoded
            )
    return Column(
        name=name,
        type=reading.type,
        missing=missing,
        first_missing=first,
        distinct=distinct,
        fingerprint=reading.fingerprint,
        size=reading.size if reading.fingerprint else None,
    )


def _distinct_spellings(source: Cells) -> set[str] | None:
    """None if there are too many to count."""
    seen: set[str] = set()
    size = 0
    for chunk in source.iterchunks():
        found = set(cells.python_texts(cells.as_text(chunk).unique())) - seen
        seen |= found
        size += sum(map(len, found))
        if len(seen) > MOST_LEVELS or size > 256 * MOST_LEVELS:
            return None
    return seen


def _is_unique(source: Cells, distinct: int | None) -> bool:
    if distinct is not None:
        return distinct == len(source)
    parts = []  # 8 bytes a row, however long the cells are
    for chunk in source.iterchunks():
        texts = cells.python_texts(cells.as_text(chunk))
        parts.append(np.fromiter(map(hash, texts), np.int64, len(texts)))
    hashes = np.concatenate(parts)
    hashes.sort()
    return not (hashes[1:] == hashes[:-1]).any()


def _count(masks: Iterable[Any]) -> tuple[int, list[int] | None]:
    """How many entries of consecutive masks are set, and the first few."""
    first: list[int] = []
    start = total = 0
    for mask in masks:
        found = np.flatnonzero(mask)
        first += (found[: FIRST_GAPS - len(first)] + start).tolist()
        start, total = start + len(mask), total + len(found)
    return total, first or None


def stored_column(
    name: str, reading: Reading, described: list[dict[str, Any]], matrix: Array, span: slice
) -> Column:
    """Describe the column that fills `span` of the matrix, from the statistics of its parts."""
    fields = described[0]
    if reading.type == "vector":
        fields = _vector_fields(described, matrix[:, span])
    return Column(
        name=name,
        type=reading.type,
        precision=None if reading.type == "boolean" else reading.precision,
        decimal=reading.style.decimal,
        unit=reading.style.unit or None,
        size=reading.size,
        fingerprint=reading.fingerprint,
        **fields,
    )


def _vector_fields(described: list[dict[str, Any]], values: Array) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if any(part["missing"] for part in described):
        masks = (np.isnan(values[rows]).any(axis=1) for rows in row_blocks(*values.shape))
        fields["missing"], fields["first_missing"] = _count(masks)
    parts = [part for part in described if "mean" in part]
    if parts:
        fields["mean"] = sum(part["mean"] / len(parts) for part in parts)
        fields["min"] = min(part["min"] for part in parts)
        fields["max"] = max(part["max"] for part in parts)
        fields["std"] = float(np.hypot.reduce([part["std"] / len(parts) ** 0.5 for part in parts]))
        fields["whole"] = all(part["whole"] for part in parts)
    return fields


def add_faults(table: Table, readings: Sequence[Reading]) -> None:
    """Name the first cell of each column that keeps it from being numbers."""
    for index, (column, reading) in enumerate(zip(table.summary.columns, readings, strict=True)):
        if reading.odd_cells and (values := table.stored(column.name)) is not None:
            masks = (np.isinf(values[rows]).any(axis=1) for rows in row_blocks(*values.shape))
            place, cell = _cell_at(table, column, _count(masks)[1])
            column.unreadable = unreadable_message(column.name, cell, place, reading.odd_cells)
            if column.type == "number":
                source = table.cells.column(index)
                column.distinct = _text_column("", source, reading, table.markers).distinct
        elif reading.uneven_row is not None:
            column.unreadable = (
                f"Column {quoted(column.name)} is not read as a vector: its lists have "
                f"{reading.size} numbers, but not the one in "
                f"{_cell_at(table, column, [reading.uneven_row])[0]}. Make them equally long."
            )
        elif reading.partly_numbers and (rows := _first_words(table, index)):
            place, cell = _cell_at(table, column, rows)
            column.unreadable = (
                f"Column {quoted(column.name)} is read as text although most of it is numbers, "
                f"because it holds {quoted(cell)} in {place}. If it should be numbers, correct "
                f"such cells, or upload the file with missing_values={cell[:60]}."
            )


def _cell_at(table: Table, column: Column, rows: list[int] | None) -> tuple[str, str]:
    row = np.array((rows or [0])[:1])
    return table.describe_rows(None, row), table.texts(column.name, row)[0].strip()


def _first_words(table: Table, index: int) -> list[int]:
    """The first row whose cell is neither a bare number nor a gap."""
    start = 0
    for chunk in table.cells.column(index).iterchunks():
        for row, cell in enumerate(cells.python_texts(chunk), start):
            if not (table.markers.is_gap(cell) or looks_numeric(cell, bare=True)):
                return [row]
        start += len(chunk)
    return []


def style_notices(
    names: Sequence[str], readings: Sequence[Reading], decimal: DecimalMark | None
) -> list[Notice]:
    """Say where numbers were read in a way that their cells alone do not prove."""
    numbers = [pair for pair in zip(names, readings, strict=True) if pair[1].type == "number"]
    notices = []
    if with_unit := [name for name, reading in numbers if reading.style.unit]:
        message = (
            f"The numbers in {name_columns(with_unit)} come with a unit or symbol, which was "
            "ignored: `12%` is 12."
        )
        notices.append(Notice(code="units_ignored", message=message))
    marks = {reading.mark for _, reading in numbers}
    doubtful = {
        name: reading
        for name, reading in numbers
        if reading.doubtful and ("," if "." in reading.doubtful else ".") in marks
    }
    if doubtful and decimal is None:
        example = next(iter(doubtful.values()))
        cell = example.doubtful or ""
        message = (
            f"In {name_columns(list(doubtful))}, {quoted(cell)} was read as "
            f"{number_text(example.style.read(cell) or 0)}, but its mark could be decimal or "
            "group thousands. If that is wrong, upload the file with `decimal`."
        )
        notices.append(Notice(code="decimal_mark_guessed", message=message))
    return notices
