"""Whole Arrow columns of cells, as numbers, text or codes."""

import json
import re
from datetime import UTC, datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.tables.blocks import Array
from service.tables.spelling import NUMBER_GAPS, TEXT_GAPS, TRUTH, Markers, NumberStyle, tidy

Cells: TypeAlias = Any  # an Arrow array, chunked or not

_STRING = pa.string()
_FEW_CELLS = 32
UNREADABLE = np.inf  # stands for a cell that is neither a finite number nor a gap


def is_text(kind: pa.DataType) -> bool:
    return bool(kind == _STRING)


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
    return json.dumps(value, default=str, ensure_ascii=False)


def encode(cells: Cells) -> tuple[Array, list[str]]:
    """Each cell's position among the distinct spellings, and those; a null is spelled ``."""
    text = as_text(cells)
    if text.null_count:
        text = text.fill_null("")
    encoded = joined(text.dictionary_encode())
    return encoded.indices.to_numpy(), python_texts(encoded.dictionary)


def python_texts(cells: Cells) -> list[str]:
    """String cells as a list, with `` for null."""
    texts: list[str] = cells.to_numpy(zero_copy_only=False).tolist()
    return [text or "" for text in texts] if cells.null_count else texts


def plain_numbers(cells: Cells) -> Array | None:
    """The cells as float64 if Arrow can read all of them as they stand."""
    try:
        cells[:_FEW_CELLS].cast(pa.float64())  # a cast is slow for each cell that fails
        values: Array = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values


def read_numbers(cells: Cells, style: NumberStyle, markers: Markers) -> Array:
    """The cells as float64: NaN for a gap, infinite where a cell is unreadable."""
    cells = joined(cells)
    if not is_text(cells.type):
        return markers.blank(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    values = _read_in_bulk(cells, style, markers) if len(cells) > _FEW_CELLS else None
    if values is None and len(cells) > _FEW_CELLS * 16:
        step = -(-len(cells) // 16)  # so that only the neighbours of an odd cell are read slowly
        parts = (cells[start : start + step] for start in range(0, len(cells), step))
        return np.concatenate([read_numbers(part, style, markers) for part in parts])
    if values is None:
        values = np.array([_read_one(cell, style, markers) for cell in python_texts(cells)])
    return markers.blank(values)


def _read_one(cell: str, style: NumberStyle, markers: Markers) -> float:
    if markers.is_gap(cell):
        return np.nan
    value = style.read(cell)
    return UNREADABLE if value is None else value


def _read_in_bulk(cells: Cells, style: NumberStyle, markers: Markers) -> Array | None:
    """The usual spellings, at Arrow's speed. None if any cell needs a closer look."""
    if style.decimal != "," and (values := plain_numbers(cells)) is not None:
        return values
    cells = pc.ascii_trim_whitespace(cells)
    cells = pc.if_else(gap_mask(cells, NUMBER_GAPS, markers), None, cells)
    if style.unit:
        unit = re.escape(style.unit)
        cells = pc.replace_substring_regex(cells, f"^{unit} ?| ?{unit}$", "", max_replacements=1)
    group = {".": ",", ",": "."}.get(style.decimal or "")
    if group and group.encode() in bytes(text_bytes(cells)):
        pattern = rf"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{style.decimal}]\d*)?$|^[^{group}]*$"
        if not pc.all(pc.match_substring_regex(cells, pattern)).as_py():
            return None
        cells = pc.replace_substring(cells, group, "")
    return plain_numbers(pc.replace_substring(cells, ",", ".") if style.decimal == "," else cells)


def gap_mask(trimmed: Cells, usual: frozenset[str], markers: Markers) -> Cells:
    """Which cells are null or spell a gap."""
    gaps = pc.is_in(pc.ascii_lower(trimmed), pa.array([*usual, None], trimmed.type))
    if markers.texts:
        gaps = pc.or_(gaps, pc.is_in(trimmed, pa.array(markers.texts, trimmed.type)))
    return gaps


def split_vectors(cells: Cells, markers: Markers) -> Cells:
    """Text like `[1, 2]` or `[1 2]` as lists of strings."""
    cells = pc.ascii_trim(cells, "[] \r\n")
    cells = pc.if_else(gap_mask(cells, TEXT_GAPS, markers), None, cells)
    if b"," in bytes(text_bytes(cells)):
        return pc.split_pattern(pc.replace_substring(cells, ", ", ","), ",")
    return pc.ascii_split_whitespace(cells)


def list_lengths(cells: Cells) -> Array:
    lengths: Array = pc.list_value_length(cells).fill_null(0).to_numpy()
    return lengths


def read_vectors(cells: Cells, size: int, markers: Markers) -> Array:
    """Lists of `size` numbers as rows; a row of NaN for a list that is null or empty."""
    if is_text(cells.type):
        cells = split_vectors(cells, markers)
    flat = cells.flatten()
    if flat.type == pa.float32():
        values = markers.blank(flat.to_numpy(zero_copy_only=False)).reshape(-1, size)
    else:
        values = read_numbers(flat, NumberStyle(), markers).reshape(-1, size)
    if len(values) == len(cells):
        return values
    rows = np.full((len(cells), size), np.nan)
    rows[list_lengths(cells) > 0] = values
    return rows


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


def is_blank(cells: Cells) -> bool:
    """Whether a chunked string column has nothing but white space."""
    if cells[0].is_valid and cells[0].as_py().strip():
        return False
    return not any(bytes(text_bytes(chunk)).strip() for chunk in cells.iterchunks())
