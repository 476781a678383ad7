"""A k-d tree laid out for exact neighbour searches among points that move and vanish.

The *screen* is a rounded copy of the points, usually float32, in panels of 32. A search reads it
with vector instructions to rule out nearly all candidates, and measures the rest exactly. Where
the boxes prune nothing, as in many dimensions, that is a brute-force search at full vector speed.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.spatial import kdtree


class Points(NamedTuple):
    """What is searched. The *cost* between points a and b is

        max(|a − b|² / (weights[a] + weights[b]), floors[a], floors[b]).

    Weights of ½ make it the squared distance. Points of the same tag do not see each other.
    """

    high: Floats  # (m, d) float64
    low: Floats  # (m, d) what rounding took from `high`, so that a far-off mean stays exact
    weights: Floats  # (m,)
    floors: Floats  # (m,)
    tags: Ints  # (m,) int32, below 2m


class Screen(NamedTuple):
    """Points, numbered in the tree's order, and their rounded copy. Nodes are as in `KdTree`."""

    points: Points
    origin: Floats  # (d,) subtracted before rounding
    panels: Floats  # (leaves × panels a leaf, d + 2, PANEL): coordinates, weight, tag; or NaN
    boxes: Floats  # (nodes, 2, d + 2 padded to whole vectors): least and greatest of the same
    axes: Ints  # (nodes,) along which each node was halved
    counts: Ints  # (leaves,) how many of a leaf's first slots are taken
    members: Ints  # (leaves, slots a leaf): the point in each slot
    slots: Ints  # (m,) each point's flat place in `members`


def plain_points(rows: Floats) -> Points:
    """Float64 rows under the squared distance, each seeing all the others."""
    count = len(rows)
    tags = np.arange(count, dtype=np.int32)
    return Points(rows, np.zeros(rows.shape), np.full(count, 0.5), np.zeros(count), tags)


def arrange(rows: Floats) -> tuple[Ints, kdtree.KdTree]:
    """Return the order in which to number `rows`, and the tree to give to `build`."""
    width = rows.shape[1]
    tree = kdtree.build(rows, PANEL * (1 if width <= 4 else 2 if width <= 10 else 4))
    # The screen needs only the tree's shape, so its copy of the rows is let go.
    return tree.rows, tree._replace(columns=np.empty((width, 0)))


def build(points: Points, tree: kdtree.KdTree) -> Screen:
    """The screen of `points`, given in the order of `arrange`. It shares their arrays."""
    count, width = points.high.shape
    leaves = len(tree.starts) // 2 + 1
    counts = (tree.stops - tree.starts)[-leaves:]
    panels_per_leaf = -(-int(counts.max()) // PANEL)
    origin, dtype = _rounding(points, tree.lower[-leaves:], tree.upper[-leaves:])
    screen = Screen(
        points=points,
        origin=origin,
        panels=aligned_full((leaves * panels_per_leaf, width + 2, PANEL), np.nan, dtype),
        boxes=aligned_full((len(tree.starts), 2, _whole_vectors(width + 2, dtype)), np.nan, dtype),
        axes=np.argmax(tree.upper - tree.lower, axis=1).astype(np.int32),
        counts=counts,
        members=tree.starts[-leaves:, None] + np.arange(panels_per_leaf * PANEL, dtype=np.int32),
        slots=np.empty(count, np.int32),
    )
    refresh(screen)
    return screen


def refresh(screen: Screen, first_column: int = 0) -> None:
    """Copy the points to the screen anew: all columns, or d for only their weights and tags."""
    leaves = len(screen.counts)
    parallel.map_blocks(lambda a, b: _fill_leaves(screen, a, b, first_column), leaves, 256)
    _fit_branches(screen)


def _rounding(points: Points, lower: Floats, upper: Floats) -> tuple[Floats, Any]:
    """Choose float32 about a central point, unless it would blur too many leaves into a dot."""
    count, width = points.high.shape
    sample = np.sort(points.high[:: max(1, count // 63)], axis=0)
    origin = sample[len(sample) // 2]
    reach = np.maximum(upper - origin, origin - lower).max(axis=1)
    blurred = count * np.mean((upper - lower).max(axis=1) < 1e-4 * reach + 1e-12)
    if blurred**2 <= 64 * count and reach.max() < 1e15 and 2 * count < 2**24:
        return origin, np.float32
    return np.zeros(width), np.float64


def _whole_vectors(count: int, dtype: Any) -> int:
    lanes: int = simd.VECTOR_BYTES // np.dtype(dtype).itemsize
    return -(-count // lanes) * lanes


@spliced_kernel
def leaf_node(screen: Screen, point: int) -> int:
    """The leaf that holds `point`."""
    return int(len(screen.counts) - 1 + screen.slots[point] // screen.members.shape[1])


@spliced_kernel
def update(screen: Screen, point: int) -> None:
    """Follow a change to the coordinates, weight or tag of `point`."""
    _write(screen, point, 0)
    _fit_upwards(screen, leaf_node(screen, point))


@spliced_kernel
def remove(screen: Screen, point: int) -> None:
    """Hide `point` for good. The last point of its leaf takes its slot."""
    panels, slot = screen.panels, screen.slots[point]
    leaf, place = divmod(slot, screen.members.shape[1])
    screen.counts[leaf] -= 1
    last = slot - place + screen.counts[leaf]
    screen.members[leaf, place] = screen.members[leaf, screen.counts[leaf]]
    screen.slots[screen.members[leaf, place]] = slot
    for column in range(panels.shape[1]):
        panels[slot // PANEL, column, slot % PANEL] = panels[last // PANEL, column, last % PANEL]
        panels[last // PANEL, column, last % PANEL] = np.nan
    _fit_upwards(screen, len(screen.counts) - 1 + leaf)


@lean_kernel
def _fill_leaves(screen: Screen, start: int, stop: int, first_column: int) -> None:
    """Write the members of some leaves to their slots, and fit those leaves' boxes."""
    for leaf in range(start, stop):
        for place in range(screen.counts[leaf]):
            point = screen.members[leaf, place]
            screen.slots[point] = leaf * screen.members.shape[1] + place
            _write(screen, point, first_column)
        _fit_leaf(screen, leaf)


@lean_kernel
def _fit_branches(screen: Screen) -> None:
    """Fit the box of every node above the leaves."""
    for node in range(len(screen.counts) - 2, -1, -1):
        _fit_branch(screen, node)


@spliced_kernel
def _write(screen: Screen, point: int, first_column: int) -> None:
    """Round `point` into its slot."""
    points, width = screen.points, len(screen.origin)
    panel, lane = divmod(screen.slots[point], PANEL)
    for axis in range(first_column, width):
        shifted = points.high[point, axis] - screen.origin[axis]
        screen.panels[panel, axis, lane] = shifted + points.low[point, axis]
    screen.panels[panel, width, lane] = points.weights[point]
    screen.panels[panel, width + 1, lane] = points.tags[point]


@lean_kernel
def _fit_upwards(screen: Screen, node: int) -> None:
    """Fit a leaf's box, and those above it for as long as they change."""
    _fit_leaf(screen, node - (len(screen.counts) - 1))
    while node > 0 and _fit_branch(screen, (node - 1) >> 1):
        node = (node - 1) >> 1


@spliced_kernel
def _fit_leaf(screen: Screen, leaf: int) -> None:
    """Bound the taken slots of a leaf. An empty box runs from +∞ to −∞."""
    panels, node = screen.panels, len(screen.counts) - 1 + leaf
    first = leaf * screen.members.shape[1] // PANEL
    for column in range(panels.shape[1]):
        lows = simd.splat_wide(panels.dtype.type(np.inf))
        highs = simd.splat_wide(panels.dtype.type(-np.inf))
        for panel in range(first, first + (screen.counts[leaf] + PANEL - 1) // PANEL):
            values = simd.load_wide(panels, (panel * panels.shape[1] + column) * PANEL)
            # Given a NaN, these return their second operand.
            lows, highs = simd.minimum(values, lows), simd.maximum(values, highs)
        screen.boxes[node, 0, column] = simd.lane_min(lows)
        screen.boxes[node, 1, column] = simd.lane_max(highs)


@spliced_kernel
def _fit_branch(screen: Screen, node: int) -> bool:
    """Bound the boxes of a node's children, and tell whether its own box changed."""
    boxes, left = screen.boxes, 2 * node + 1
    changed = False
    for column in range(screen.panels.shape[1]):
        low = min(boxes[left, 0, column], boxes[left + 1, 0, column])
        high = max(boxes[left, 1, column], boxes[left + 1, 1, column])
        changed |= (low != boxes[node, 0, column]) | (high != boxes[node, 1, column])
        boxes[node, 0, column], boxes[node, 1, column] = low, high
    return changed
