"""Blocks of distances for Python loops: by differences or, in many dimensions, by products."""

import threading
from collections.abc import Iterator

from service.core.arrays import Floats
from service.core.distance.panels import PANEL, aligned_empty, fill_tile, padded, to_panels
from service.core.distance.products import products_of, to_distances
from service.core.distance.space import EUCLIDEAN, SQUARED, Space

_PRODUCT_COLUMNS = 96
_PRODUCT_ROWS = 256


class Tiles:
    """The distances among the rows of one space, accurate to about eleven digits or better.

    Threads may share it. Work on `height` rows at a time, so that a tile stays in the cache.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._scratch = threading.local()
        by_products = (
            space.code in (SQUARED, EUCLIDEAN)
            and space.rows.shape[1] >= _PRODUCT_COLUMNS
            and space.size >= _PRODUCT_ROWS
        )
        self._products = products_of(space.rows) if by_products else None
        if self._products is None:
            self._panels = to_panels(space.rows)
        self.height = 512 if by_products else 128
        self.width = 33 * PANEL  # A power of two would thrash the cache.

    def tile(self, first: int, last: int, start: int, stop: int) -> Floats:
        """Rows `first` to `last` against rows `start` (a multiple of `PANEL`) to `stop`.

        The answer may have spare columns after these, and lasts until this thread's next call.
        """
        out = self._buffer(last - first, padded(stop - start))
        if self._products is None:
            fill_tile(self.space, first, last, self._panels, start, stop, out)
        else:
            self._products.fill(first, start, stop, out)
            to_distances(self.space, self._products.norms, first, start, stop, out)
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
