"""Finding equal rows, in linear time."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def first_copies(rows: Floats) -> Ints:
    """For each float64 row, the number of the first row with the same bits."""
    words = rows.view(np.uint64)
    codes = np.empty(len(rows), np.uint32)
    parallel.map_blocks(lambda a, b: _hash(words[a:b], codes[a:b]), len(rows), 16384)
    firsts = np.empty(len(rows), np.int32)
    _look_up(words, codes, np.full(2 << len(rows).bit_length(), -1, np.int32), firsts)
    return firsts


@kernel
def _hash(words: Ints, codes: Ints) -> None:
    """Mix every bit of each row into its code."""
    for row in range(len(words)):
        code = _GOLDEN
        for column in range(words.shape[1]):
            code ^= words[row, column]
            code = (code ^ (code >> np.uint64(32))) * _GOLDEN
        codes[row] = ((code ^ (code >> np.uint64(32))) * _GOLDEN) >> np.uint64(32)


@kernel
def _look_up(words: Ints, codes: Ints, table: Ints, firsts: Ints) -> None:
    """Find or enter each row in an open-addressed `table`, whose size is a power of two."""
    for row in range(len(words)):
        place = np.int64(codes[row]) & (len(table) - 1)
        while table[place] >= 0:
            other = table[place]
            if codes[other] == codes[row]:
                differs = False
                for column in range(words.shape[1]):
                    differs |= words[row, column] != words[other, column]
                if not differs:
                    break
            place = (place + 1) & (len(table) - 1)
        if table[place] < 0:
            table[place] = row
        firsts[row] = table[place]
