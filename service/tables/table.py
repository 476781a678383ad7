"""A parsed table, in memory or mapped from its folder.

A folder holds at most two files:

- `table.bin`: a row-major matrix, then a JSON footer, then the footer's length in 8 bytes. The
  matrix holds the columns that a job uses by default, so such a job maps it as it is. Of a
  distance matrix it holds the condensed form.
- `cells.arrow`: every cell as it was uploaded, unless the matrix says it all.

A table without cells may also be stored as that one file, with no folder, or as the end of any
other file.
"""

import math
import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from service.contract.dataset import Column, TableSummary
from service.contract.problem import ProblemError
from service.contract.stored import FORMAT, require_known_format
from service.tables.blocks import Array, SteadyWriter, map_ahead, row_blocks, run_ahead
from service.tables.messages import name_columns, name_rows, number_text, quoted
from service.tables.spelling import Markers, NumberStyle, tidy
from service.tables.statistics import Statistics, column_statistics

MATRIX_FILE = "table.bin"
CELLS_FILE = "cells.arrow"


class _Footer(BaseModel):
    version: int
    dtype: str
    shape: list[int]
    offset: int | None = None  # of the matrix, unless the footer follows it directly
    has_cells: bool
    unused_cells: list[int]
    named: bool
    missing_values: list[str]
    summary: TableSummary


@dataclass(eq=False)
class Table:
    """Typed columns, and the cells that they were read from."""

    summary: TableSummary
    matrix: Array
    load_cells: Callable[[], Any] | None = None
    """Gives the Arrow table of cells; None where the matrix holds every column."""
    named: bool = False
    """Whether the column names are the caller's, not `x1`, `x2`, ..."""
    markers: Markers = Markers()  # noqa: RUF009 (frozen)
    unused_cells: list[int] = field(default_factory=list)
    """The positions of unnamed, empty columns, which only the stored cells have."""

    @classmethod
    def open(cls, path: Path) -> "Table":
        """Map a saved table. Writes to its matrix stay private to this process."""
        with (path / MATRIX_FILE if path.is_dir() else path).open("rb", buffering=0) as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return cls.read(content, lambda: map_cells(path / CELLS_FILE))

    @classmethod
    def read(
        cls, content: mmap.mmap | bytes, load_cells: Callable[[], Any] | None = None
    ) -> "Table":
        """The table whose `file_content` ends this content."""
        end = len(content) - 8 - int.from_bytes(content[-8:], "little")
        footer = _read_footer(content[end:-8])
        dtype, offset = np.dtype(footer.dtype), footer.offset
        if offset is None:
            offset = end - math.prod(footer.shape) * dtype.itemsize
        matrix = np.ndarray(footer.shape, dtype, content, offset)
        if not matrix.flags.behaved:  # Kernels take only what is aligned and writable.
            matrix = matrix.copy()
        load_cells = load_cells if footer.has_cells else None
        markers = Markers(tuple(footer.missing_values))
        return cls(footer.summary, matrix, load_cells, footer.named, markers, footer.unused_cells)

    def save(self, folder: Path) -> None:
        """Write the table into an existing folder."""
        with SteadyWriter(folder / MATRIX_FILE) as file:
            file.writelines(self.file_content())
        if self.load_cells is not None:
            cells = self.load_cells()
            write_cells(folder / CELLS_FILE, cells.schema, cells.to_batches())

    def file_content(self) -> list[bytes | memoryview]:
        """What `table.bin` holds."""
        return [self.matrix.reshape(-1).view(np.uint8).data, self._footer(None)]

    def write_footer(self, file: IO[bytes], offset: int = 0) -> None:
        """Complete a file that holds the matrix from `offset` on."""
        file.write(self._footer(offset))

    def _footer(self, offset: int | None) -> bytes:
        footer = _Footer(
            version=FORMAT,
            dtype=self.matrix.dtype.str,
            shape=list(self.matrix.shape),
            offset=offset,
            has_cells=self.has_cells,
            unused_cells=self.unused_cells,
            named=self.named,
            missing_values=list(self.markers.texts),
            summary=self.summary,
        )
        encoded = footer.model_dump_json(exclude_none=True).encode()
        return encoded + len(encoded).to_bytes(8, "little")

    @property
    def has_cells(self) -> bool:
        """Whether the cells are kept beside the matrix, which otherwise says it all."""
        return self.load_cells is not None

    @cached_property
    def cells(self) -> Any:
        """The Arrow table of cells, with the summary's columns in order."""
        assert self.load_cells is not None
        cells, unused = self.load_cells(), set(self.unused_cells)
        kept = [index for index in range(cells.num_columns) if index not in unused]
        return cells.select(kept) if unused else cells

    @property
    def positions(self) -> dict[str, int]:
        """Each column's place in the summary."""
        return self.summary.arrays.positions

    @cached_property
    def slots(self) -> Array:
        """Where each column begins in the matrix; -1 for one that it does not hold."""
        arrays = self.summary.arrays
        if not self.has_cells:
            return np.arange(len(arrays.names))
        widths = arrays.width * arrays.is_default
        return np.where(arrays.is_default, np.cumsum(widths) - widths, -1)

    @cached_property
    def statistics(self) -> Statistics:
        """Of the matrix. The summary has them, unless there are vectors."""
        arrays, held = self.summary.arrays, np.flatnonzero(self.slots >= 0)
        if len(held) != self.matrix.shape[1]:
            return column_statistics(self.matrix)
        return Statistics(
            count=self.summary.rows - arrays.missing[held],
            low=arrays.low[held],
            high=arrays.high[held],
            mean=arrays.mean[held],
            std=arrays.std[held],
            whole=arrays.is_whole[held],
            infinite=np.zeros(len(held), np.int64),  # A job refuses a column that has any.
        )

    def stored(self, name: str) -> Array | None:
        """A column's part of the matrix, (rows, width), if it has one."""
        position = self.positions[name]
        slot, width = self.slots[position], self.summary.arrays.width[position]
        return None if slot < 0 else self.matrix[:, slot : slot + width]

    def column(self, name: str) -> Column:
        if name not in self.positions:
            raise unknown_column(name, list(self.positions))
        return self.summary.columns[self.positions[name]]

    def numbers(self, name: str) -> Array:
        """A column as float64, NaN for gaps. Booleans are 0 and 1, times seconds since 1970."""
        column = self.column(name)
        if column.type == "vector":
            raise ProblemError(
                "wrong_column_type",
                f"Column {quoted(name)} holds lists, where one value a row is needed.",
            )
        if column.type == "number" and column.unreadable:
            raise ProblemError("unreadable_cell", column.unreadable)
        if (stored := self.stored(name)) is not None:
            return stored[:, 0].astype(np.float64)
        return self.read_numbers(name, NumberStyle())

    def read_numbers(self, name: str, style: NumberStyle) -> Array:
        """Like `numbers`, but from the cells, which must be written in this style."""
        from service.tables import cells

        column, source = self.column(name), self._cells_of(name)
        if column.type == "datetime" and not column.holds_numbered_dates:
            values, wanted = cells.read_seconds(source, self.markers), "a date like 2024-01-31"
        else:
            style = replace(style, decimal=column.decimal) if column.holds_numbered_dates else style
            parts = (cells.as_text(chunk) for chunk in source.iterchunks())
            values = np.concatenate([cells.read_numbers(p, style, self.markers) for p in parts])
            wanted = "a finite number"
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise ProblemError(
                "unreadable_cell",
                f"Column {quoted(name)} holds {quoted(self.texts(name, bad[:1])[0])} in "
                f"{self.describe_rows(None, bad[:1])}, where {wanted} is needed. Correct the cell.",
            )
        return values

    def levels(self, name: str) -> tuple[Array, list[str]]:
        """A column as int32 codes, -1 for gaps, and the sorted values that they stand for."""
        column, stored = self.column(name), self.stored(name)
        if stored is not None and column.type != "vector" and not column.unreadable:
            codes, distinct = _number_codes(stored[:, 0], column)
            if column.type == "boolean":
                return codes, [str(bool(value)).lower() for value in distinct]
            return codes, [number_text(float(str(value))) for value in distinct]
        codes, spellings = self.spellings(name)
        gaps = self.markers.text_gaps(spellings)
        names = sorted(set(spellings) - gaps)
        return recode(codes, spellings, names, unknown=-1), names

    def spellings(self, name: str) -> tuple[Array, list[str]]:
        """Like `levels`, but as the cells are written, gaps included, and in no order."""
        if not self.has_cells:
            return self.levels(name)
        from service.tables import cells

        codes, spellings = cells.encode(self._cells_of(name))
        return codes, [tidy(spelling) for spelling in spellings]

    def texts(self, name: str, rows: Array | slice | None = None) -> list[str]:
        """The cells of a column as they were written."""
        rows = slice(None) if rows is None else rows
        if not self.has_cells:
            values = self.matrix[rows, self.positions[self.column(name).name]]
            return ["" if value != value else number_text(value) for value in values.tolist()]
        from service.tables import cells

        source = self._cells_of(name)
        chosen = source[rows] if isinstance(rows, slice) else cells.take(source, rows)
        return cells.python_texts(cells.as_text(chosen))

    def row_names(self, id_column: str | None, rows: Array | None = None) -> list[str]:
        """The ids of some or all rows; their numbers, from 0, where there is no id."""
        if id_column is None and self.summary.kind == "distances":
            id_column = first_identifier(self.summary)
        numbers = range(self.summary.rows) if rows is None else np.asarray(rows).tolist()
        if id_column is None:
            return [str(row) for row in numbers]
        texts = self.texts(id_column, None if rows is None else np.asarray(rows, np.int64))
        return [text.strip() or str(row) for text, row in zip(texts, numbers, strict=True)]

    def id_column(self, requested: str | None) -> str | None:
        """The column that names rows: the one requested, or else the first identifier."""
        if requested is not None and requested not in self.positions:
            raise unknown_column(requested, list(self.positions), "id_column")
        return requested or first_identifier(self.summary)

    def describe_rows(self, id_column: str | None, rows: Array) -> str:
        """These rows as a message names them: the first few numbers, and their ids."""
        id_column = self.id_column(id_column if id_column in self.positions else None)
        first = np.asarray(rows[:5])
        ids = None if id_column is None else self.row_names(id_column, first)
        return name_rows(first.tolist(), len(rows), ids)

    def _cells_of(self, name: str) -> Any:
        return self.cells.column(self.positions[self.column(name).name])


def _number_codes(values: Array, column: Column) -> tuple[Array, Array]:
    """Each value's place among the distinct ones, -1 for a gap, and those in order."""
    low, span = column.min or 0.0, (column.max or 0.0) - (column.min or 0.0)
    # Counting spares a sort.
    if column.whole and not column.missing and span < min(len(values), 2**30):
        steps = np.empty(len(values), np.int32)
        is_used = np.zeros(int(span) + 1, bool)

        def count(rows: slice) -> None:
            np.subtract(values[rows], low, out=steps[rows], dtype=np.float64, casting="unsafe")
            is_used.put(steps[rows], True)

        run_ahead(count, row_blocks(len(values), 2))
        codes = steps if is_used.all() else (np.cumsum(is_used) - 1).astype(np.int32).take(steps)
        return codes, (np.flatnonzero(is_used) + low).astype(values.dtype)
    values = np.ascontiguousarray(values)
    distinct = np.unique(values[values == values])
    codes = np.where(values == values, np.searchsorted(distinct, values), -1)
    return codes.astype(np.int32), distinct


def first_identifier(summary: TableSummary) -> str | None:
    arrays = summary.arrays
    return arrays.names[arrays.is_identifier.argmax()] if arrays.is_identifier.any() else None


def recode(codes: Array, names: Sequence[str], wanted: Sequence[str], unknown: int) -> Array:
    """Turn positions in `names` into positions in `wanted`. A code of -1 stays."""
    position = {name: index for index, name in enumerate(wanted)}
    return np.array([*(position.get(name, unknown) for name in names), -1], np.int32)[codes]


def unknown_column(name: str, known: Sequence[str], field: str | None = None) -> ProblemError:
    lowered = {other.lower()[:100]: other for other in known[:2000]}
    close = get_close_matches(name.lower()[:100], lowered, 1)
    hint = f" Did you mean {quoted(lowered[close[0]])}?" if close else ""
    return ProblemError(
        "unknown_column",
        f"{f'`{field}`: there' if field else 'There'} is no column {quoted(name)}.{hint} "
        f"The table has {name_columns(known) if known else 'no columns'}.",
    )


def map_matrix(path: Path, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0) -> Array:
    """A read-only array in a file that is being built."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", offset, tuple(shape)))


def write_cells(path: Path, schema: Any, batches: Any) -> None:
    import pyarrow as pa

    with SteadyWriter(path) as file, pa.ipc.new_stream(file, schema) as writer:
        for _ in map_ahead(writer.write_batch, batches, threads=1):
            pass  # one batch is written while the next is parsed


def map_cells(path: Path) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(pa.memory_map(os.fspath(path))).read_all()


def _read_footer(encoded: bytes) -> _Footer:
    version = encoded[: encoded.index(b",")].removeprefix(b'{"version":')
    require_known_format(int(version), "dataset")
    return _Footer.model_validate_json(encoded)
