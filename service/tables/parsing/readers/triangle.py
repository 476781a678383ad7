"""Distance matrices that are laid out as rows of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from service.contract.base import Notice
from service.tables import cells
from service.tables.blocks import Array, SteadyWriter
from service.tables.limits import empty_table
from service.tables.messages import quoted
from service.tables.parsing.distances import bad_cell, invalid_distances, store_distances
from service.tables.parsing.inference import infer_readings, refuse_ambiguous
from service.tables.parsing.readers.layout import is_blank, is_remark, skipped_notice
from service.tables.parsing.sheet import Sheet, Source, batch_of
from service.tables.spelling import NumberStyle, looks_numeric, tidy
from service.tables.table import Table, map_matrix


def read_distances(source: Source, rows: Iterable[list[str]], warnings: list[Notice]) -> Table:
    """Store rows of cells: square or triangular, with names above, beside, both or neither."""
    rows = _trimmed(rows)
    head = list(islice(rows, 50))
    titles = _count_titles(head)
    if titles:
        warnings = [*warnings, skipped_notice(head[:titles], titles)]
    head = head[titles:]
    if not head:
        raise empty_table()
    labelled, has_header = _find_names(head, source.options.header)
    header = [tidy(cell) for cell in head.pop(0) if cell.strip()] if has_header else None
    spooled = _spool(source, chain(head, rows), labelled, _style(source, head))
    square = _fill_square(source, spooled)
    names = _agree_on_names(header, spooled.names if labelled else None, len(square))
    return store_distances(source, square, names, warnings)


def _trimmed(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    for row in rows:
        while row and not row[-1].strip():
            row.pop()
        if not is_blank(row):
            yield row


def _count_titles(head: list[list[str]]) -> int:
    """Comments, and lone cells that cannot be the empty first row of a named triangle."""
    for index, row in enumerate(head[:-1]):
        after = head[index + 1]
        starts_triangle = len(after) == 2 and (index + 2 == len(head) or len(head[index + 2]) == 3)
        starts_triangle &= looks_numeric(after[-1]) and not _is_zero(after[-1])
        lone = len(row) == 1 and not starts_triangle and not _is_zero(row[0])
        numeric_triangle = looks_numeric(row[0]) and len(after) == 2 and len(row) == 1
        if not (is_remark(row) or (lone and not numeric_triangle)):
            return index
    return max(0, len(head) - 1)


def _is_zero(cell: str) -> bool:
    value = NumberStyle().read(cell.replace(",", "."))
    return value is not None and abs(value) < 1e-6


def _find_names(head: list[list[str]], header: bool | None) -> tuple[bool, bool]:
    """Whether rows begin with a name, and whether the first row is names.

    Names that are numbers are told from distances by where the zero diagonal runs.
    """
    first = head[0]
    words = sum(not looks_numeric(cell) for cell in first[1:] if cell.strip() not in ("-", "NA"))
    if header is None and (words or not first[0].strip()):
        header = True
    corner = head[-1][0].strip()
    labelled = bool(corner) and not looks_numeric(corner) and len(head[-1]) > 1
    for skip in (0, 1) if header is None else (int(header),):
        for shift in (1,) if labelled else (0, 1):
            diagonal = [row[i + shift : i + shift + 1] for i, row in enumerate(head[skip:])]
            if diagonal and all(cell and _is_zero(cell[0]) for cell in diagonal):
                return bool(shift), bool(skip)
    return labelled, bool(header)


def _style(source: Source, head: list[list[str]]) -> NumberStyle:
    """The decimal mark, as for any other column of numbers."""
    sample = [cell for row in head for cell in row[1:200]] or ["0"]
    table = pa.Table.from_batches([batch_of([pa.array(sample, pa.string())])])
    readings = infer_readings(Sheet(table, None), source.markers, source.options.decimal)
    refuse_ambiguous(readings, ["distances"])
    return readings[0].style


@dataclass(frozen=True, slots=True)
class _Spooled:
    values: Array  # the rows end to end
    lengths: list[int]
    names: list[str]


def _spool(
    source: Source, rows: Iterable[list[str]], labelled: bool, style: NumberStyle
) -> _Spooled:
    path = source.folder / "rows"
    lengths: list[int] = []
    names: list[str] = []
    with SteadyWriter(path) as file:
        for number, row in enumerate(rows):
            if labelled:
                names.append(tidy(row.pop(0)))
            source.limits.check_columns(max(number + 1, len(row)))
            values = cells.read_numbers(pa.array(row, pa.string()), style, source.markers)
            if len(odd := np.flatnonzero(np.isinf(values))):
                found = f"holds {quoted(row[odd[0]])}, which is not a finite number"
                raise bad_cell(number, int(odd[0]), None, found)
            file.write(values.data)
            lengths.append(len(row))
    if not any(lengths):
        raise empty_table()
    return _Spooled(map_matrix(path, (sum(lengths),), np.dtype(np.float64)), lengths, names)


def _fill_square(source: Source, spooled: _Spooled) -> Array:
    """The rows as a square, with NaN for the cells that a triangle leaves out."""
    lengths, count = spooled.lengths, len(spooled.lengths)
    if set(lengths) == {count}:
        return spooled.values.reshape(count, count)
    is_triangle = lengths[0] < 2 and (count == 1 or lengths[1] == lengths[0] + 1)
    expected = [lengths[0] + row if is_triangle else count for row in range(count)]
    if lengths != expected:
        row = next(row for row in range(count) if lengths[row] != expected[row])
        raise invalid_distances(
            f"Of {count:,} rows, row {row} (counted from 0) has {lengths[row]:,} distances where "
            f"{expected[row]:,} are expected"
        )
    ends = np.cumsum(lengths)
    # Without a diagonal the first row is empty, and a file may leave it out.
    headless = lengths[0] == 1 and np.nanmedian(np.append(spooled.values[ends - 1], 0.0)) > 1e-6
    size, path = count + int(headless), source.folder / "square"
    with SteadyWriter(path) as file:
        for end, length in [(0, 0)] * int(headless) + list(zip(ends, lengths, strict=True)):
            file.write(
                np.append(spooled.values[end - length : end], [np.nan] * (size - length)).data
            )
    return map_matrix(path, (size, size), np.dtype(np.float64))


def _agree_on_names(
    header: list[str] | None, beside: list[str] | None, count: int
) -> list[str] | None:
    if header is not None and len(header) == count + 1:
        header = header[1:]  # the corner has a word of its own
    if beside is not None and len(beside) == count - 1 and header:
        return [header[-(count - 1) :][0] if len(header) < count else header[0], *beside]
    if header and beside and header != beside and sorted(header) == sorted(beside):
        raise invalid_distances("The columns are not in the same order as the rows")
    names = beside or header
    if names is not None and len(names) != count:
        raise invalid_distances(f"There are {len(names):,} names for {count:,} rows")
    return names
