"""Joining near rows through the k-d tree, by a walk over pairs of nodes.

A pair is skipped when it is too far apart, or when both nodes are *whole*, which means known to lie
within one set, and that set is the same. So dense regions cost no more than sparse ones. Sets are
over the tree's positions, and each leaf is one panel of the distance layer.

The first node of a pair is split down to its leaves before the second. A leaf's rows then face the
other's boxes one by one, which in many columns rules out far more than its own box would.
"""

import itertools
from typing import Any

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.distance import space as codes
from service.core.distance.panels import PANEL, fill_tile, set_slot
from service.core.distance.space import Space
from service.core.runtime import simd
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import inline_kernel, kernel
from service.core.spatial import kdtree
from service.core.spatial.kdtree import KdTree, first_leaf, squared_gap
from service.core.trees.union_find import find, union

_BRANCHES = 16
_SAFELY = 1 + 1e-9


class Boxes:
    """An index over rows with coordinates, for one limit."""

    def __init__(self, space: Space, limit: float) -> None:
        self._tree = tree = kdtree.build(space.rows, PANEL)
        self.order, self.node_count = tree.rows, len(tree.starts)
        self._space = space._replace(rows=np.empty_like(space.rows))
        self._panels = aligned_empty(self.node_count // 2 + 1, space.rows.shape[1], PANEL)
        self._mates = np.empty(space.size, np.int64)
        self._limit, self._reach = limit, _squared_reach(space, limit) * _SAFELY

    def branches(self) -> range:
        """Subtrees that share out the rows."""
        count = min(_BRANCHES, len(self._panels))
        return range(count - 1, 2 * count - 1)

    def near_pairs(self, nodes: range) -> list[tuple[int, int]]:
        """The pairs of `nodes` between which there can be an edge."""
        pairs = itertools.combinations(nodes, 2)
        return [pair for pair in pairs if squared_gap(self._tree, *pair) <= self._reach]

    def link_within(self, branch: int, parents: Ints, whole: Bools) -> float:
        """Join the near rows of one branch, touching nothing outside it. This comes first.

        Returns the distances measured between its leaves, as a share of its pairs of rows.
        """
        leaves = len(self._panels) // len(self.branches())
        first = (branch + 1) * leaves - 1
        _link_leaves(
            self._tree,
            self._space,
            self._panels,
            self._mates,
            self._limit,
            first,
            leaves,
            parents,
            whole,
        )
        measured, size = 0, int(self._tree.stops[branch] - self._tree.starts[branch])
        while leaves > 1:
            siblings = np.arange(first, first + leaves).reshape(-1, 2)
            measured += self._link(siblings, parents, whole)
            first, leaves = (first - 1) // 2, leaves // 2
        return 2 * measured / size**2

    def link(self, one: int, other: int, parents: Ints, whole: Bools) -> None:
        """Join the near rows of two branches."""
        self._link(np.array([[one, other]]), parents, whole)

    def _link(self, pairs: Ints, parents: Ints, whole: Bools) -> int:
        return _link_nodes(
            self._tree,
            self._space,
            self._panels,
            self._mates,
            self._limit,
            self._reach,
            pairs,
            parents,
            whole,
        )


def _squared_reach(space: Space, limit: float) -> float:
    """No pair within the limit has a larger squared Euclidean distance."""
    if space.code == codes.SQUARED:
        return limit
    power = {codes.MANHATTAN: 1.0, codes.CHEBYSHEV: np.inf}.get(space.code) or space.constants[0]
    return limit * limit * float(space.rows.shape[1] ** max(0, 1 - 2 / power))


@kernel
def _link_leaves(
    tree: KdTree,
    space: Space,
    panels: Floats,
    mates: Ints,
    limit: float,
    first: int,
    count: int,
    parents: Ints,
    whole: Bools,
) -> None:
    """Lay out the rows and panels of `count` leaves, and find the components inside each.

    A position's `mates` has a bit for each row of its leaf that is in its component.
    """
    rows, tile = space.rows, np.empty((PANEL, PANEL))
    for leaf in range(first, first + count):
        start, stop = _span(tree, leaf)
        slot = (leaf - first_leaf(tree)) * PANEL
        for position in range(start, stop):
            for axis in range(rows.shape[1]):
                rows[position, axis] = tree.columns[axis, position]
        for lane in range(PANEL):
            set_slot(panels, slot + lane, rows, min(start + lane, stop - 1))
        fill_tile(space, start, stop, panels, slot, slot + PANEL, tile)
        unseen = everyone = (1 << (stop - start)) - 1
        while unseen:
            lowest = simd.lowest_bit(unseen)
            component = frontier = 1 << lowest
            while frontier and component != unseen:
                found = _within(tile, simd.lowest_bit(frontier), limit) & unseen & ~component
                component, frontier = component | found, frontier & (frontier - 1) | found
            whole[leaf], unseen = component == everyone, unseen & ~component
            members = component
            while members:
                position = start + simd.lowest_bit(members)
                parents[position], mates[position] = start + lowest, component
                members &= members - 1


@inline_kernel
def _span(tree: KdTree, node: int) -> tuple[Any, Any]:
    """A node's positions, as int64 so that no kernel is compiled for a second type."""
    return np.int64(tree.starts[node]), np.int64(tree.stops[node])


@inline_kernel
def _within(tile: Floats, row: int, limit: float) -> int:
    """A bit for each lane of a tile's row that is within the limit."""
    bits: int = simd.mask_bits(simd.load_wide(tile, row * PANEL) <= simd.splat_wide(limit))
    return bits


@kernel
def _link_nodes(
    tree: KdTree,
    space: Space,
    panels: Floats,
    mates: Ints,
    limit: float,
    reach: float,
    pairs: Ints,
    parents: Ints,
    whole: Bools,
) -> int:
    """Join the near rows between the two nodes of each pair.

    Returns the number of distances measured.
    """
    measured = 0
    stack = np.empty((2 * kdtree.STACK_SIZE, 2), np.int64)
    near = Space(space.code, np.empty((PANEL, space.rows.shape[1])), space.constants)
    positions, tile = np.empty(PANEL, np.int64), np.empty((PANEL, PANEL))
    for pair in range(len(pairs)):
        stack[0, 0], stack[0, 1], waiting = pairs[pair, 0], pairs[pair, 1], 1
        while waiting:
            waiting -= 1
            a, b = stack[waiting, 0], stack[waiting, 1]
            is_leaf = a >= first_leaf(tree)
            lanes = _near_box(tree, panels, a, b, reach) if is_leaf else 0
            if not lanes and (is_leaf or squared_gap(tree, a, b) > reach):
                continue
            _note_if_whole(tree, a, parents, whole)
            _note_if_whole(tree, b, parents, whole)
            if _united(tree, a, b, parents, whole):
                continue
            if b < first_leaf(tree) or not is_leaf:
                for child in range(1, 3):
                    stack[waiting, 0] = a if is_leaf else 2 * a + child
                    stack[waiting, 1] = 2 * b + child if is_leaf else b
                    waiting += 1
                continue
            count = _gather(space.rows, _span(tree, a)[0], lanes, near.rows, positions)
            slot, (start, stop) = (b - first_leaf(tree)) * PANEL, _span(tree, b)
            fill_tile(near, 0, count, panels, slot, slot + PANEL, tile)
            measured += count * PANEL
            for i in range(count):
                hits = _within(tile, i, limit) & ((1 << (stop - start)) - 1)
                while hits:
                    other = start + simd.lowest_bit(hits)
                    union(parents, positions[i], other)
                    hits &= ~mates[other]
    return measured


@inline_kernel
def _near_box(tree: KdTree, panels: Floats, leaf: int, node: int, reach: float) -> int:
    """A bit for each row of `leaf` that is within reach of the box of `node`."""
    width, (start, stop) = panels.shape[1], _span(tree, leaf)
    total = simd.splat_wide(0.0)
    for axis in range(width):
        values = simd.load_wide(panels, ((leaf - first_leaf(tree)) * width + axis) * PANEL)
        inside = simd.maximum(values, simd.splat_wide(tree.lower[node, axis]))
        gaps = values - simd.minimum(inside, simd.splat_wide(tree.upper[node, axis]))
        total = simd.multiply_add(gaps, gaps, total)
    bits: int = simd.mask_bits(total <= simd.splat_wide(reach)) & ((1 << (stop - start)) - 1)
    return bits


@inline_kernel
def _gather(rows: Floats, start: int, lanes: int, near: Floats, positions: Ints) -> int:
    """Copy out the rows that the bits of `lanes` name, from position `start`, and count them."""
    count = 0
    while lanes:
        positions[count] = position = start + simd.lowest_bit(lanes)
        for axis in range(rows.shape[1]):
            near[count, axis] = rows[position, axis]
        count, lanes = count + 1, lanes & (lanes - 1)
    return count


@inline_kernel
def _united(tree: KdTree, a: int, b: int, parents: Ints, whole: Bools) -> bool:
    """Whether two nodes are known to lie within one set."""
    if not (whole[a] and whole[b]):
        return False
    return find(parents, _span(tree, a)[0]) == find(parents, _span(tree, b)[0])


@inline_kernel
def _note_if_whole(tree: KdTree, node: int, parents: Ints, whole: Bools) -> None:
    """Mark a node that has become whole since it was last looked at."""
    if whole[node]:
        return
    if node < first_leaf(tree):
        whole[node] = _united(tree, 2 * node + 1, 2 * node + 2, parents, whole)
        return
    start, stop = _span(tree, node)
    root = find(parents, start)
    for position in range(start + 1, stop):
        if find(parents, position) != root:
            return
    whole[node] = True
