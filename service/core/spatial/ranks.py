"""The distance from each point to its k-th nearest, selected without listing the neighbours.

Every distance below a limit goes into a pool. Whenever that holds twice as many as are needed, the
greater ones are dropped and the limit falls. So a point costs time in proportion to k, not k².
Points are distinct, and each stands for `counts` rows. A point is its own first neighbour.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.selection import select_least
from service.core.spatial import kdtree
from service.core.spatial.kdtree import LANES, KdTree, first_leaf, squared_gap_to_point
from service.core.tally import tally

_STRIP_CELLS = 2**20
_BLOCK_POINTS = 512
_SAFELY, _UNDERFLOW = 1 + 1e-9, 1e-290


class _Pool(NamedTuple):
    rank: int
    values: Floats  # room for three times the rank, then for one vector being examined
    sources: Ints  # only for `select_least` to move


def ranked_by_tiles(space: Space, counts: Floats, rank: int, progress: Progress) -> Floats:
    """Each point's distance to its `rank`-th nearest row under any metric, from all pairs."""
    size, tiles, distances = space.size, Tiles(space), np.empty(space.size)
    copies, height = _copies(counts, rank), max(1, min(tiles.height, _STRIP_CELLS // size))

    def select(pool: _Pool, start: int, stop: int) -> None:
        for first in range(start, stop, height):
            last = min(first + height, stop)
            _select_in_rows(tiles.tile(first, last, 0, size), copies, pool, distances[first:last])

    _in_blocks(select, size, height, rank, progress)
    return distances


def ranked_by_tree(rows: Floats, counts: Floats, rank: int, progress: Progress) -> Floats:
    """Each point's squared Euclidean distance to its `rank`-th nearest row, in few dimensions."""
    tree = kdtree.build(rows, 32 if rows.shape[1] <= 4 else 64)
    copies, squares = _copies(counts.take(tree.rows), rank), np.empty(len(rows))

    def select(pool: _Pool, start: int, stop: int) -> None:
        point, stack = np.zeros(rows.shape[1]), np.empty(kdtree.STACK_SIZE, np.int64)
        _select_in_tree(tree, copies, pool, start, stop, point, stack, squares)

    _in_blocks(select, len(rows), _BLOCK_POINTS, rank, progress)
    return squares


def _copies(counts: Floats, rank: int) -> Ints:
    return np.minimum(counts, rank).astype(np.int32)


def _in_blocks(
    select: Callable[[_Pool, int, int], None], size: int, block: int, rank: int, progress: Progress
) -> None:
    advance = tally(progress, size)

    def run(start: int, stop: int) -> None:
        select(_Pool(rank, np.empty(3 * rank + LANES), np.empty(3 * rank, np.uint32)), start, stop)
        advance(stop - start)

    parallel.map_blocks(run, size, block)


@lean_kernel
def _select_in_rows(tile: Floats, copies: Ints, pool: _Pool, distances: Floats) -> None:
    """Set `distances` to the value of the pool's rank in each row of the tile."""
    for row in range(len(distances)):
        count, limit = 0, np.inf
        for first in range(0, len(copies), PANEL):
            cells = simd.load_wide(tile, row * tile.shape[1] + first)
            hits = simd.mask_bits(cells < simd.splat_wide(limit))
            hits &= (1 << min(PANEL, len(copies) - first)) - 1
            while hits:
                other = first + simd.lowest_bit(hits)
                hits &= hits - 1
                count, limit = _enter(pool, count, limit, tile[row, other], copies[other])
        distances[row] = _trim(pool, count)


@lean_kernel
def _select_in_tree(
    tree: KdTree,
    copies: Ints,
    pool: _Pool,
    start: int,
    stop: int,
    point: Floats,
    stack: Ints,
    squares: Floats,
) -> None:
    """Fill `squares` for the rows at some positions.

    The answer exceeds the previous point's by no more than the step between the two, which is
    short in the tree's order. That gives the first limit.
    """
    radius = np.inf
    for position in range(start, stop):
        step = 0.0
        for axis in range(len(point)):
            step += (tree.columns[axis, position] - point[axis]) ** 2
            point[axis] = tree.columns[axis, position]
        count, limit = 0, (radius + np.sqrt(step)) ** 2 * _SAFELY + _UNDERFLOW
        stack[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if squared_gap_to_point(tree, node, point) >= limit:
                continue
            if node < first_leaf(tree):
                beyond = position >= tree.stops[2 * node + 1]
                stack[waiting], stack[waiting + 1] = 2 * node + 2 - beyond, 2 * node + 1 + beyond
                waiting += 2
            else:
                count, limit = _enter_leaf(tree, node, point, copies, pool, count, limit)
        squares[tree.rows[position]] = _trim(pool, count)
        radius = np.sqrt(squares[tree.rows[position]])


@spliced_kernel
def _enter_leaf(
    tree: KdTree, leaf: int, point: Floats, copies: Ints, pool: _Pool, count: int, limit: float
) -> tuple[int, float]:
    """`_enter` each of the leaf's squared distances to `point` that is below the limit."""
    stop, measured = tree.stops[leaf], len(pool.values) - LANES
    for first in range(tree.starts[leaf], stop, LANES):
        total = simd.splat(0.0)
        for axis in range(len(point)):
            others = simd.load(tree.columns, axis * tree.columns.shape[1] + first)
            gaps = simd.load_splat(point, axis) - others
            total = simd.multiply_add(gaps, gaps, total)
        hits = simd.mask_bits(total < simd.splat(limit)) & ((1 << min(LANES, stop - first)) - 1)
        simd.store(pool.values, measured, total)
        while hits:
            lane = simd.lowest_bit(hits)
            hits &= hits - 1
            square = pool.values[np.uint64(measured + lane)]
            count, limit = _enter(pool, count, limit, square, copies[np.uint64(first + lane)])
    return count, limit


@spliced_kernel
def _enter(pool: _Pool, count: int, limit: float, value: float, copies: int) -> tuple[int, float]:
    """Add `copies` of a value to the first `count`, and return the new count and limit."""
    pool.values[np.uint64(count)] = value
    for place in range(count + 1, count + copies):
        pool.values[place] = value
    if count + copies <= 2 * pool.rank:
        return count + copies, limit
    return pool.rank, _trim(pool, count + copies)


@lean_kernel
def _trim(pool: _Pool, count: int) -> float:
    """Move the `rank` least of the first `count` values to the front, and return the greatest."""
    select_least(pool.values[:count], pool.sources, pool.rank)
    greatest = 0.0
    for value in pool.values[: pool.rank]:
        greatest = value if value > greatest else greatest
    return greatest
