"""An `Index` for many columns, where no tree prunes: every point is measured against every row."""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.distance.pair import squared_distance
from service.core.distance.panels import PANEL, padded
from service.core.distance.space import SQUARED, coordinate_space
from service.core.distance.tiles import Tiles
from service.core.kmeans.nearest import nearest_centers
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel

_BLOCK_POINTS = 512
_CLAIMING_POINTS = 256
_CHUNK_ROWS = 2048
_CHUNK_VALUES = 2**19
_BLOCK_WORK = 2**24  # points × rows × columns that outweigh a thread hand-off and a set of tiles
_FEW_POINTS = 12  # So few are measured before tiles could be set up,
_LITTLE_WORK = 2**18  # and so is this much.
_FAR = 1e6  # times the squared radius: such rows would swamp a sum from which they are taken again


class TiledIndex:
    def __init__(self, rows: Floats) -> None:
        self._rows, self.size = rows, rows.size

    def pull(self, points: Floats, radius: float) -> tuple[Ints, Floats]:
        counts, pulls = np.zeros(len(points), np.intp), np.zeros(points.shape)

        def pull_block(first: int, last: int) -> None:
            block = points[first:last]
            for more_counts, more_pulls in parallel.map_blocks(
                lambda start, stop: _pull(block, self._rows[start:stop], radius * radius),
                len(self._rows),
                max(len(block), _BLOCK_WORK // block.size),
                max_blocks=16,
            ):
                counts[first:last] += more_counts
                pulls[first:last] += more_pulls

        parallel.map_blocks(pull_block, len(points), _BLOCK_POINTS, max_blocks=len(points))
        return counts, pulls

    def nearest(self, x: Floats) -> tuple[Ints, Floats]:
        found = nearest_centers(x, self._rows)
        return found.labels, found.squared_distances

    def claims(self, radius: float) -> Ints:
        owners, free = np.full(len(self._rows), -1), np.arange(len(self._rows))
        while len(free):
            rows = self._rows[free]
            near = _within(rows[:_CLAIMING_POINTS], rows, radius * radius)
            found = np.full(len(free), -1)
            _claim(near, found)
            owners[free] = free[found]
            free = free[found < 0]
        return owners

    def arrays(self) -> dict[str, Floats]:
        return {"seeds": self._rows}


def _pull(points: Floats, rows: Floats, limit: float) -> tuple[Ints, Floats]:
    counts, pulls = np.zeros(len(points), np.intp), np.zeros(points.shape)
    total = np.empty(points.shape[1])
    for some, _, chunk, squares in _tiles(points, rows, limit):
        _add_offsets(points[some], chunk, squares, limit, total, counts[some], pulls[some])
    return counts, pulls


def _within(points: Floats, rows: Floats, limit: float) -> Bools:
    """(points, rows): whether their squared distance is at most `limit`."""
    near = np.empty((len(points), len(rows)), np.bool_)

    def fill(start: int, stop: int) -> None:
        for some, first, chunk, squares in _tiles(points, rows[start:stop], limit):
            near[some, start + first :][:, : len(chunk)] = squares[:, : len(chunk)] <= limit

    parallel.map_blocks(fill, len(rows), max(2 * len(points), _BLOCK_WORK // points.size))
    return near


def _tiles(
    points: Floats, rows: Floats, limit: float
) -> Iterator[tuple[slice, int, Floats, Floats]]:
    """Yield some points, where a chunk of rows starts, the chunk, and their squared distances.

    Those are exact only as to their side of `limit`, and infinite up to a whole panel.
    """
    step = min(_CHUNK_ROWS, max(_BLOCK_POINTS, _CHUNK_VALUES // rows.shape[1]))
    for first in range(0, len(rows), step):
        count = len(chunk := rows[first : first + step])
        if len(points) <= _FEW_POINTS or count * points.size <= _LITTLE_WORK:
            chunk = np.asarray(chunk, np.float64)
            squares = np.full((len(points), padded(count)), np.inf)
            _measure(points, chunk, squares)
            yield slice(None), first, chunk, squares
            continue
        both = np.concatenate([chunk, points])
        tiles = Tiles(coordinate_space(both, SQUARED), limit=limit)
        for top in range(0, len(points), tiles.height):
            squares = tiles.tile(count + top, min(count + top + tiles.height, len(both)), 0, count)
            squares[:, count:] = np.inf
            yield slice(top, top + tiles.height), first, both[:count], squares


@lean_kernel
def _measure(points: Floats, rows: Floats, squares: Floats) -> None:
    """Write the squared distances between points and rows."""
    for row in range(len(rows)):
        for point in range(len(points)):
            squares[point, row] = squared_distance(rows, row, points, point)


@lean_kernel
def _add_offsets(
    points: Floats,
    rows: Floats,
    squares: Floats,
    limit: float,
    total: Floats,
    counts: Ints,
    pulls: Floats,
) -> None:
    """Add to each point's count and pull the rows whose square is within `limit`.

    Where most of a panel of rows is, the whole panel is added and the others are taken away.
    """
    one, zero = simd.splat_wide(1.0), simd.splat_wide(0.0)
    for first in range(0, len(rows), PANEL):
        is_summed = False
        for point in range(len(points)):
            panel = simd.load_wide(squares, point * squares.shape[1] + first)
            inside = panel <= simd.splat_wide(limit)
            chosen, sign = simd.mask_bits(inside), 1.0
            count = int(simd.lane_sum(simd.select(inside, one, zero))) if chosen else 0
            counts[point] += count
            if 2 * count > PANEL + 2 and simd.lane_max(panel) < _FAR * limit:
                if not is_summed:
                    _sum_panel(rows, first, total)
                    is_summed = True
                for axis in range(len(total)):
                    corner = rows[first, axis] - points[point, axis]
                    pulls[point, axis] += total[axis] + PANEL * corner
                chosen, sign = chosen ^ ((1 << PANEL) - 1), -1.0
            while chosen:
                row = np.uintp(first + simd.lowest_bit(chosen))
                chosen &= chosen - 1
                for axis in range(len(total)):
                    pulls[point, axis] += sign * (rows[row, axis] - points[point, axis])


@inline_kernel
def _sum_panel(rows: Floats, first: int, total: Floats) -> None:
    """Write the sum of a panel's offsets from its first row."""
    for axis in range(len(total)):
        total[axis] = 0.0
    for row in range(first + 1, first + PANEL):
        for axis in range(len(total)):
            total[axis] += rows[np.uintp(row), axis] - rows[np.uintp(first), axis]


@lean_kernel
def _claim(near: Bools, owners: Ints) -> None:
    """Let each of the first rows, in turn and if unclaimed, claim the unclaimed that are `near`."""
    for claimant in range(len(near)):
        if owners[claimant] < 0:
            for row in range(len(owners)):
                is_taken = near[claimant, row] & (owners[row] < 0)
                owners[row] = claimant if is_taken else owners[row]
