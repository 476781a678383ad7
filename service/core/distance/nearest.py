"""A few rows against the many rows of another space, always by direct differences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL, fill_tile, padded, to_panels
from service.core.distance.space import Space
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import lean_kernel

_TILE_VALUES = 2**17
_SUMMED_ROWS = 4096
_BLOCK_STEPS = 2**23  # column differences that outweigh a thread hand-off
_LAYOUT_ROWS = 12  # Putting a row in a panel costs as much as measuring it against this many.


@dataclass(frozen=True, slots=True, eq=False)
class Nearest:
    """For each row, its nearest centre."""

    labels: Ints  # (n,) int32
    distances: Floats  # (n,)


def tiles_between(
    few: Space, many: Space, start: int, stop: int
) -> Iterator[tuple[int, int, Floats]]:
    """Yield `left, right, tile`: all of `few` against `many` from `left` to `right`, in turn.

    A tile may have spare columns, and lasts until the next is made.
    """
    per_row = max(few.size, many.rows.shape[1])
    width = padded(min(stop - start, max(PANEL, _TILE_VALUES // per_row)))
    tile = aligned_empty(few.size, width)
    for left in range(start, stop, width):
        right = min(left + width, stop)
        fill_tile(few, 0, few.size, to_panels(many.rows[left:right]), 0, right - left, tile)
        yield left, right, tile


def block_rows(few: Space) -> int:
    """How many rows to measure against `few` on one thread."""
    steps = (few.size + _LAYOUT_ROWS) * (few.rows.shape[1] + 16)
    return padded(max(1, _BLOCK_STEPS // steps))


def nearest_rows(centers: Space, space: Space) -> Nearest:
    """Place each row of `space`. Ties go to the lowest centre, alone or in any company."""
    nearest = Nearest(np.zeros(space.size, np.int32), np.full(space.size, np.inf))

    def place(start: int, stop: int) -> None:
        for left, right, tile in tiles_between(centers, space, start, stop):
            _keep_least(tile, nearest.labels[left:right], nearest.distances[left:right])

    parallel.map_blocks(place, space.size, block_rows(centers))
    return nearest


def distance_sums(space: Space, others: Space) -> Floats:
    """For each row of `space`, the sum of its distances to all of `others`."""
    sums = np.zeros(padded(space.size))

    def add_up(start: int, stop: int) -> None:
        for first in range(0, others.size, _SUMMED_ROWS):
            few = others.take(slice(first, first + _SUMMED_ROWS))
            for left, right, tile in tiles_between(few, space, start, stop):
                _add_rows(tile, sums[left : padded(right)])

    parallel.map_blocks(add_up, space.size, block_rows(others))
    return sums[: space.size]


@lean_kernel
def _add_rows(tile: Floats, sums: Floats) -> None:
    """Add each column's total to `sums`, which spans whole panels."""
    for j in range(0, len(sums), PANEL):
        total = simd.load_wide(sums, j)
        for row in range(len(tile)):
            total = total + simd.load_wide(tile, row * tile.shape[1] + j)
        simd.store(sums, j, total)


@lean_kernel
def _keep_least(tile: Floats, labels: Ints, least: Floats) -> None:
    """Lower `least` to each column's minimum, and note the row that holds it."""
    for center in range(len(tile)):
        line = tile[center]
        for j in range(len(labels)):
            closer = line[j] < least[j]
            labels[j] = center if closer else labels[j]
            least[j] = line[j] if closer else least[j]
