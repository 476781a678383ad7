"""Blocks of distances for Python loops: by differences or, in many dimensions, by products."""

import threading
from collections.abc import Iterator

import numpy as np

from service.core.arrays import Floats
from service.core.distance.panels import PANEL, fill_tile, padded, to_panels
from service.core.distance.products import Need, products_of, to_distances
from service.core.distance.space import WIDE_COLUMNS, Space
from service.core.runtime.alignment import aligned_empty

_FEW_ROWS, _LITTLE_WORK = 256, 2**25  # Together, done before a second thread is awake.


class Tiles:
    """The distances among the rows of one space, to about eleven digits or better.

    `rough` allows six digits. With a `limit`, they need only lie on the right side of it.
    Threads may share it. Work on `height` rows at a time, so that a tile stays in the cache.
    """

    def __init__(self, space: Space, rough: bool = False, limit: float | None = None) -> None:
        self.space, need = space, Need(rough, limit)
        self._scratch = threading.local()
        self._products = products_of(space, need)
        self.height = _strip_height(space, by_products=self._products is not None)
        self.width = 33 * PANEL  # A power of two would thrash the cache.
        if self._products is None:
            self._panels = to_panels(space.rows)
        else:
            self._doubt = need.doubt(self._products.norms.dtype.type, space.rows.shape[1])

    def tile(self, first: int, last: int, start: int, stop: int) -> Floats:
        """Rows `first` to `last` against rows `start` (a multiple of `PANEL`) to `stop`.

        The answer may have spare columns after these, and lasts until this thread's next call.
        """
        space, products, shape = self.space, self._products, (last - first, padded(stop - start))
        out = self._buffer("distances", shape, np.float64)
        if products is None:
            fill_tile(space, first, last, self._panels, start, stop, out)
            return out
        dots = self._buffer("products", shape, products.norms.dtype.type)
        products.fill(first, start, stop, dots)
        to_distances(space, products.norms, self._doubt, first, start, stop, dots, out)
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

    def _buffer(self, name: str, shape: tuple[int, int], dtype: type[np.floating]) -> Floats:
        memory: Floats | None = getattr(self._scratch, name, None)
        cells = shape[0] * shape[1]
        if memory is None or len(memory) < cells:
            memory = aligned_empty(cells, dtype=dtype)
            setattr(self._scratch, name, memory)
        return memory[:cells].reshape(shape)


def _strip_height(space: Space, by_products: bool) -> int:
    size, width = space.rows.shape
    if size <= _FEW_ROWS and size * size * width <= _LITTLE_WORK:
        return _FEW_ROWS
    if not by_products:
        return 128
    # BLAS gains from tall strips, but threads need a few to share.
    return min(512 if width >= WIDE_COLUMNS else 256, padded(-(-size // 4)))
