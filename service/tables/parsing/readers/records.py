"""JSON and JSON Lines, and the `records` of a request."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import Any, TextIO

import orjson
import pyarrow as pa

from service.contract.problem import ProblemError
from service.tables import cells
from service.tables.blocks import require_disk_room
from service.tables.limits import UploadLimits, empty_table, unreadable_file
from service.tables.messages import name_rows, quoted
from service.tables.parsing.readers.text import not_text
from service.tables.parsing.sheet import Sheet, Source, batch_of, grouped
from service.tables.spelling import looks_numeric

_CHUNK = 1 << 17  # parsed in one call, which holds the GIL
_LONGEST_VALUE = 128 << 20
_BETWEEN_VALUES = re.compile(r"(?:[\s,]+|(?://|```).*)*+")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[{]")
_TYPES = {
    frozenset(kinds): arrow_type
    for kinds, arrow_type in [
        ((), pa.null()),
        ((int,), pa.int64()),
        ((float,), pa.float64()),
        ((int, float), pa.float64()),
        ((bool,), pa.bool_()),
        ((str,), pa.string()),
    ]
}


def records_sheet(records: list[dict[str, Any]], limits: UploadLimits) -> Sheet:
    """Objects as a sheet in memory. A key that an object lacks is a gap."""
    columns = _record_columns(records, limits)
    return Sheet(
        pa.Table.from_batches([batch_of(list(columns.values()))]), list(columns), typed_numbers=True
    )


def read_json(source: Source) -> Sheet:
    """Rows that are lists or objects: in an array, one after another, or wrapped in an object."""
    return _read_rows(source, _file_rows(source))


def json_rows(source: Source) -> Iterator[list[str]]:
    """Every row as text, whatever its length. Objects come after a row of their keys."""
    for number, row in enumerate(_file_rows(source)):
        if isinstance(row, dict) and number == 0:
            yield list(row)
        values = row.values() if isinstance(row, dict) else row if isinstance(row, list) else [row]
        yield [cells.value_text(value) or "" for value in values]


def _file_rows(source: Source) -> Iterator[Any]:
    try:
        with source.path.open(encoding="utf-8-sig") as file:
            yield from _rows(_Values(file))
    except UnicodeDecodeError:
        raise not_text("UTF-8") from None
    except RecursionError:
        raise unreadable_file("JSON", "it is nested too deeply") from None


class _Values:
    """The top-level values of a file, or the items of its array of rows, one at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._position, self._line = file, "", 0, 1
        self._decode = json.JSONDecoder().raw_decode
        self._tried = False  # whether `_many` has seen the text in hand
        self._skip()
        self.in_array = _ARRAY_OF_ROWS.match(self._text, self._position) is not None
        self._position += self.in_array

    def __iter__(self) -> Iterator[Any]:
        open_array = self.in_array
        while self._skip():
            if open_array and self._text[self._position] == "]":
                open_array, self._position = False, self._position + 1
                if self._skip():
                    raise self._fault("there is more after the array", self._position)
            elif rows := self._many():
                yield from rows
            else:
                yield self._next()
        if open_array:
            raise self._fault("the array is never closed", self._position)

    def _many(self) -> list[Any]:
        """The rows in hand at one go, which is far quicker. Empty if they are at all unusual."""
        closing = {"{": "}", "[": "]"}.get(self._text[self._position])
        if self._tried or closing is None:
            return []
        self._tried = True
        end = self._text.rfind(closing + ("," if self.in_array else "\n"), self._position) + 1
        text = self._text[self._position : end]
        if not self.in_array:
            text = text.replace(closing + "\n", closing + ",")
        try:
            rows: list[Any] = orjson.loads(f"[{text}]")
        except orjson.JSONDecodeError:
            return []
        self._position = max(end, self._position)
        return rows

    def _next(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._text) - 32 or "Unterminated" in error.msg
                if not (cut_short and self._read_more()):
                    raise self._fault(error.msg, error.pos) from None
            except ValueError:
                raise self._fault("a number is too long", self._position) from None
            else:
                self._position = end
                return value

    def _skip(self) -> bool:
        """Move to the next value, with some text in hand. False at the end of the file."""
        while True:
            match = _BETWEEN_VALUES.match(self._text, self._position)
            end = match.end() if match else self._position
            if len(self._text) - end > 4096 or not self._read_more():
                self._position = end
                return end < len(self._text)

    def _read_more(self) -> bool:
        held = len(self._text) - self._position
        if held >= _LONGEST_VALUE:
            reason = f"one value is over {_LONGEST_VALUE >> 20} MiB; send an array of rows"
            raise self._fault(reason, self._position)
        more = self._file.read(min(max(_CHUNK, 3 * held), _LONGEST_VALUE - held))
        if more:
            self._line += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + more, 0
            self._tried = False
        return bool(more)

    def _fault(self, reason: str, position: int) -> ProblemError:
        line = self._line + self._text.count("\n", 0, position)
        near = quoted(self._text[max(0, position - 20) : position + 20])
        return unreadable_file("JSON", f"on line {line}, near {near}: {reason}")


def _rows(values: _Values) -> Iterator[Any]:
    items = iter(values)
    first = list(islice(items, 2))
    if len(first) == 1 and not values.in_array:
        return iter(_unwrap(first[0]))
    return chain(first, items)


def _unwrap(document: Any) -> list[Any]:
    """The rows of a file that is a single value."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    tables = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], list | dict)
    }
    members = list(document.values())
    if len(members) > 1 and all(isinstance(member, list) for member in members):
        by_column = len(set(map(len, members))) == 1 and "columns" not in document
        if by_column:
            return [dict(zip(document, row, strict=True)) for row in zip(*members, strict=True)]
    if len(tables) > 1:
        reason = f"it has rows under both {' and '.join(map(quoted, list(tables)[:2]))}; send one"
        raise unreadable_file("JSON", reason)
    if tables:
        (rows,) = tables.values()
        header = document.get("columns")
        return [list(map(str, header)), *rows] if isinstance(header, list) else rows
    if members and all(isinstance(member, dict) for member in members):
        return _indexed_rows(document)
    if len(members) == 1 and isinstance(members[0], list):
        return [dict.fromkeys(document, value) for value in members[0]]
    return [document]


def _indexed_rows(document: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """An object of objects, as pandas writes by default. The keys that are numbers name rows."""
    inner = dict.fromkeys(chain.from_iterable(document.values()))
    by_row, by_column = (all(map(str.isdecimal, keys)) for keys in (document, inner))
    if by_row == by_column:
        raise unreadable_file(
            "JSON",
            "it is an object of objects, which could be rows or columns; send an array of rows, "
            "as pandas writes with orient='records'",
        )
    if by_row:
        return [{"index": key} | row for key, row in document.items()]
    rows = {key: {"index": key} for key in inner}
    for name, column in document.items():
        for key, value in column.items():
            rows[key][name] = value
    return list(rows.values())


def _read_rows(source: Source, rows: Iterator[Any]) -> Sheet:
    """Spool batches as they come, since keys and types are known only at the end."""
    first = list(islice(rows, 2))
    header = _header(first, source.options.header)
    first = first[1:] if header else first
    if not first:
        raise empty_table()
    model = header or first[0]
    keys: dict[str, set[Any]] = {}
    count, spool = 0, source.folder / "batches"
    with pa.OSFile(str(spool), "wb") as file:
        for group in grouped(chain(first, rows), _count_values(first[0])):
            columns = _columns(group, model, count, source.limits)
            for key, column in columns.items():
                keys.setdefault(key, set()).add(column.type)
            count += len(group)
            source.limits.check_shape(count, len(keys))
            batch = pa.record_batch([pa.nulls(len(group)), *columns.values()], ["", *columns])
            require_disk_room(spool, batch.get_total_buffer_size())
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
    types = {key: _common_type(found) for key, found in keys.items()}
    stored = source.store(_unified_batches(pa.memory_map(str(spool)), types))
    return Sheet(stored, list(keys) if isinstance(model, dict) else header, typed_numbers=True)


def _header(first: list[Any], wanted: bool | None) -> list[str] | None:
    if not first or not isinstance(first[0], list) or wanted is False:
        return None
    all_words = all(isinstance(cell, str) and not looks_numeric(cell) for cell in first[0])
    return [str(cell) for cell in first[0]] if wanted or (all_words and len(first) > 1) else None


def _count_values(row: Any) -> int:
    values = row.values() if isinstance(row, dict) else row if isinstance(row, list) else [row]
    return sum(len(value) if isinstance(value, list) else 1 for value in values)


def _columns(rows: list[Any], model: Any, start: int, limits: UploadLimits) -> dict[str, Any]:
    """Arrow columns from rows that must all be of the same form as `model`."""
    all_objects = isinstance(model, dict) and set(map(type, rows)) == {dict}
    for number, row in enumerate([] if all_objects else rows, start):
        if _form(row) != _form(model):
            raise ProblemError(
                "ragged_row",
                f"The first row is {_form(model)}, but {name_rows([number], 1)} is {_form(row)}. "
                "Give every row the same form; write null for a missing value.",
            )
    if isinstance(model, dict):
        return _record_columns(rows, limits)
    if isinstance(model, list):
        limits.check_columns(len(model))
        return {str(key): _column(values) for key, values in enumerate(zip(*rows, strict=True))}
    return {"0": _column(rows)}


def _form(row: Any) -> str:
    if isinstance(row, list):
        return f"a list of {len(row)}"
    return "an object" if isinstance(row, dict) else "a single value"


def _record_columns(records: list[dict[str, Any]], limits: UploadLimits) -> dict[str, Any]:
    """Arrow columns by key. The members of a nested object become columns `outer.inner`."""
    columns: dict[str, Any] = {}
    for key, values in _values_by_key(records, limits):
        first = next((value for value in values if value is not None), None)
        name = key.encode(errors="replace").decode()
        if isinstance(first, dict) and all(isinstance(v, dict | None) for v in values):
            inner = _record_columns([value or {} for value in values], limits)
            columns |= {f"{name}.{part}": column for part, column in inner.items()}
            limits.check_shape(len(records), len(columns))
        else:
            columns[name] = _column(values)
    if not columns and any(records):
        columns[name] = pa.nulls(len(records))
    return columns


def _values_by_key(
    records: list[dict[str, Any]], limits: UploadLimits
) -> Iterable[tuple[str, list[Any]]]:
    """Each key's values, None where a record lacks it."""
    keys = list(records[0])
    if len(keys) > 1 and set(map(len, records)) == {len(keys)}:
        limits.check_shape(len(records), len(keys))
        with suppress(KeyError):  # Usually all have the same keys, and one visit to each will do.
            flat = list(chain.from_iterable(map(itemgetter(*keys), records)))
            return ((key, flat[place :: len(keys)]) for place, key in enumerate(keys))
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    limits.check_shape(len(records), len(keys))
    return ((key, [record.get(key) for record in records]) for key in keys)


def _column(values: Sequence[Any]) -> Any:
    """Typed where the values agree, and otherwise their text."""
    kinds = frozenset(map(type, values)) - {type(None)}
    arrow_type = _TYPES.get(kinds)
    if kinds == {list}:
        inner = frozenset(map(type, chain.from_iterable(filter(None, values))))
        if inner <= {int, float, type(None)} or inner == {bool}:
            arrow_type = pa.list_(pa.bool_() if inner == {bool} else pa.float64())
    try:
        if arrow_type is not None:
            return pa.array(values, arrow_type)
    except (OverflowError, UnicodeError, pa.ArrowInvalid):
        pass  # beyond 64 bits, or half of a surrogate pair
    texts = map(cells.value_text, values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _common_type(found: set[Any]) -> Any:
    found = found - {pa.null()}
    if found == {pa.int64(), pa.float64()}:
        return pa.float64()
    return found.pop() if len(found) == 1 else pa.string()


def _unified_batches(spool: Any, types: dict[str, Any]) -> Iterator[Any]:
    while spool.tell() < spool.size():
        (batch,) = pa.ipc.open_stream(spool)
        found = dict(zip(batch.schema.names[1:], batch.columns[1:], strict=True))
        columns = [found.get(key, batch.column(0)) for key in types]
        yield batch_of(
            [
                cells.as_text(column) if cells.is_text(kind) else column.cast(kind, safe=False)
                for column, kind in zip(columns, types.values(), strict=True)
            ]
        )
