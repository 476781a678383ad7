"""Excel workbooks."""

import atexit
import errno
import os
import signal
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

import orjson

from service.contract.base import Notice
from service.contract.problem import ProblemError, listing
from service.process.machine import job_memory_bytes
from service.tables.blocks import disk_room
from service.tables.limits import empty_table, unreadable_file
from service.tables.messages import quoted
from service.tables.parsing.readers.layout import HEAD_ROWS, find_layout, is_blank
from service.tables.parsing.readers.rows import Body
from service.tables.parsing.sheet import Sheet, Source
from service.tables.spelling import looks_numeric

_CHILD = Path(__file__).with_name("workbook_child.py")
_BASE_MEMORY = 256 << 20
_MEMORY_PER_BYTE = 16  # of XML; a full sheet needs about 3
_MOST_MEMORY = job_memory_bytes() // 2
_SMALL_BYTES = 2 << 20  # of XML

_spare_children: list[subprocess.Popen[bytes]] = []
"""At most one that waits for the next workbook: starting takes longer than a small one does."""


def read_workbook(source: Source) -> Sheet:
    path, warnings = choose_sheet(source)
    rows = sheet_rows(path)
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, source.options.header, source.markers)
    layout.warnings.extend(warnings)
    sheet = Body(source, layout).from_rows(chain(head[layout.start :], rows))
    # Without such numbers, every point was typed as text, and may group thousands.
    return replace(sheet, typed_numbers=path.with_suffix(".fractions").exists())


def sheet_rows(path: Path) -> Iterator[list[str]]:
    """A sheet's rows from the first that is not blank."""
    with path.open("rb") as lines:
        yield from dropwhile(is_blank, map(orjson.loads, lines))


def choose_sheet(source: Source) -> tuple[Path, list[Notice]]:
    """The file of rows of the sheet that was asked for, or of the only one with data."""
    names = _extract(source)
    paths = {name: source.folder / f"sheet-{index}" for index, name in enumerate(names)}
    paths = {name: path for name, path in paths.items() if path.exists()}
    source.limits.check_bytes(sum(path.stat().st_size for path in paths.values()))
    if source.options.sheet is not None and not paths:
        raise ProblemError(
            "unknown_sheet",
            f"`sheet`: there is no sheet {quoted(source.options.sheet)}. The workbook has "
            f"{listing(list(map(quoted, names)), 20)}.",
        )
    ranks = {name: _rank(path) for name, path in paths.items()}
    best = [name for name in paths if ranks[name] == max(ranks.values()) > 0]
    if not best:
        raise empty_table()
    if len(best) > 1:
        raise ProblemError(
            "ambiguous_sheet",
            f"Several sheets hold data: {listing(list(map(quoted, best)), 20)}. Upload the file "
            "with `sheet` set to one of them.",
        )
    others = [quoted(name) for name in paths if ranks[name] and name != best[0]]
    message = f"Read the sheet {quoted(best[0])}, and not {listing(others)}. `sheet` picks another."
    return paths[best[0]], [Notice(code="sheet_chosen", message=message)] if others else []


def _rank(path: Path) -> int:
    """0 for an empty sheet, 1 for notes, 2 for a table of text, 3 for a table with numbers."""
    rows, with_numbers = [], 0
    for row in islice(sheet_rows(path), HEAD_ROWS):
        rows.append(row[:100])
        if (with_numbers := with_numbers + any(map(looks_numeric, rows[-1]))) == 2:
            return 3
    return 2 if sum(sum(map(bool, row)) > 1 for row in rows) >= 2 else min(1, len(rows))


def _extract(source: Source) -> list[str]:
    unpacked = _unpacked_bytes(source)
    memory = _BASE_MEMORY + min(source.limits.max_bytes, _MEMORY_PER_BYTE * unpacked)
    memory = min(memory, _MOST_MEMORY)
    room = max(0, min(source.limits.max_bytes, disk_room(source.folder)))
    child = _take_child()
    assert child.stdin and child.stdout
    request = [str(source.path), str(source.folder), memory, room, source.options.sheet]
    os.write(child.stdin.fileno(), orjson.dumps(request) + b"\n")
    answer = child.stdout.readline()
    if answer and unpacked <= _SMALL_BYTES and not _spare_children:
        _spare_children.append(child)
    else:
        child.communicate()  # ends it
    if child.returncode in (errno.ENOMEM, -signal.SIGABRT):
        raise ProblemError(
            "upload_too_large",
            "Unpacked, a sheet is far larger than its file, perhaps for a stray cell far from the "
            "table. Delete such cells, or save the sheet as CSV.",
            413,
        )
    if child.returncode == errno.EFBIG:
        source.limits.check_bytes(room + 1)
    if child.returncode in (errno.ENOSPC, errno.EFBIG):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if not answer:
        raise _not_a_workbook()
    names: list[str] = orjson.loads(answer)
    return names


def _take_child() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        if (spare := _spare_children.pop()).poll() is None:
            return spare
        spare.communicate()
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", str(_CHILD)]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


@atexit.register
def _end_spare_children() -> None:
    while _spare_children:
        _spare_children.pop().communicate()


def _unpacked_bytes(source: Source) -> int:
    """The archive's declared size, checked against the limit and then against its content."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            source.limits.check_bytes(size)
            methods = {member.compress_type for member in archive.infolist()}
            if not methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED} or archive.testzip():
                raise _not_a_workbook()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        raise _not_a_workbook() from None
    return size


def _not_a_workbook() -> ProblemError:
    reason = "it is damaged, or another kind of zip archive (`.zip`, `.npz`); send the file inside"
    return unreadable_file("an xlsx workbook", reason)
