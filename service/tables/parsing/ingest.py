"""Parsing an upload, once, into a dataset's folder.

Readers are imported when a file needs them, so that an idle service does not hold PyArrow.
"""

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from isal import igzip, isal_zlib

from service.contract.base import Notice
from service.contract.dataset import FileFormat, ReadOptions, TableSummary
from service.tables.blocks import SteadyWriter
from service.tables.limits import UploadLimits, empty_table, unreadable_file
from service.tables.messages import quoted
from service.tables.parsing.matrices import store_array
from service.tables.parsing.readers import npy
from service.tables.parsing.sheet import Sheet, Source
from service.tables.spelling import Markers
from service.tables.suspicions import ends_in_totals
from service.tables.table import CELLS_FILE, MATRIX_FILE, Table

_LITTLE_MEMORY = 1 << 20
_MUCH_CACHE = 64 << 20
_GZIP = b"\x1f\x8b"
_SIGNATURES: dict[bytes, FileFormat] = {
    npy.NPY_SIGNATURE: "npy",
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
}
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file; save it as xlsx or CSV",
    b"\x80\x02": "a pickle, which is never opened",
    b"\x80\x03": "a pickle, which is never opened",
    b"\x80\x04": "a pickle, which is never opened",
    b"\x80\x05": "a pickle, which is never opened",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
    b"%PDF-": "a PDF",
    b"<!DOCTYPE": "a web page",
    b"<?xml": "XML",
    _GZIP: "gzipped twice",
}
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?(?:\s|(?://|```).*\n)*+(?:\{\s*["}]|\[\s*[-\d"\[\]{ntfN])')


def ingest_file(
    upload: Path, options: ReadOptions, folder: Path, *, max_bytes: int, max_columns: int
) -> TableSummary:
    """Read `upload`, which may be moved, and write its table into the empty `folder`."""
    limits = UploadLimits(max_bytes, max_columns)
    limits.check_bytes(upload.stat().st_size)
    source = Source(upload, options, Markers.parse(options.missing_values), limits, folder)
    try:
        if _head(upload).startswith(_GZIP):
            source = replace(source, path=_gunzip(source))
        kind = options.format or _binary_format(_head(source.path))
        read = _read_distances if options.kind == "distances" else _read_table
        summary = read(source, kind).summary
    finally:
        _delete_passing_files(folder)
        if sum(file.stat().st_size for file in folder.iterdir()) > _LITTLE_MEMORY:
            _return_freed_memory()
    if all(column.type == "number" and not column.identifier for column in summary.columns):
        _uncache(folder / CELLS_FILE)
    return summary


def _delete_passing_files(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in (MATRIX_FILE, CELLS_FILE):
            path.unlink()


def _return_freed_memory() -> None:
    """The allocators would otherwise keep it, and the idle service would stay large."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
        arrow.system_memory_pool().release_unused()


def _uncache(path: Path) -> None:
    """Free the page cache of a large file that jobs will not read, for the next upload to reuse."""
    if hasattr(os, "posix_fadvise") and path.exists() and path.stat().st_size > _MUCH_CACHE:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        if head := file.read(4096):
            return head
    raise empty_table()


def _gunzip(source: Source) -> Path:
    target = source.folder / "unpacked"
    try:
        packed = igzip.open(source.path)  # type: ignore[no-untyped-call]
        with packed, SteadyWriter(target) as file:
            while chunk := packed.read(1 << 20):
                source.limits.check_bytes(file.tell() + len(chunk))
                file.write(chunk)
    except (igzip.BadGzipFile, EOFError, isal_zlib.error):  # type: ignore[misc]
        raise unreadable_file("gzip", "it is damaged or cut short") from None
    return target


def _binary_format(head: bytes) -> FileFormat | None:
    """None for text, whose format shows only once it is decoded."""
    for signature, description in _NOT_READ.items():
        if head.startswith(signature):
            raise unreadable_file("a table", f"it is {description}")
    return next(
        (kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None
    )


def _is_json(source: Source, kind: FileFormat | None) -> bool:
    return kind in ("json", "jsonl") if kind else _JSON.match(_head(source.path)) is not None


def _read_table(source: Source, kind: FileFormat | None) -> Table:
    if kind == "npy" and npy.is_numeric(array := npy.map_npy(source.path)):
        return store_array(source, array)
    from service.tables.parsing.build import build_table

    settings = source.limits, source.markers, source.options.decimal, source.folder
    sheet = _read_sheet(source, kind)
    if isinstance(sheet, Table):
        return sheet
    table = build_table(sheet, *settings)
    if sheet.padded and ends_in_totals(table):
        return build_table(_without_totals(source, sheet, table), *settings)
    return table


def _without_totals(source: Source, sheet: Sheet, table: Table) -> Sheet:
    """The sheet stored again, less its last row. Only the table's numbers could expose it."""
    last = table.summary.rows - 1
    label = table.texts(table.summary.columns[0].name, slice(last, None))[0]
    message = f"Skipped the last row, {quoted(label)}, which is the sum of the rows above it."
    for name in (CELLS_FILE, MATRIX_FILE):
        (source.folder / name).unlink()  # both are mapped, so they must not be overwritten
    return replace(
        sheet,
        cells=source.store(sheet.cells.slice(0, last).to_batches()),
        warnings=[*sheet.warnings, Notice(code="totals_skipped", message=message)],
    )


def _read_sheet(source: Source, kind: FileFormat | None) -> Sheet | Table:
    """A finished table, where the reader finds nothing left to infer."""
    from service.tables.parsing.readers import columnar, delimited, records, text, workbook

    if kind == "npy":
        return columnar.read_array(source, npy.map_npy(source.path))
    if kind == "parquet":
        return columnar.read_parquet(source)
    if kind == "arrow":
        return columnar.read_arrow(source)
    if kind == "xlsx":
        return workbook.read_workbook(source)
    source, warnings = text.as_utf8(source)
    read = records.read_json if _is_json(source, kind) else delimited.read_delimited
    sheet = read(source)
    return replace(sheet, warnings=warnings + sheet.warnings)


def _read_distances(source: Source, kind: FileFormat | None) -> Table:
    from service.tables.parsing import distances
    from service.tables.parsing.readers import delimited, records, text, triangle, workbook

    if kind == "npy" and npy.is_numeric(array := npy.map_npy(source.path)):
        return distances.store_distances(source, array)
    if kind == "xlsx":
        path, warnings = workbook.choose_sheet(source)
        return triangle.read_distances(source, workbook.sheet_rows(path), warnings)
    if kind in ("npy", "parquet", "arrow"):
        (inner := source.folder / "square table").mkdir()
        return distances.store_table(source, _read_table(replace(source, folder=inner), kind))
    source, warnings = text.as_utf8(source)
    read = records.json_rows if _is_json(source, kind) else delimited.delimited_rows
    return triangle.read_distances(source, read(source), warnings)
