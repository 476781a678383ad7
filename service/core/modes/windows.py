"""Searches of a k-d tree for mean shift: window means, nearest rows, and claims on neighbours.

A leaf fills at most one wide vector, and is measured against a point by direct differences.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel
from service.core.spatial import kdtree
from service.core.spatial.kdtree import STACK_SIZE, KdTree, first_leaf, squared_gap_to_point

_LEAF = simd.WIDE_LANES
_LANE_NUMBERS = np.arange(_LEAF, dtype=np.float64)
_BATCH = 16  # points that go down the tree together, so that a wide leaf is fetched once
_AT_REST = 1e-3  # a shift below this share of the bandwidth ends a climb
_BLOCK_VALUES = 2**20


class Windows(NamedTuple):
    """Rows indexed so that a window need not open the nodes that lie wholly inside it."""

    tree: KdTree
    sums: Floats  # (nodes, d): of each node's rows, measured from its lower corner


def index(x: Floats) -> KdTree:
    """A tree of the rows, padded so that a wide vector may be loaded at any position."""
    tree = kdtree.build(x, _LEAF)
    padding = np.zeros((x.shape[1], _LEAF))
    return tree._replace(columns=np.concatenate([tree.columns, padding], axis=1))


def index_windows(x: Floats) -> Windows:
    """Index the rows whose density is climbed."""
    tree = index(x)
    sums = np.zeros_like(tree.lower)
    _sum_nodes(tree, sums)
    return Windows(tree, sums)


def shift(windows: Windows, points: Floats, bandwidth: float, steps: int) -> tuple[Ints, Ints]:
    """Move each point, in place, to the mean of the rows within `bandwidth`, up to `steps` times.

    Returns the rows in each point's last window, and the steps after which it came to rest, or 0.
    """
    counts, rests = np.zeros(len(points), np.intp), np.zeros(len(points), np.intp)

    def shift_block(start: int, stop: int) -> None:
        block = slice(start, stop)
        _climb(
            windows.tree, windows.sums, points[block], bandwidth, steps, counts[block], rests[block]
        )

    parallel.map_blocks(shift_block, len(points), _block_points(windows.tree))
    return counts, rests


def nearest_rows(tree: KdTree, x: Floats, apart: bool = False) -> tuple[Ints, Floats]:
    """The indexed row nearest to each row of `x`, and the squared distance to it.

    With `apart`, a row at distance zero is passed over; if all are, the distance is infinite.
    """
    rows, squares = np.empty(len(x), np.int32), np.empty(len(x))

    def search_block(start: int, stop: int) -> None:
        points = np.asarray(x[start:stop], np.float64)
        _find_nearest(tree, points, apart, rows[start:stop], squares[start:stop])

    parallel.map_blocks(search_block, len(x), 8 * _block_points(tree), max_blocks=256)
    return rows, squares


def claim_neighbors(points: Floats, radius: float) -> Ints:
    """Each point's owner. In turn, each unclaimed point claims the unclaimed within `radius`."""
    owners = np.full(len(points), -1, np.intp)
    _claim(index(points), points, radius * radius, owners)
    return owners


def _block_points(tree: KdTree) -> int:
    return _BATCH * max(1, _BLOCK_VALUES // _BATCH // min(tree.columns.size, 2**14))


@lean_kernel
def _sum_nodes(tree: KdTree, sums: Floats) -> None:
    """Fill `Windows.sums`, children before their parents."""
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
def _climb(
    tree: KdTree,
    sums: Floats,
    points: Floats,
    bandwidth: float,
    steps: int,
    counts: Ints,
    rests: Ints,
) -> None:
    """`shift`, on one thread."""
    d, limit = points.shape[1], bandwidth * bandwidth
    pulls, stack = np.empty((_BATCH, d)), np.empty((STACK_SIZE, 2), np.intp)
    for first in range(0, len(points), _BATCH):
        size = min(_BATCH, len(points) - first)
        moving = (1 << size) - 1
        for step in range(1, steps + 1):
            for member in range(size):
                if moving >> member & 1:
                    counts[first + member] = 0
                    for axis in range(d):
                        pulls[member, axis] = 0.0
            _gather(tree, sums, points[first:], moving, limit, stack, pulls, counts[first:])
            for member in range(size):
                if moving >> member & 1:
                    moved = 0.0
                    for axis in range(d):
                        move = pulls[member, axis] / max(counts[first + member], 1)
                        points[first + member, axis] += move
                        moved += move * move
                    if moved <= _AT_REST * _AT_REST * limit:
                        rests[first + member] = step
                        moving ^= 1 << member
            if not moving:
                break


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
def _find_nearest(tree: KdTree, points: Floats, apart: bool, rows: Ints, squares: Floats) -> None:
    """`nearest_rows`, on one thread. Of a node's children, the nearer is searched first."""
    nodes, gaps = np.empty(STACK_SIZE, np.intp), np.empty(STACK_SIZE)
    excluded = simd.splat_wide(0.0 if apart else -1.0)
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
            allowed = simd.select(leaf > excluded, leaf, simd.splat_wide(np.inf))
            square = simd.lane_min(allowed)
            if square < least:
                lane = simd.lowest_bit(simd.mask_bits(allowed <= simd.splat_wide(square)))
                least, position = square, start + lane
        rows[member], squares[member] = tree.rows[position], least


@kernel
def _claim(tree: KdTree, points: Floats, limit: float, owners: Ints) -> None:
    """`claim_neighbors`, given the tree of `points` and the squared radius."""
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
