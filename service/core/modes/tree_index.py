"""An `Index` for few columns: a k-d tree.

A leaf fills at most one wide vector, and is measured against a point by direct differences.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel
from service.core.spatial import kdtree
from service.core.spatial.kdtree import STACK_SIZE, KdTree, first_leaf, squared_gap_to_point

_LEAF = simd.WIDE_LANES
_LANE_NUMBERS = np.arange(_LEAF, dtype=np.float64)
_BATCH = 16  # points that go down the tree together, so that a wide leaf is fetched once
_BLOCK_VALUES = 2**20


class TreeIndex:
    def __init__(self, rows: Floats | KdTree) -> None:
        self._tree = rows if isinstance(rows, KdTree) else kdtree.build(rows, _LEAF)
        self.size = len(self._tree.rows) * len(self._tree.columns)
        # The fewer the columns, the fewer leaves a point opens, however many rows there are.
        opened = min(self.size, 2**11 * len(self._tree.columns) ** 2, 2**14)
        self._block_points = _BATCH * (_BLOCK_VALUES // _BATCH // opened)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        return cls(KdTree(*(arrays[name] for name in KdTree._fields)))

    def pull(self, points: Floats, radius: float) -> tuple[Ints, Floats]:
        tree, sums, limit = self._tree, self._sums, radius * radius
        counts, pulls = np.zeros(len(points), np.intp), np.zeros(points.shape)
        parallel.map_blocks(
            lambda a, b: _pull(tree, sums, points[a:b], limit, pulls[a:b], counts[a:b]),
            len(points),
            self._block_points,
        )
        return counts, pulls

    def nearest(self, x: Floats) -> tuple[Ints, Floats]:
        rows, squares = np.empty(len(x), np.int32), np.empty(len(x))

        def search_block(start: int, stop: int) -> None:
            points = np.asarray(x[start:stop], np.float64)
            _find_nearest(self._tree, points, rows[start:stop], squares[start:stop])

        parallel.map_blocks(search_block, len(x), 8 * self._block_points, max_blocks=256)
        return rows, squares

    def claims(self, radius: float) -> Ints:
        tree, count = self._tree, len(self._tree.rows)
        points, owners = np.empty((count, len(tree.columns))), np.full(count, -1, np.intp)
        points[tree.rows] = tree.columns[:, :count].T
        _claim(tree, points, radius * radius, owners)
        return owners

    def arrays(self) -> dict[str, Floats]:
        return self._tree._asdict()

    @cached_property
    def _sums(self) -> Floats:
        """(nodes, d), so that a window need not open the nodes that lie wholly inside it."""
        sums = np.zeros_like(self._tree.lower)
        _sum_nodes(self._tree, sums)
        return sums


@lean_kernel
def _sum_nodes(tree: KdTree, sums: Floats) -> None:
    """Sum each node's rows, measured from its lower corner, children before their parents."""
    for node in range(len(sums) - 1, -1, -1):
        for axis in range(sums.shape[1]):
            corner = tree.lower[node, axis]
            if node >= first_leaf(tree):
                for position in range(tree.starts[node], tree.stops[node]):
                    sums[node, axis] += tree.columns[axis, position] - corner
            else:
                for child in range(2 * node + 1, 2 * node + 3):
                    size = tree.stops[child] - tree.starts[child]
                    sums[node, axis] += sums[child, axis] + size * (
                        tree.lower[child, axis] - corner
                    )


@kernel
def _pull(
    tree: KdTree, sums: Floats, points: Floats, limit: float, pulls: Floats, counts: Ints
) -> None:
    """`Index.pull`, on one thread."""
    stack = np.empty((STACK_SIZE, 2), np.intp)
    for first in range(0, len(points), _BATCH):
        members = (1 << min(_BATCH, len(points) - first)) - 1
        _gather(tree, sums, points[first:], members, limit, stack, pulls[first:], counts[first:])


@inline_kernel
def _gather(
    tree: KdTree,
    sums: Floats,
    points: Floats,
    members: int,
    limit: float,
    stack: Ints,
    pulls: Floats,
    counts: Ints,
) -> None:
    """For each point whose bit is set, count the rows in its window and sum the offsets to them."""
    columns, lower, upper = tree.columns, tree.lower, tree.upper
    d, zero = points.shape[1], simd.splat_wide(0.0)
    stack[0, 0], stack[0, 1], waiting = 0, members, 1
    while waiting:
        waiting -= 1
        node, members, undecided = stack[waiting, 0], stack[waiting, 1], 0
        start, size = tree.starts[node], tree.stops[node] - tree.starts[node]
        while members:
            member = simd.lowest_bit(members)
            members &= members - 1
            nearest = farthest = 0.0
            for axis in range(d):
                below = lower[node, axis] - points[member, axis]
                above = points[member, axis] - upper[node, axis]
                nearest += max(below, above, 0.0) ** 2
                farthest += min(below, above) ** 2
            if nearest > limit:
                continue
            if farthest <= limit:
                counts[member] += size
                for axis in range(d):
                    corner = lower[node, axis] - points[member, axis]
                    pulls[member, axis] += sums[node, axis] + size * corner
            elif node < first_leaf(tree):
                undecided |= 1 << member
            else:
                inside = _leaf_squares(columns, start, size, points, member) <= simd.splat_wide(
                    limit
                )
                counts[member] += int(
                    simd.lane_sum(simd.select(inside, simd.splat_wide(1.0), zero))
                )
                for axis in range(d if simd.mask_bits(inside) else 0):
                    gaps = _leaf_gaps(columns, start, axis, points[member, axis])
                    pulls[member, axis] += simd.lane_sum(simd.select(inside, gaps, zero))
        if undecided:
            stack[waiting, 0], stack[waiting + 1, 0] = 2 * node + 2, 2 * node + 1
            stack[waiting, 1] = stack[waiting + 1, 1] = undecided
            waiting += 2


@kernel
def _find_nearest(tree: KdTree, points: Floats, rows: Ints, squares: Floats) -> None:
    """`Index.nearest`, on one thread. Of a node's children, the nearer is searched first."""
    nodes, gaps = np.empty(STACK_SIZE, np.intp), np.empty(STACK_SIZE)
    for member in range(len(points)):
        point, least, position = points[member], np.inf, 0
        nodes[0], gaps[0], waiting = 0, 0.0, 1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            if gaps[waiting] >= least:
                continue
            if node < first_leaf(tree):
                left = squared_gap_to_point(tree, 2 * node + 1, point)
                right = squared_gap_to_point(tree, 2 * node + 2, point)
                nearer = int(right < left)
                nodes[waiting], gaps[waiting] = 2 * node + 2 - nearer, max(left, right)
                nodes[waiting + 1], gaps[waiting + 1] = 2 * node + 1 + nearer, min(left, right)
                waiting += 2
                continue
            start = tree.starts[node]
            leaf = _leaf_squares(tree.columns, start, tree.stops[node] - start, points, member)
            square = simd.lane_min(leaf)
            if square < least:
                lane = simd.lowest_bit(simd.mask_bits(leaf <= simd.splat_wide(square)))
                least, position = square, start + lane
        rows[member], squares[member] = tree.rows[position], least


@kernel
def _claim(tree: KdTree, points: Floats, limit: float, owners: Ints) -> None:
    """`Index.claims`, given the tree of `points` and the squared radius."""
    stack = np.empty(STACK_SIZE, np.intp)
    for member in range(len(points)):
        stack[0], waiting = 0, int(owners[member] < 0)
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if squared_gap_to_point(tree, node, points[member]) > limit:
                continue
            if node < first_leaf(tree):
                stack[waiting], stack[waiting + 1] = 2 * node + 2, 2 * node + 1
                waiting += 2
                continue
            start, size = tree.starts[node], tree.stops[node] - tree.starts[node]
            leaf = _leaf_squares(tree.columns, start, size, points, member)
            inside = simd.mask_bits(leaf <= simd.splat_wide(limit))
            for lane in range(size):
                if inside >> lane & 1 and owners[tree.rows[start + lane]] < 0:
                    owners[tree.rows[start + lane]] = member


@inline_kernel
def _leaf_squares(columns: Floats, start: int, size: int, points: Floats, member: int) -> Floats:
    """The squared distances from a point to a leaf's rows; infinite in the lanes past them."""
    filled = simd.load_wide(_LANE_NUMBERS, 0) < simd.splat_wide(np.float64(size))
    squares: Floats = simd.select(filled, simd.splat_wide(0.0), simd.splat_wide(np.inf))
    for axis in range(len(columns)):
        gaps = _leaf_gaps(columns, start, axis, points[member, axis])
        squares = simd.multiply_add(gaps, gaps, squares)
    return squares


@inline_kernel
def _leaf_gaps(columns: Floats, start: int, axis: int, value: float) -> Floats:
    """The differences along one axis between a leaf's rows and `value`."""
    gaps: Floats = simd.load_wide(columns, axis * columns.shape[1] + start) - simd.splat_wide(value)
    return gaps
