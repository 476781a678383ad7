"""Deciding what each column of cells holds.

A sample of the cells suggests the type. Whatever would then be wrong in silence is checked on the
whole column; among numbers, odd cells come to light when the column is converted.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from string import hexdigits
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.contract.dataset import ColumnType, DecimalMark, FingerprintSpelling, Precision
from service.contract.problem import ProblemError
from service.tables import cells
from service.tables.cells import Cells
from service.tables.messages import quoted
from service.tables.parsing.sheet import Sheet
from service.tables.spelling import (
    DATE,
    NUMBER_GAPS,
    TEXT_GAPS,
    TRUTH,
    Markers,
    NumberStyle,
    read_digits,
    shapes_of,
    split_unit,
    tidy,
)
from service.tables.statistics import sample_rows

_SAMPLE_ROWS = 1024
_MOSTLY = 0.9
_LONG_DIGITS = 8  # shorter runs of digits are numbers before they are fingerprints
_LONGEST_INTEGER = 19
_FINGERPRINT_DIGITS: dict[FingerprintSpelling, bytes] = {"binary": b"01", "hex": hexdigits.encode()}
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]{1,19}+(?:\.[0-9]++(?:e[-+][0-9]++)?+)?+(?:\n|$)|\n)++")
_PROVES_POINT = re.compile(r"\.(?!\d{3}(?:\n|$))")
_ONE_DIGIT = re.compile(r"(?m)^\d$")
_VECTOR = re.compile(r"\[\s*[-+.\d][-+.,\deEnaNul\s]*\]")


@dataclass(slots=True)
class Reading:
    """How to read one column."""

    type: ColumnType
    style: NumberStyle = NumberStyle()  # noqa: RUF009 (frozen)
    precision: Precision = "float64"
    size: int | None = None
    fingerprint: FingerprintSpelling | None = None
    empty: bool = False
    partly_numbers: bool = False
    """Text, though at least half of its cells are numbers."""
    uneven_row: int | None = None
    """Text, because the list in this row is not as long as the first."""
    odd_cells: int = 0
    """How many cells of a column of numbers proved not to be."""
    mark: DecimalMark | None = None
    """The decimal mark that its cells prove."""
    doubtful: str | None = None
    """A cell such as `1,234`, which is a number under either mark."""
    ambiguous: bool = False
    """Nothing settles what that cell means."""


class _Shape(NamedTuple):
    gap: bool
    unit: str
    with_point: bool  # whether it is a number if the point is the decimal mark
    with_comma: bool
    marked: bool


def infer_readings(sheet: Sheet, markers: Markers, decimal: DecimalMark | None) -> list[Reading]:
    """A reading for each column. `decimal` is the caller's word, if any."""
    table = sheet.cells
    is_text = [cells.is_text(kind) for kind in table.schema.types]
    samples = _samples(table.select([index for index, text in enumerate(is_text) if text]))
    readings = []
    for index, text in enumerate(is_text):
        if not text:
            readings.append(_typed_reading(table.column(index), markers))
            continue
        lines, sample = next(samples)
        plain = None if markers.texts else _plain_reading(lines)
        readings.append(plain or _text_reading(table.column(index), sample(), markers))
    _settle_decimal_marks(readings, decimal, sheet.typed_numbers)
    return readings


def _samples(table: Any) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    """Some cells of each string column: as the lines of one text, and on demand as a list."""
    rows = sample_rows(table.num_rows, table.num_columns, _SAMPLE_ROWS)
    start, parts = 0, []
    for batch in table.to_batches():
        wanted = rows[(rows >= start) & (rows < start + len(batch))] - start
        parts.append(batch if len(wanted) == len(batch) else batch.take(wanted))
        start += len(batch)
    columns = pa.concat_batches(parts).columns
    flat = pa.chunked_array(columns).cast(pa.large_string()).combine_chunks().fill_null("")
    lists = pa.LargeListArray.from_arrays(np.arange(len(columns) + 1) * len(rows), flat)
    texts = pc.binary_join(lists, pa.scalar("\n", pa.large_string()))
    for text, column in zip(texts, columns, strict=True):
        yield text.as_py(), partial(cells.python_texts, column)


def _typed_reading(column: Cells, markers: Markers) -> Reading:
    kind = column.type
    if column.null_count == len(column):
        return Reading("number", empty=True)
    if cells.is_number(kind):
        first = column[0].as_py()
        starts_with_gap = first is None or first != first or bool(markers.values)
        empty = starts_with_gap and all(
            np.isnan(cells.read_numbers(chunk, NumberStyle(), markers)).all()
            for chunk in column.iterchunks()
        )
        return Reading("number", precision=_precision(kind), empty=empty)
    if pa.types.is_boolean(kind):
        return Reading("boolean")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Reading("datetime")
    if cells.is_list(kind) and (cells.is_number(kind.value_type) or kind.value_type == pa.bool_()):
        return _vector_reading(column.iterchunks(), _precision(kind.value_type))
    return Reading("text")


def _precision(kind: Any) -> Precision:
    return "float32" if kind.bit_width <= 16 or kind == pa.float32() else "float64"


def _vector_reading(chunks: Iterator[Cells], precision: Precision) -> Reading:
    size = start = 0
    for lengths in map(cells.list_lengths, chunks):
        size = size or int(lengths[(lengths > 0).argmax()])
        if (uneven := (lengths != size) & (lengths > 0)).any():
            return Reading("text", size=size, uneven_row=start + int(uneven.argmax()))
        start += len(lengths)
    if not size:
        return Reading("number", empty=True)
    return Reading("vector", precision=precision, size=size)


def _text_reading(column: Cells, sample: list[str], markers: Markers) -> Reading:
    if markers.texts:
        sample = [cell for cell in sample if not _is_marker(cell, markers)]
        if (plain := _plain_reading("\n".join(sample))) is not None:
            return plain
    shapes = _count_shapes(sample)
    if not shapes:
        sample = _first_values(column, markers)
        shapes = _count_shapes(sample)
    if not shapes:
        words = {tidy(cell).lower() for cell in sample} & {"none", "nil", "missing"}
        return Reading("text") if words else Reading("number", empty=True)
    first = next(tidy(cell) for cell in sample if not markers.is_gap(cell))
    reading = _number_reading(shapes, sample)
    if _may_be_fingerprints(first, sample, markers):
        reading = _with_fingerprints(reading, column, len(first), markers)
    if reading.type == "number" or reading.fingerprint:
        return reading
    if first.lower() in TRUTH and _is_boolean(column, markers):
        return Reading("boolean")
    values = (tidy(cell) for cell in sample if not markers.is_gap(cell))
    if _VECTOR.fullmatch(first) and all(map(_VECTOR.fullmatch, values)):
        lists = (cells.split_vectors(chunk, markers) for chunk in column.iterchunks())
        return _vector_reading(lists, "float64")
    if DATE.fullmatch(first) and all(map(DATE.fullmatch, values)):
        return Reading("datetime")
    return reading


def _plain_reading(text: str) -> Reading | None:
    """A shortcut for the commonest columns, which are nothing but numbers as programs write."""
    if not text.strip() or not _PLAIN_NUMBERS.fullmatch(text):
        return None
    if "." in text:
        return Reading("number", mark=".") if _PROVES_POINT.search(text) else None
    return Reading("number") if _ONE_DIGIT.search(text) else None


def _is_marker(cell: str, markers: Markers) -> bool:
    return tidy(cell) in markers.texts or read_digits(cell.strip(), ".") in markers.values


def _first_values(column: Cells, markers: Markers) -> list[str]:
    """For a column whose sample is all gaps: its first cells that are not, or else its gaps."""
    if column.null_count == len(column):
        return []
    gaps: set[str] = set()
    for chunk in column.iterchunks():
        distinct = [cell for cell in cells.encode(chunk)[1] if not _is_marker(cell, markers)]
        if values := [cell for cell in distinct if not markers.is_gap(cell)]:
            return values[:_SAMPLE_ROWS]
        gaps.update(distinct)
    return list(gaps)


def _count_shapes(sample: list[str]) -> dict[_Shape, int]:
    counts: dict[_Shape, int] = {}
    for text, count in Counter(shapes_of(sample)).items():
        if not (shape := _shape(text)).gap:
            counts[shape] = counts.get(shape, 0) + count
    return counts


@lru_cache(maxsize=4096)
def _shape(cell: str) -> _Shape:
    text, unit = split_unit(cell)
    point, comma = (read_digits(text, mark) is not None for mark in ".,")
    marked = "." in text or "," in text
    return _Shape(tidy(cell).lower() in NUMBER_GAPS, unit, point, comma, marked)


def _number_reading(shapes: dict[_Shape, int], sample: list[str]) -> Reading:
    """A column is numbers if nearly all of its cells are, all bare or all with one unit."""
    total = sum(shapes.values())
    numeric = {shape: n for shape, n in shapes.items() if shape.with_point or shape.with_comma}
    units: dict[str, int] = {}
    for shape, count in numeric.items():
        units[shape.unit] = units.get(shape.unit, 0) + count
    unit = max(units, key=units.__getitem__, default="")
    count = units.get(unit, 0) + (units.get("", 0) if unit else 0)
    if count < _MOSTLY * total and not (count == total - 1 and count >= 2):
        return Reading("text", partly_numbers=units.get("", 0) * 2 >= total)
    points = sum(n for shape, n in numeric.items() if not shape.with_comma)
    commas = sum(n for shape, n in numeric.items() if not shape.with_point)
    reading = Reading("number", NumberStyle(None, unit))
    if points or commas:
        reading.mark = "." if points >= commas else ","
    elif any(shape.marked for shape in numeric):
        _examine_doubtful(reading, sample)
    return reading


def _examine_doubtful(reading: Reading, sample: list[str]) -> None:
    """Every mark has three digits after it. Only a leading zero, as in `0,123`, can settle it."""
    for cell in sample:
        text = split_unit(cell)[0]
        point, comma = (read_digits(text, mark) for mark in ".,")
        if (point is None) != (comma is None):
            reading.mark, reading.doubtful = "." if comma is None else ",", None
            return
        if point != comma and "," not in (reading.doubtful or ""):
            reading.doubtful = cell.strip()


def _settle_decimal_marks(
    readings: list[Reading], decimal: DecimalMark | None, typed: bool
) -> None:
    """A column follows the caller, or else its own cells, or else the other columns."""
    proven = {reading.mark for reading in readings if reading.mark}
    usual = next(iter(proven)) if len(proven) == 1 else None
    for reading in readings:
        if reading.type != "number":
            continue
        doubtful = reading.doubtful or ""
        mark = decimal or reading.mark or usual
        if typed and (reading.mark == "." or ("." in doubtful and decimal is None)):
            mark = "."
        reading.ambiguous = bool(mark is None and doubtful and ("," in doubtful or proven))
        if mark is not None:
            reading.style = NumberStyle(mark, reading.style.unit)


def refuse_ambiguous(readings: Sequence[Reading], names: Sequence[str]) -> None:
    for reading, name in zip(readings, names, strict=True):
        if reading.ambiguous:
            raise ProblemError(
                "ambiguous_number",
                f"Column {quoted(name)} holds {quoted(reading.doubtful or '')}, and nothing shows "
                "whether that mark is decimal or groups thousands. Upload the file with "
                "`decimal=.` or `decimal=,` to say which mark is the decimal one.",
            )


def _may_be_fingerprints(first: str, sample: list[str], markers: Markers) -> bool:
    if len(first) < 2 or first.strip(hexdigits):
        return False
    if (
        first.strip("01")
        and len(first) < _LONG_DIGITS
        and all(map(str.isdigit, filter(None, sample)))
    ):
        return False
    return all(len(cell.strip()) == len(first) or markers.is_gap(cell) for cell in sample)


def _with_fingerprints(reading: Reading, column: Cells, length: int, markers: Markers) -> Reading:
    """Mark the column if all its cells are binary or hex strings of this length."""
    possible = dict(_FINGERPRINT_DIGITS)
    padded = lettered = False
    for chunk in column.iterchunks():
        chunk = pc.ascii_trim_whitespace(chunk)
        odd = pc.not_equal(pc.binary_length(chunk), length)
        if not pc.all(cells.gap_mask(chunk.filter(odd), TEXT_GAPS, markers), min_count=0).as_py():
            return reading
        chunk = chunk.filter(pc.invert(odd))
        content = bytes(cells.text_bytes(chunk))
        possible = {
            spelling: digits
            for spelling, digits in possible.items()
            if not content.translate(None, digits)
        }
        if not possible:
            return reading
        padded = padded or b"0" in content[::length]
        lettered = lettered or bool(content.translate(None, b"0123456789"))
    spelling = next(iter(possible))
    if spelling == "hex" and not lettered and length < _LONG_DIGITS:
        return reading
    if length > _LONGEST_INTEGER or (spelling == "binary" and (padded or length >= _LONG_DIGITS)):
        reading = Reading("text")
    reading.fingerprint, reading.size = spelling, length * (1 if spelling == "binary" else 4)
    reading.partly_numbers = False
    return reading


def _is_boolean(column: Cells, markers: Markers) -> bool:
    """Single letters count only in pairs: a column of nothing but `F` or `N` is text."""
    words: set[str] = set()
    for chunk in column.iterchunks():
        words |= {tidy(cell).lower() for cell in cells.encode(chunk)[1] if not markers.is_gap(cell)}
        if not words <= TRUTH.keys():
            return False
    return all(len(word) > 1 for word in words) or words in ({"t", "f"}, {"y", "n"})
