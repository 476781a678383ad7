"""NumPy's `.npy` files. Nothing in them is ever unpickled."""

import shutil
from pathlib import Path
from tokenize import TokenError

import numpy as np

from service.tables.blocks import Array, SteadyWriter, row_blocks
from service.tables.limits import empty_table, unreadable_file
from service.tables.parsing.inline import stored_type
from service.tables.parsing.sheet import Source
from service.tables.parsing.summary import describe_matrix
from service.tables.table import MATRIX_FILE, Table, map_matrix


def map_npy(path: Path) -> Array:
    """The file's array, of one or two dimensions."""
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, SyntaxError, OverflowError, TokenError, RecursionError):
        reason = "it is damaged, cut short, or holds Python objects; save an array of numbers"
        raise unreadable_file(".npy", reason) from None
    if array.ndim not in (1, 2):
        reason = f"its shape is {array.shape}; reshape it to (rows, columns)"
        raise unreadable_file(".npy", reason)
    if not array.size or not array.itemsize:
        raise empty_table()
    return array


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf"


def store_matrix(source: Source, array: Array) -> Table:
    """Keep a numeric array as a dataset: the file itself, if its layout is already right."""
    array = array.reshape(len(array), -1)
    markers = source.markers
    source.limits.check_columns(array.shape[1])
    dtype, target, offset = (
        stored_type(array.dtype),
        source.folder / MATRIX_FILE,
        getattr(array, "offset", 0),
    )
    if (
        array.dtype == dtype
        and array.flags.c_contiguous
        and offset % 16 == 0
        and not markers.values
    ):
        shutil.move(source.path, target)
    else:
        offset = 0
        with SteadyWriter(target) as file, np.errstate(over="ignore"):
            for rows in row_blocks(*array.shape):
                file.write(markers.blank(np.ascontiguousarray(array[rows], dtype)).data)
    matrix = map_matrix(target, array.shape, dtype, offset)
    table = describe_matrix(matrix, boolean=array.dtype == bool, markers=markers)
    with target.open("ab") as footer:
        table.write_footer(footer, offset)
    return table
