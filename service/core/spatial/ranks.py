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
from service.core.runtime.compiler import lean_kernel
from service.core.spatial.kdtree import KdTree, select_least

_STRIP_CELLS = 2**17
_ROUNDING = 1e-9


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
        sources = np.empty(count, np.uint32)
        for first in range(start, stop, len(tile)):
            last = min(first + len(tile), stop)
            fill_tile(self._space, first, last, panels, 0, count, tile)
            steps = np.linalg.norm(np.diff(self._space.rows[first:last], axis=0), axis=1)
            _select(tile, steps, sources, self._rank, squares[first:last])


@lean_kernel
def _select(tile: Floats, steps: Floats, sources: Ints, rank: int, squares: Floats) -> None:
    """Set `squares` to the `rank`-th least of the first `len(sources)` cells in each tile row.

    That distance differs between two rows by no more than the step between them, so only the cells
    in a shell around the previous row's answer need to be ordered. Overwrites the tile.
    """
    inner, outer = 0.0, np.inf
    for row in range(len(squares)):
        if row:
            radius, step = np.sqrt(squares[row - 1]), steps[row - 1]
            step += _ROUNDING * (radius + step)
            inner, outer = max(0.0, radius - step) ** 2, (radius + step) ** 2
        cells, inside, in_shell = tile[row], 0, np.uint64(0)
        for at in range(len(sources)):
            cell = cells[in_shell] = cells[at]
            inside += cell < inner
            in_shell += np.uint64((cell >= inner) & (cell <= outer))
        select_least(cells[:in_shell], sources, rank - inside)
        squares[row] = 0
        for at in range(rank - inside):
            squares[row] = max(squares[row], cells[at])
