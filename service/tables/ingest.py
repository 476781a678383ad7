"""Parsing an upload, once, into a dataset's folder."""

import gzip
from pathlib import Path

import numpy as np

from service.contract.dataset import ReadOptions, TableSummary
from service.tables.inline import matrix_table


def ingest_file(
    upload: Path, options: ReadOptions, folder: Path, *, max_bytes: int, max_columns: int
) -> TableSummary:
    """Read `upload` and write its table into the empty `folder`."""
    content = upload.read_bytes()
    upload.write_bytes(gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content)
    if content.startswith(b"\x93NUMPY"):
        table = matrix_table(np.load(upload))
    else:
        table = matrix_table(np.loadtxt(upload, delimiter=",", skiprows=1, ndmin=2))
    table.save(folder)
    return table.summary
