"""Writes a workbook's sheets out as JSON Lines, in a process of its own with a memory limit.

calamine holds a sheet as a dense grid, copies shared strings into it, and aborts when memory runs
out, so a small file could otherwise take the service down. It runs as a script, to start quickly,
and takes one request a line until its input ends:

    [WORKBOOK, FOLDER, MEMORY_BYTES, FILE_BYTES, SHEET or null]

It writes the rows of sheet `i` to `FOLDER/sheet-i`, and answers with a line of the sheet names. An
empty `sheet-i.fractions` says that some cell is a number, not text, and has a fraction. On failure
it exits, with an `errno` where one applies.
"""

import errno
import resource
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import orjson
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)


def _text(cell: object) -> str:
    if type(cell) is float:
        # Without an exponent, orjson spells a number as `repr` does, and several times faster.
        text = orjson.dumps(cell).decode() if 1e-4 <= abs(cell) < 1e15 else repr(cell)
        return text.removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.value if isinstance(cell, CellError) else str(cell)


def _write_sheets(path: Path, folder: Path, wanted: str | None) -> list[str]:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    sheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    for index, entry in enumerate(sheets):
        if entry.name == wanted or (wanted is None and entry.visible == SheetVisibleEnum.Visible):
            sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
            rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
            _write_rows(rows, folder / f"sheet-{index}")
    return [sheet.name for sheet in sheets]


def _write_rows(rows: Iterable[Sequence[object]], path: Path) -> None:
    fractions = False
    with path.open("wb") as lines:
        for row in rows:
            fractions = fractions or any(type(cell) is float and cell % 1 for cell in row)
            lines.write(orjson.dumps(list(map(_text, row))) + b"\n")
    if fractions:
        path.with_suffix(".fractions").touch()


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for path, folder, memory_bytes, file_bytes, wanted in map(orjson.loads, sys.stdin.buffer):
        for kind, most in (resource.RLIMIT_DATA, memory_bytes), (resource.RLIMIT_FSIZE, file_bytes):
            with suppress(ValueError):  # macOS refuses the first
                resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))
        try:
            names = _write_sheets(Path(path), Path(folder), wanted)
        except MemoryError:
            return errno.ENOMEM
        except CalamineError as error:
            return errno.ENOMEM if "limit exceeded" in str(error) else 1
        except OSError as error:
            return error.errno or 1
        sys.stdout.buffer.write(orjson.dumps(names) + b"\n")
        sys.stdout.buffer.flush()
    return 0


if __name__ == "__main__":
    sys.exit(main())
