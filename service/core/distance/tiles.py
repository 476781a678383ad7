"""Blocks of distances for Python loops, by the vector kernel or, in many dimensions, by BLAS."""

import threading
from collections.abc import Iterator

import numpy as np

from service.core.arrays import Floats
from service.core.distance.panels import PANEL, aligned_empty, fill_tile, padded, to_panels
from service.core.distance.space import EUCLIDEAN, SQUARED, Space
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel, lean_kernel

_BLAS_COLUMNS = 96
_BLAS_ROWS = 256
_LANES = simd.VECTOR_BYTES // 8
# A squared distance below this share of the two squared norms has lost four digits or more.
_CANCELLED = 1e-4


class Tiles:
    """The distances among the rows of one space, accurate to about eleven digits or better.

    Threads may share it. Work on `height` rows at a time, so that a tile stays in the cache.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._scratch = threading.local()
        self._by_products = (
            space.code in (SQUARED, EUCLIDEAN)
            and space.rows.shape[1] >= _BLAS_COLUMNS
            and space.size >= _BLAS_ROWS
        )
        if self._by_products:
            self.height, self.width = 512, 1024
            self._centered = _centered(space.rows)
            self._norms = np.einsum("ij,ij->i", self._centered, self._centered)
        else:
            self.height, self.width = 128, 33 * PANEL  # A power of two would thrash the cache.
            self._panels = to_panels(space.rows)

    def tile(self, first: int, last: int, start: int, stop: int) -> Floats:
        """Rows `first` to `last` against rows `start` (a multiple of `PANEL`) to `stop`.

        The answer may have spare columns after these, and lasts until this thread's next call.
        """
        if not self._by_products:
            out = self._buffer(last - first, padded(stop - start))
            fill_tile(self.space, first, last, self._panels, start, stop, out)
            return out
        out = self._buffer(last - first, stop - start)
        np.matmul(self._centered[first:last], self._centered[start:stop].T, out=out)
        _finish_products(self.space, self._norms, first, start, out)
        return out

    def across(
        self, first: int, last: int, start: int, stop: int
    ) -> Iterator[tuple[int, int, Floats]]:
        """Cut a wide `tile` into pieces, and yield each one's start, stop and distances."""
        for left in range(start, stop, self.width):
            right = min(left + self.width, stop)
            yield left, right, self.tile(first, last, left, right)

    def strips(self) -> list[tuple[int, int]]:
        """The bounds of consecutive runs of `height` rows."""
        size = self.space.size
        return [(first, min(first + self.height, size)) for first in range(0, size, self.height)]

    def _buffer(self, height: int, width: int) -> Floats:
        memory: Floats | None = getattr(self._scratch, "memory", None)
        if memory is None or len(memory) < height * width:
            memory = self._scratch.memory = aligned_empty(height * width)
        return memory[: height * width].reshape(height, width)


def _centered(rows: Floats) -> Floats:
    """Rows about a typical value, less constant columns. Whole numbers stay whole, so exact."""
    sample = np.sort(rows[:: max(1, len(rows) // 32)], axis=0)
    centered = rows - sample[len(sample) // 2]
    varying = centered.any(axis=0)
    return centered if varying.all() else centered.compress(varying, axis=1)


@lean_kernel
def _finish_products(space: Space, norms: Floats, first: int, start: int, tile: Floats) -> None:
    """Turn dot products into distances in place, measuring anew those that cancelled."""
    code, rows, _ = space
    others = norms[start : start + tile.shape[1]]
    for i in range(len(tile)):
        line, own = tile[i], norms[first + i]
        doubtful = 0
        for j in range(len(line)):
            line[j] = own + others[j] - 2 * line[j]
            doubtful += line[j] < _CANCELLED * (own + others[j])
        if doubtful:
            for j in range(len(line)):
                if line[j] < _CANCELLED * (own + others[j]):
                    line[j] = squared_between(rows, first + i, start + j)
        if code == EUCLIDEAN:
            for j in range(len(line)):
                line[j] = np.sqrt(line[j])


@inline_kernel
def squared_between(rows: Floats, one: int, other: int) -> float:
    """The squared Euclidean distance of two float64 rows, by direct differences."""
    width = rows.shape[1]
    whole = width - width % _LANES
    lanes = simd.splat(0.0)
    for column in range(0, whole, _LANES):
        gaps = simd.load(rows, one * width + column) - simd.load(rows, other * width + column)
        lanes = simd.multiply_add(gaps, gaps, lanes)
    total: float = simd.lane_sum(lanes)
    for column in range(whole, width):
        gap = rows[one, column] - rows[other, column]
        total += gap * gap
    return total
