"""Whole Arrow columns of cells, as numbers, text or codes."""

from datetime import UTC, datetime
from typing import Any, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from service.tables.blocks import Array
from service.tables.spelling import NUMBER_GAPS, TRUTH, Markers, NumberStyle, tidy

Cells: TypeAlias = Any  # an Arrow array, chunked or not

UNREADABLE = np.inf  # stands for a cell that is neither a finite number nor a gap


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def joined(cells: Cells) -> Cells:
    """The cells as one plain array."""
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def as_text(cells: Cells) -> Cells:
    """The cells as strings; lists and objects as JSON, bytes as hex."""
    kind = cells.type
    if is_text(kind):
        return cells
    if pa.types.is_nested(kind) or "binary" in str(kind):
        return pa.array([value_text(value) for value in cells.to_pylist()], pa.string())
    return cells.cast(pa.string())


def value_text(value: object) -> str | None:
    """A Python value as the text of a cell."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.hex()
    if type(value) is int:
        return str(value)
    return orjson.dumps(value, default=str).decode()


def encode(cells: Cells) -> tuple[Array, list[str]]:
    """Each cell's position among the distinct spellings, and those; a null is spelled ``."""
    text = as_text(cells)
    if text.null_count:
        text = text.fill_null("")
    encoded = joined(text.dictionary_encode())
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def plain_numbers(cells: Cells) -> Array | None:
    """The cells as float64 if Arrow can read all of them as they stand."""
    try:
        values: Array = joined(cells).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values


def read_numbers(cells: Cells, style: NumberStyle, markers: Markers) -> Array:
    """The cells as float64: NaN for a gap, infinite where a cell is unreadable."""
    values = _read_in_bulk(joined(cells), style, markers)
    if values is None:
        codes, spellings = encode(cells)
        values = np.array([_read_one(cell, style, markers) for cell in spellings])[codes]
    return markers.blank(values)


def _read_one(cell: str, style: NumberStyle, markers: Markers) -> float:
    if markers.is_gap(cell):
        return np.nan
    value = style.read(cell)
    return UNREADABLE if value is None else value


def _read_in_bulk(cells: Cells, style: NumberStyle, markers: Markers) -> Array | None:
    """The usual spellings, at Arrow's speed. None if any cell needs a closer look."""
    if not is_text(cells.type):
        return plain_numbers(cells)
    if style.unit:
        cells = pc.replace_substring(cells, style.unit, "", max_replacements=1)
    if style.decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    # A cast that fails is slow for each bad cell, so a few cells go first.
    if plain_numbers(cells[:64]) is not None and (values := plain_numbers(cells)) is not None:
        return values
    cells = pc.ascii_trim_whitespace(cells)
    gaps = pc.is_in(pc.ascii_lower(cells), pa.array(NUMBER_GAPS, cells.type))
    if markers.texts:
        gaps = pc.or_(gaps, pc.is_in(cells, pa.array(markers.texts, cells.type)))
    return plain_numbers(pc.if_else(gaps, None, cells))


def read_booleans(cells: Cells, markers: Markers) -> Array:
    """The cells as 0 and 1: NaN for a gap, infinite where a cell is unreadable."""
    if not is_text(cells.type):
        return read_numbers(cells, NumberStyle(), markers)
    codes, spellings = encode(cells)
    values = [
        np.nan if markers.is_gap(cell) else TRUTH.get(tidy(cell).lower(), UNREADABLE)
        for cell in spellings
    ]
    return np.array(values)[codes]


def read_seconds(cells: Cells, markers: Markers) -> Array:
    """Dates and times as seconds since 1970, UTC unless a cell says otherwise; as above."""

    def seconds(cell: str) -> float:
        if markers.is_gap(cell):
            return np.nan
        try:
            moment = datetime.fromisoformat(tidy(cell))
        except ValueError:
            return UNREADABLE
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    codes, spellings = encode(cells)
    return np.array([seconds(cell) for cell in spellings])[codes]


def take(cells: Cells, rows: Array) -> Cells:
    """Some rows of a chunked column. Arrow's own `take` would first copy all of it."""
    if cells.num_chunks == 1 or not len(rows) or len(rows) > len(cells) // 8:
        return cells.take(rows) if len(rows) else cells[:0]
    starts = np.cumsum([0, *map(len, cells.chunks)])
    order = np.argsort(rows, kind="stable")
    groups = np.split(rows[order], np.searchsorted(rows[order], starts[1:-1]))
    parts = [
        cells.chunk(index).take(group - starts[index])
        for index, group in enumerate(groups)
        if len(group)
    ]
    return pa.concat_arrays(parts).take(np.argsort(order))


def text_bytes(cells: Cells) -> memoryview:
    """The bytes of a plain string array's cells, end to end."""
    _, offsets, content = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return memoryview(content or b"")[bounds[0] : bounds[-1]]
