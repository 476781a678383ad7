"""The spatial index: a balanced k-d tree in plain arrays (Friedman, Bentley and Finkel, 1977).

The rows are reordered so that every node covers consecutive *positions*. Nodes are numbered as in
a binary heap: the root is 0, node i has the children 2i + 1 and 2i + 2 and the parent (i − 1) // 2,
and all leaves lie on the last level, from left to right. A pass over the nodes in falling order
therefore visits children before parents. A search from the root reads:

    stack[0], waiting = 0, 1  # an int array of STACK_SIZE
    while waiting:
        waiting -= 1
        node = stack[waiting]
        if squared_gap_to_point(tree, node, point) > limit:
            continue
        if node < first_leaf(tree):
            stack[waiting], stack[waiting + 1] = 2 * node + 2, 2 * node + 1
            waiting += 2
        else:
            for position in range(tree.starts[node], tree.stops[node]):
                ...  # row tree.rows[position], at tree.columns[:, position]

Boxes prune well up to about eight columns, or more where the rows lie in tight groups.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel, spliced_kernel
from service.core.selection import select_least

STACK_SIZE = 64
"""No depth-first search holds more nodes than this."""

LANES = simd.FLOAT64_LANES
"""How many positions one vector of `KdTree.columns` holds."""

_SUBTREE_ROWS = 8192  # A subtree of this size is finished in one go, inside the cache.


class KdTree(NamedTuple):
    """Kernels take the whole tuple as one argument."""

    columns: Floats  # (d, n + padding) float64 by position; a wide vector may be loaded at any
    rows: Ints  # (n,) int32: the row of the input at each position
    starts: Ints  # (nodes,) int32: a node's first position
    stops: Ints  # (nodes,) int32: one past its last; no node is empty
    lower: Floats  # (nodes, d): the corners of the smallest box around a node's rows
    upper: Floats  # (nodes, d)


def build(x: Floats, leaf_size: int = 32) -> KdTree:
    """Index the rows of `x` (n ≥ 1), halving along the widest side until `leaf_size` (≥ 2) fit."""
    n, d = x.shape
    levels = _halvings(n, leaf_size) + 1
    nodes = 2**levels - 1
    tree = KdTree(
        columns=np.empty((d, n + simd.WIDE_LANES)),
        rows=np.arange(n, dtype=np.int32),
        starts=np.zeros(nodes, np.int32),
        stops=np.full(nodes, n, np.int32),
        lower=np.empty((nodes, d)),
        upper=np.empty((nodes, d)),
    )
    tree.columns[:, :n], tree.columns[:, n:] = x.T, 0
    grow = partial(_grow, tree, np.empty(n), np.empty(n, np.uint32))
    top_levels = min(_halvings(n, _SUBTREE_ROWS), levels - 1)
    for level in range(top_levels + 1):
        depth = 1 if level < top_levels else levels - top_levels
        parallel.map_items(partial(grow, depth), range(2**level - 1, 2 ** (level + 1) - 1))
    return tree


@inline_kernel
def first_leaf(tree: KdTree) -> int:
    """Nodes from this one on are leaves."""
    return len(tree.starts) // 2


@inline_kernel
def squared_gap_to_point(tree: KdTree, node: int, point: Floats) -> float:
    """No row of `node` has a smaller squared distance to `point`."""
    total = 0.0
    for axis in range(len(point)):
        gap = max(tree.lower[node, axis] - point[axis], point[axis] - tree.upper[node, axis], 0.0)
        total += gap * gap
    return total


@inline_kernel
def squared_gap(tree: KdTree, a: int, b: int) -> float:
    """No row of node `a` has a smaller squared distance to a row of node `b`."""
    lower, upper = tree.lower, tree.upper
    total = 0.0
    for axis in range(lower.shape[1]):
        gap = max(lower[a, axis] - upper[b, axis], lower[b, axis] - upper[a, axis], 0.0)
        total += gap * gap
    return total


def _halvings(count: int, size: int) -> int:
    """How often `count` rows must be halved until no part exceeds `size`."""
    return (-(-count // size) - 1).bit_length()


@lean_kernel
def _grow(tree: KdTree, keys: Floats, sources: Ints, depth: int, top: int) -> None:
    """Bound and split `depth` levels of nodes from `top` down.

    Touches only `top`'s own positions, also in the scratch arrays `keys` and `sources`.
    """
    for level in range(depth):
        for node in range(((top + 1) << level) - 1, ((top + 2) << level) - 1):
            axis = _bound(tree, node)
            if node < first_leaf(tree):
                start, stop = tree.starts[node], tree.stops[node]
                middle = (start + stop) // 2
                tree.starts[2 * node + 1], tree.stops[2 * node + 1] = start, middle
                tree.starts[2 * node + 2], tree.stops[2 * node + 2] = middle, stop
                if tree.lower[node, axis] < tree.upper[node, axis]:
                    _halve(tree, axis, start, stop, keys[start:stop], sources[start:stop])


@spliced_kernel
def _bound(tree: KdTree, node: int) -> int:
    """Set the box of `node` and return its widest axis."""
    widest, width = 0, 0.0
    for axis in range(len(tree.columns)):
        values = tree.columns[axis, tree.starts[node] : tree.stops[node]]
        lows = highs = simd.splat(values[0])
        whole = len(values) - len(values) % LANES
        for at in range(0, whole, LANES):
            lows = simd.minimum(lows, simd.load(values, at))
            highs = simd.maximum(highs, simd.load(values, at))
        low, high = simd.lane_min(lows), simd.lane_max(highs)
        for at in range(whole, len(values)):
            low, high = min(low, values[at]), max(high, values[at])
        tree.lower[node, axis], tree.upper[node, axis] = low, high
        if high - low > width:
            widest, width = axis, high - low
    return widest


@spliced_kernel
def _halve(tree: KdTree, axis: int, start: int, stop: int, keys: Floats, sources: Ints) -> None:
    """Reorder the positions so that the half with the lesser values on `axis` comes first."""
    for at in range(len(keys)):
        sources[at] = at
    select_least(tree.columns[axis, start:stop], sources, len(keys) // 2)
    for other in range(len(tree.columns)):
        if other != axis:
            _permute(tree.columns[other, start:stop], sources, keys)
    _permute(tree.rows[start:stop], sources, keys)


@spliced_kernel
def _permute(values: Floats, sources: Ints, scratch: Floats) -> None:
    """`values[:] = values[sources]`"""
    for at in range(len(values)):
        scratch[at] = values[sources[at]]
    for at in range(len(values)):
        values[at] = scratch[at]
