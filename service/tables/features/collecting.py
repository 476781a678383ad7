"""Gather a matrix of features block by block: in memory, or if it is large in a nameless file."""

import math
import mmap
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from service.tables.blocks import (
    STRIPE_VALUES,
    Array,
    map_ahead,
    require_disk_room,
    row_blocks,
    run_ahead,
)
from service.tables.features.memory import IN_MEMORY_BYTES

_BLOCKS_PER_CHECK = 8  # of the room on the disk


def collect(
    write: Callable[[slice, Array], None],
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    features: int,
    scratch: Path | None,
) -> Array:
    """The matrix whose rows `write` fills in, a block at a time, from so many `features` each."""
    size, stripes = math.prod(shape) * dtype.itemsize, row_blocks(shape[0], features, STRIPE_VALUES)

    def write_stripe(stripe: slice, rows: Array) -> Array:
        for part in row_blocks(len(rows), features):
            write(slice(stripe.start + part.start, stripe.start + part.stop), rows[part])
        return rows

    if scratch is None or size <= IN_MEMORY_BYTES:
        x = np.empty(shape, dtype)
        run_ahead(lambda stripe: write_stripe(stripe, x[stripe]), stripes)
        return x

    def new_block(part: slice) -> Array:
        return write_stripe(part, np.empty((part.stop - part.start, shape[1]), dtype))

    require_disk_room(scratch, size)
    # Written, not mapped first: a full disk is then an error and not a crash.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for index, block in enumerate(map_ahead(new_block, row_blocks(shape[0], features))):
            if index % _BLOCKS_PER_CHECK == 0:  # Others may be writing too.
                require_disk_room(
                    scratch, min(size - file.tell(), _BLOCKS_PER_CHECK * block.nbytes)
                )
            file.write(block.data)
        file.flush()
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0))
