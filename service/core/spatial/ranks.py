"""The distance from each point to its k-th nearest, for a k too large to list the neighbours.

The nodes of one level of a k-d tree serve as cells. Their boxes tell which cells can hold the
nearest k of any point in a given cell. All distances to those are measured, and the k-th selected.
"""

import itertools
import math

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import aligned_empty, fill_tile, padded, to_panels
from service.core.distance.space import SQUARED, coordinate_space
from service.core.progress import Progress
from service.core.runtime import parallel
from service.core.spatial.kdtree import KdTree

_STRIP_CELLS = 2**17


class RankedDistances:
    """For `rows` in the order of `tree`, each of which stands for `counts` rows of the data."""

    def __init__(self, rows: Floats, counts: Floats, tree: KdTree, rank: int) -> None:
        # Small cells have few candidates, but every cell is compared with every other.
        cell_size = max(rank // 16, math.isqrt(len(rows)) // 3, 128)
        level = min((len(rows) // cell_size).bit_length(), len(tree.starts).bit_length() - 1)
        cells = slice(2**level - 1, 2 ** (level + 1) - 1)
        self._space, self._rank = coordinate_space(rows, SQUARED), rank
        self._counts = np.minimum(counts, rank).astype(np.intp)
        self._starts, self._stops = tree.starts[cells], tree.stops[cells]
        self._lower, self._upper = tree.lower[cells].T.copy(), tree.upper[cells].T.copy()
        self._cell_counts = np.add.reduceat(self._counts, self._starts)

    def typical_candidates(self) -> float:
        """About how many distances `squares` will measure for each point."""
        sample = range(0, len(self._starts), max(1, len(self._starts) // 31))
        return float(np.mean([self._cell_counts[self._near(cell)].sum() for cell in sample]))

    def squares(self, progress: Progress) -> Floats:
        """Each point's squared distance to its `rank`-th nearest row, counting itself."""
        squares, finished = np.empty(self._space.size), itertools.count(1)

        def measure(cell: int) -> None:
            self._measure(cell, squares)
            progress(next(finished) / len(self._starts))

        parallel.map_items(measure, range(len(self._starts)))
        return squares

    def _near(self, cell: int) -> Ints:
        """The cells that come within a distance at which every point of `cell` has enough rows."""
        below = self._lower[:, cell, None] - self._upper
        above = self._lower - self._upper[:, cell, None]
        gaps = np.square(np.maximum(np.maximum(below, above), 0)).sum(axis=0)
        spans = np.square(np.minimum(below, above)).sum(axis=0)
        order = np.argsort(spans)
        enough = np.searchsorted(self._cell_counts[order].cumsum(), self._rank)
        return np.flatnonzero(gaps <= spans[order[enough]])

    def _measure(self, cell: int, squares: Floats) -> None:
        near = self._near(cell)
        sizes = self._stops[near] - self._starts[near]
        points = np.arange(sizes.sum()) + np.repeat(self._stops[near] - sizes.cumsum(), sizes)
        points = np.repeat(points, self._counts[points])
        panels, count = to_panels(self._space.rows.take(points, axis=0)), len(points)
        start, stop = int(self._starts[cell]), int(self._stops[cell])
        tile = aligned_empty(max(1, min(stop - start, _STRIP_CELLS // count)), padded(count))
        for first in range(start, stop, len(tile)):
            last = min(first + len(tile), stop)
            fill_tile(self._space, first, last, panels, 0, count, tile)
            distances = tile[: last - first, :count]
            distances.partition(self._rank - 1, axis=1)
            squares[first:last] = distances[:, self._rank - 1]
