"""CSV, TSV and whitespace-separated text."""

import codecs
import csv
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from operator import length_hint
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from service.contract.problem import ProblemError
from service.tables.blocks import SteadyWriter
from service.tables.limits import unreadable_file
from service.tables.messages import name_rows
from service.tables.parsing.readers.dialect import LONGEST_LINE, Dialect, find_dialect
from service.tables.parsing.readers.layout import HEAD_ROWS, Layout, find_layout
from service.tables.parsing.readers.rows import Body
from service.tables.parsing.readers.text import not_text
from service.tables.parsing.sheet import Sheet, Source

_HEAD_CHARACTERS = 1 << 19
_FEWEST_HEAD_LINES = 8
_SCANNED_BYTES = 1 << 18
_WIDEST_FOR_ARROW = 16384  # it reserves a whole block of memory for each column


def read_delimited(source: Source) -> Sheet:
    """Arrow parses a regular body. Python's reader takes the rest, and names its faults."""
    with _open(source) as file:
        head = _head_lines(file)
        dialect = find_dialect(head, source.options)
        source.limits.check_columns(_fewest_cells(head, dialect))
        rows, starts = _parse_head(head, dialect)
        layout = find_layout(rows, source.options.header, source.markers)
        first_line = starts[layout.start]
        sheet = None
        if not dialect.padded_quotes and layout.width <= _WIDEST_FOR_ARROW:
            sheet = _read_regular(source, dialect, layout, head, first_line)
        if sheet is None:
            file.seek(0)
            lines = islice(_lines(file), first_line, None)
            sheet = Body(source, layout).from_rows(dialect.rows(lines))
    _check_last_quote(source, sheet)
    return sheet


def delimited_rows(source: Source) -> Iterator[list[str]]:
    """Every row as it stands, whatever its length."""
    with _open(source) as file:
        dialect = find_dialect(_head_lines(file), source.options)
        file.seek(0)
        yield from dialect.rows(islice(_lines(file), dialect.skipped_lines, None))


@contextmanager
def _open(source: Source) -> Iterator[TextIO]:
    try:
        with source.path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise not_text("UTF-8") from None
    except csv.Error as error:
        raise unreadable_file("delimited text", str(error)) from None


def _lines(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, LONGEST_LINE), ""):
        if len(line) == LONGEST_LINE:
            raise unreadable_file("delimited text", f"a line is over {LONGEST_LINE >> 20} MiB long")
        yield line


def _head_lines(file: TextIO) -> list[str]:
    lines, size = [], 0
    for line in islice(_lines(file), HEAD_ROWS):
        lines.append(line)
        size += len(line)
        if size > LONGEST_LINE or (size > _HEAD_CHARACTERS and len(lines) >= _FEWEST_HEAD_LINES):
            break
    controls = sum(line[:1000].count(chr(code)) for line in lines[:8] for code in range(1, 9))
    if controls > 2:
        raise unreadable_file("a table", "it is not text, nor one of the formats that are read")
    return lines


def _fewest_cells(head: list[str], dialect: Dialect) -> int:
    """The most cells that a line certainly has, found without splitting it."""
    if dialect.delimiter == " ":
        return 0
    return max((line.count(dialect.delimiter) for line in head if '"' not in line), default=0)


def _parse_head(head: list[str], dialect: Dialect) -> tuple[list[list[str]], list[int]]:
    """The rows in these lines, and the line on which each begins, with one more for the end."""
    lines = iter(head[dialect.skipped_lines :])
    rows, starts = [], [dialect.skipped_lines]
    for row in dialect.rows(lines):
        rows.append(row)
        starts.append(len(head) - length_hint(lines))
    return rows, starts


def _read_regular(
    source: Source, dialect: Dialect, layout: Layout, head: list[str], first_line: int
) -> Sheet | None:
    """None unless every row has the table's width."""
    above, longest = head[:first_line], max(map(len, head))
    names = [str(index) for index in range(layout.width)]
    block_size = max(1 << 21, min(512 * longest, 32 << 20), 4 * longest)  # 32 are read ahead
    path, is_one_block = source.path, source.path.stat().st_size < block_size
    start = len(codecs.BOM_UTF8) if next(_blocks(path, 0, 3)) == codecs.BOM_UTF8 else 0
    start += sum(len(line.encode()) for line in above)
    has_quotes = any(b'"' in block for block in _blocks(path, start, _SCANNED_BYTES))
    if has_quotes and not is_one_block and any(line.endswith("\r\n") for line in head):
        sizes = range(block_size, block_size + 8)
        block_size = next((n for n in sizes if not _parts_line_end(path, start, n)), block_size)
    if dialect.delimiter == " " and not has_quotes:
        path, start = _single_spaced(source, start), 0
    with pa.OSFile(str(path)) as file:
        file.seek(start)
        try:
            batches: Any = arrow_csv.open_csv(
                file,
                arrow_csv.ReadOptions(
                    column_names=names, block_size=block_size, use_threads=not is_one_block
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    escape_char=dialect.escape or False,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=layout.width > 1,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            return Body(source, layout).from_batches(batches)
        except pa.ArrowInvalid:
            return None


def _blocks(path: Path, start: int, size: int) -> Iterator[bytes]:
    """Read, not mapped: searching gigabytes in one call would hold the GIL throughout."""
    with path.open("rb") as file:
        file.seek(start)
        yield from iter(partial(file.read, size), b"")


def _parts_line_end(path: Path, start: int, size: int) -> bool:
    """Whether blocks of this size part a quoted CR from its LF, which Arrow would then lose."""
    quotes = 0
    for block, following in pairwise(_blocks(path, start, size)):
        quotes += block.count(b'"')
        if quotes % 2 and block.endswith(b"\r") and following.startswith(b"\n"):
            return True
    return False


def _single_spaced(source: Source, start: int) -> Path:
    """A copy of the file from `start` on, with one space between cells and none around them."""
    target = source.folder / "spaced"
    with source.path.open("rb") as text, SteadyWriter(target) as file:
        text.seek(start)
        while lines := text.read(1 << 20) + text.readline(LONGEST_LINE):
            codes = np.frombuffer(lines.replace(b"\t", b" "), np.uint8)
            spaces = codes == ord(" ")
            codes = codes[~spaces | np.append(codes[1:] > ord(" "), True)]
            file.write(codes.tobytes().replace(b"\n ", b"\n").replace(b"\r ", b"\r").lstrip(b" "))
    return target


def _check_last_quote(source: Source, sheet: Sheet) -> None:
    """A quote that is never closed would swallow the remaining rows as one cell."""
    last = sheet.cells.column(sheet.cells.num_columns - 1)[-1].as_py() or ""
    if "\n" not in last.strip() and "\r" not in last.strip():
        return
    with source.path.open("rb") as file:
        file.seek(max(0, source.path.stat().st_size - 4096))
        if not file.read().rstrip(b"\r\n\t ,;|`").endswith(b'"'):
            raise ProblemError(
                "unreadable_file",
                f"A quote in {name_rows([sheet.cells.num_rows - 1], 1)} is never closed. Close "
                "it, or double it within a quoted cell.",
            )
