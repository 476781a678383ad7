"""Uploads that are nothing but numbers of one type. Their matrix says it all, so no cells stay."""

import shutil
from collections.abc import Iterable

import numpy as np

from service.tables.blocks import Array, SteadyWriter, map_ahead, row_blocks
from service.tables.limits import empty_table
from service.tables.parsing.inline import stored_type
from service.tables.parsing.sheet import Source
from service.tables.parsing.summary import describe_matrix
from service.tables.suspicions import totals_notices
from service.tables.table import MATRIX_FILE, Table, map_matrix


def store_array(source: Source, array: Array) -> Table:
    """Keep the mapped array of a `.npy` file: the file itself, if its layout is already right."""
    array = array.reshape(len(array), -1)
    source.limits.check_columns(array.shape[1])
    offset = getattr(array, "offset", 0)
    is_right = array.dtype == stored_type(array.dtype) and array.flags.c_contiguous
    if not is_right or offset % 16 or source.markers.values:
        blocks = (array[rows] for rows in row_blocks(*array.shape))
        return store_blocks(source, blocks, array.dtype, None)
    shutil.move(source.path, source.folder / MATRIX_FILE)
    return _complete(source, array.shape, array.dtype, offset, None)


def store_blocks(
    source: Source, blocks: Iterable[Array], dtype: np.dtype[np.generic], names: list[str] | None
) -> Table:
    """Keep consecutive blocks of rows, whose numbers were uploaded as `dtype`."""
    rows = width = 0
    with SteadyWriter(source.folder / MATRIX_FILE) as file:

        def write(block: Array) -> tuple[int, ...]:
            with np.errstate(over="ignore"):
                stored = np.ascontiguousarray(block, stored_type(dtype))
            file.write(source.markers.blank(stored).data)
            return block.shape

        for shape in map_ahead(write, blocks, threads=1):  # while the next is read
            rows, width = rows + shape[0], shape[1]
    if not rows:
        raise empty_table()
    return _complete(source, (rows, width), dtype, 0, names)


def _complete(
    source: Source,
    shape: tuple[int, ...],
    dtype: np.dtype[np.generic],
    offset: int,
    names: list[str] | None,
) -> Table:
    path = source.folder / MATRIX_FILE
    matrix = map_matrix(path, shape, stored_type(dtype), offset)
    table = describe_matrix(matrix, names, boolean=dtype.kind == "b", markers=source.markers)
    if names is not None:
        table.summary.warnings += totals_notices(table)
    with path.open("ab") as file:
        table.write_footer(file, offset)
    return table
