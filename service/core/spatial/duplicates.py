"""Finding equal rows, in linear time.

Rows are C-contiguous floats, or unsigned integers. −0 equals 0, and a NaN equals the same NaN.
"""

from typing import Any

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel, spliced_kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_VALUES = 2**17
_AHEAD = 16  # The table's entry for a row is fetched this many rows early.


def first_copies(rows: Floats) -> Ints:
    """For each row, the int32 number of the first row that equals it."""
    words = rows.view(f"u{rows.itemsize}")
    zero = np.array(-0.0, rows.dtype).view(words.dtype)[()]
    codes, firsts = np.empty(len(rows), np.uint32), np.empty(len(rows), np.int32)
    parallel.map_blocks(
        lambda start, stop: _hash(words[start:stop], zero, codes[start:stop]),
        len(rows),
        _BLOCK_VALUES // (rows.shape[1] + 2) + 1,
    )
    _look_up(words, zero, codes, np.full(2 << len(rows).bit_length(), -1, np.int32), firsts)
    return firsts


def distinct_rows(rows: Floats) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, rising, and each row's place in that list."""
    firsts = first_copies(rows)
    is_first = firsts == np.arange(len(rows), dtype=np.int32)
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1).take(firsts)


@spliced_kernel
def _value(word: Any, zero: Any) -> Any:
    """A cell's bits, with those of the other `zero` cleared."""
    return np.uint64(0) if word == zero else np.uint64(word)


@spliced_kernel
def _mixed(word: Any) -> Any:
    """Let the high bits of a word bear on the low ones, and those on all above them."""
    return (word ^ (word >> np.uint64(32))) * _GOLDEN


@lean_kernel
def _hash(words: Ints, zero: Any, codes: Ints) -> None:
    """Mix every bit of each row into its code. The cells are mixed apart, so they overlap."""
    for row in range(len(words)):
        code = salt = _GOLDEN
        for column in range(words.shape[1]):
            salt += _GOLDEN
            cell = _mixed(_value(words[row, column], zero) ^ salt)
            code += cell ^ (cell >> np.uint64(29))
        codes[row] = _mixed(code) >> np.uint64(32)


@lean_kernel
def _look_up(words: Ints, zero: Any, codes: Ints, table: Ints, firsts: Ints) -> None:
    """Find or enter each row in an open-addressed `table`, whose size is a power of two."""
    last = len(table) - 1
    for row in range(len(words)):
        simd.prefetch(table, np.int64(codes[min(row + _AHEAD, len(codes) - 1)]) & last)
        place = np.int64(codes[row]) & last
        while table[place] >= 0:
            other = table[place]
            if codes[other] == codes[row]:
                differs = False
                for at in range(words.shape[1]):
                    differs |= _value(words[row, at], zero) != _value(words[other, at], zero)
                if not differs:
                    break
            place = (place + 1) & last
        if table[place] < 0:
            table[place] = row
        firsts[row] = table[place]
