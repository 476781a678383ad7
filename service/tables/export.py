"""A table's rows as CSV, with columns added."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any

import numpy as np
import orjson

from service.tables.blocks import Array, map_ahead, row_blocks
from service.tables.table import Table, unknown_column

_BLOCK_CELLS = 1 << 19
# What a spreadsheet would run. A sign before nothing but a number, in any style, is harmless.
_FORMULA = r"^(\s*[=@+-]|[\t\r])"
_HARMLESS = r"^\s*([+-]([$€£¥₹]?[\d.,' \x{a0}]*([eE][+-]?\d+)? ?[%$€£¥₹]?|-|inf))\s*$"

# Gives one or more adjacent columns of some rows as one Arrow string for each row.
_Part = Callable[[slice], Any]


def rows_csv(
    table: Table, added: Mapping[str, Array | Sequence[str]], columns: list[str] | None
) -> Iterator[bytes]:
    """The uploaded `columns` (by default all) as they were written, then the `added` ones.

    An uploaded column with the name of an added one is renamed `NAME_uploaded`.
    """
    import pyarrow as pa

    known = table.positions
    for name in columns or ():
        if name not in known and name not in added:
            raise unknown_column(name, [*known, *added], "columns")
    names = list(known) if columns is None else [name for name in columns if name in known]
    if table.summary.kind == "distances" and not known and columns is None:
        added = {"row": np.arange(table.summary.rows), **added}
    header = [_free_name(name, added, known) for name in names] + list(added)
    parts = _uploaded_parts(table, names)
    parts += [partial(_added_text, values) for values in added.values()]
    first_line = ",".join(_escape(pa.array(header, pa.string())).to_pylist()) + "\n"
    width = len(header) + (table.matrix.shape[1] if table.matrix.ndim == 2 else 0)
    blocks = row_blocks(table.summary.rows, width, max(_BLOCK_CELLS, 512 * len(parts)))
    return chain([first_line.encode()], map_ahead(partial(_lines, parts), blocks))


def _free_name(name: str, added: Mapping[str, object], known: Mapping[str, int]) -> str:
    if name in added:
        while name in added or name in known:
            name += "_uploaded"
    return name


def _uploaded_parts(table: Table, names: list[str]) -> list[_Part]:
    def matrix_part(names: list[str], whole: bool) -> _Part:
        return partial(_matrix_text, table, table.slots[table.summary.arrays.find(names)], whole)

    if not table.has_cells:
        whole = all(table.column(name).whole is not False for name in names)
        return [matrix_part(names, whole)] if names else []
    types = table.cells.schema.types
    parts: list[_Part] = []
    for wholeness, run in groupby(names, lambda name: _wholeness(table, name, types)):
        if wholeness is None:
            parts += [partial(_column_text, table, name) for name in run]
        else:
            parts.append(matrix_part(list(run), wholeness))
    return parts


def _wholeness(table: Table, name: str, types: list[Any]) -> bool | None:
    """Whether a column is whole numbers; None unless the matrix has it exactly as uploaded."""
    from service.tables.cells import is_number

    column = table.column(name)
    exact = column.precision == table.matrix.dtype.name and not table.markers.texts
    if not (exact and is_number(types[table.positions[name]])) or column.unreadable:
        return None
    return column.whole if max(column.max or 0, -(column.min or 0)) < 2**53 else None


def _lines(parts: list[_Part], rows: slice) -> bytes:
    import pyarrow.compute as pc

    from service.tables.cells import text_bytes

    *texts, last = (part(rows) for part in parts)
    last = pc.binary_join_element_wise(last, "\n", "", null_handling="replace")
    lines = pc.binary_join_element_wise(*texts, last, ",", null_handling="replace")
    return bytes(text_bytes(lines))


def _column_text(table: Table, name: str, rows: slice) -> Any:
    import pyarrow as pa

    from service.tables import cells

    column = table.column(name)
    values = cells.joined(table.cells.column(table.positions[name])[rows])
    is_whole_list = column.type == "vector" and not column.missing and cells.is_list(values.type)
    if is_whole_list and (stored := table.stored(name)) is not None:
        return _enclose(_numbers_text(stored[rows], bool(column.whole)), '"[', ']"')
    text = cells.as_text(values).cast(pa.string())
    if cells.is_number(values.type):
        return text
    only_numbers = column.type == "number" and not (column.unreadable or column.unit)
    return _escape(text, may_run=not only_numbers)


def _matrix_text(table: Table, slots: Array, whole: bool, rows: slice) -> Any:
    return _numbers_text(table.matrix[rows].take(slots, axis=1), whole)


def _added_text(values: Array | Sequence[str], rows: slice) -> Any:
    import pyarrow as pa

    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return _numbers_text(values[rows, None], whole=False)
    return _escape(pa.array(values[rows], pa.string()))


def _numbers_text(block: Array, whole: bool) -> Any:
    """Each row's numbers joined by commas. orjson spells them several times faster than Arrow."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if whole and np.abs(block).max() < 2**53:
        block, whole = block.astype(np.int64), False
    text = orjson.dumps(np.ascontiguousarray(block), option=orjson.OPT_SERIALIZE_NUMPY)
    if whole:  # but with gaps
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    if b"n" in text:
        text = text.replace(b"null", b"")
    # In `[[1,2],[3,4]]`, each row's text runs from one closing bracket to the next.
    ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == ord("]"))
    offsets = np.append(0, ends + 1).astype(np.int32)
    rows = pa.Array.from_buffers(
        pa.binary(), len(block), [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    return pc.binary_slice(rows, 2, -1).view(pa.string())


def _escape(text: Any, may_run: bool = True) -> Any:
    """Put `'` before what a spreadsheet would run, and quote what CSV needs quoted."""
    import pyarrow.compute as pc

    from service.tables.cells import text_bytes

    content = bytes(text_bytes(text))
    if may_run and any(sign in content for sign in b"=@+-\t\r"):
        runs = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS)
        )
        text = pc.if_else(runs, _enclose(text, "'", ""), text)
    if specials := [chr(special) for special in b'",\n\r' if special in content]:
        needs_quotes = reduce(pc.or_, (pc.match_substring(text, special) for special in specials))
        doubled = pc.replace_substring(text, '"', '""') if '"' in specials else text
        text = pc.if_else(needs_quotes, _enclose(doubled, '"', '"'), text)
    return text


def _enclose(text: Any, before: str, after: str) -> Any:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(before, text, after, "")
