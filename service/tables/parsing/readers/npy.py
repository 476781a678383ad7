"""NumPy's `.npy` files. Nothing in them is ever unpickled."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from service.tables.blocks import Array
from service.tables.limits import empty_table, unreadable_file

NPY_SIGNATURE = b"\x93NUMPY"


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
