"""Exact searches for the cheapest neighbours of a screen's own points.

Up to 32 queries walk the tree together, one in each lane of a wide vector, as rays do in a ray
tracer. Neighbouring queries share most of their way, and each panel is fetched once for all.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.runtime.simd import load_wide, mask_bits, splat_wide
from service.core.spatial.kdtree import LANES, STACK_SIZE
from service.core.spatial.screen import Points, Screen, leaf_node
from service.core.tally import tally

# Costs that agree to this share count as tied. Without it, a search from far enough away would
# have to measure every point of a group, because the screen could not tell them apart.
_TIED = 1e-13

# The rows of `Packet.lanes`. A candidate passes the screen if its squared distance is below
# slope × its weight + base, and its tag lies outside the range that is hidden from the query.
_SLOPE, _BASE, _SLACK, _FIRST_HIDDEN, _LAST_HIDDEN, _HOME = range(6)

_STRETCH = 64  # axes
_VALUES_PER_BLOCK = 2**22  # What a block of queries should read to be worth a thread's while.


class Neighbors(NamedTuple):
    """For each query its k cheapest points, cheapest first.

    A search only improves on `costs`, so what they hold at its start is its limit.
    """

    costs: Floats  # (queries, k)
    points: Ints  # (queries, k) int32; untouched where nothing was cheaper


class Packet(NamedTuple):
    """One thread's working space."""

    lower_tags_only: bool  # a query sees only tags below its own, instead of all others
    margin: float  # the most by which rounding can multiply a sum of squares
    rows: Floats  # (PANEL, padded d) each query's rounded coordinates, then NaN
    columns: Floats  # (d, PANEL) the same, transposed
    lanes: Floats  # (6, PANEL)
    squares: Floats  # (PANEL, PANEL) each query's squared distances to one panel
    stack: Ints


def new_packet(screen: Screen, lower_tags_only: bool = False) -> Packet:
    """Working space for `search` on this screen."""
    dtype, width = screen.panels.dtype, len(screen.origin)
    vectors = aligned_full((width + _HOME + 1 + PANEL, PANEL), np.nan, dtype)
    return Packet(
        lower_tags_only=lower_tags_only,
        margin=1 + (width + 8) * float(np.finfo(dtype).eps - np.finfo(float).eps) - _TIED,
        rows=np.full((PANEL, screen.boxes.shape[2]), np.nan, dtype),
        columns=vectors[:width],
        lanes=vectors[width:-PANEL],
        squares=vectors[-PANEL:],
        stack=np.empty(STACK_SIZE + PANEL, np.int64),
    )


def nearest(
    screen: Screen,
    queries: Ints,
    k: int = 1,
    progress: Progress = unwatched,
    lower_tags_only: bool = False,
    tag_limits: Floats | None = None,
) -> Neighbors:
    """Search for the int32 `queries`, best given in rising order, on all threads.

    Where fewer than k points are found, the rest are −1, at a cost that no other point is below.
    `tag_limits` is for finding only the cheapest pair of each tag: a query then gives up at its
    tag's limit, or at a cost that another query of its tag has reached.
    """
    costs, points = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1, np.int32)
    advance = tally(progress, len(queries))
    width = len(screen.origin)
    values_per_query = min(screen.panels.size, 300 * width << min(width, 30))
    block = PANEL * max(1, _VALUES_PER_BLOCK // (PANEL * values_per_query))
    # Each block has its own copy of the limits, so that no answer depends on the threads' timing.
    most_blocks = 64 if tag_limits is None and len(queries) > 2**14 else 8

    def search_block(start: int, stop: int) -> None:
        limits = np.empty(0) if tag_limits is None else tag_limits.copy()
        found = Neighbors(costs[start:stop], points[start:stop])
        search(screen, new_packet(screen, lower_tags_only), queries[start:stop], found, limits)
        advance(stop - start)

    parallel.map_blocks(search_block, len(queries), block, most_blocks)
    return Neighbors(costs, points)


@lean_kernel
def search(
    screen: Screen, packet: Packet, queries: Ints, found: Neighbors, tag_limits: Floats
) -> None:
    """Improve `found` for each query. `tag_limits` is empty, or is lowered as pairs are found."""
    tags = screen.points.tags
    for start in range(0, len(queries), PANEL):
        stop = min(start + PANEL, len(queries))
        for query in range(start, stop):
            if len(tag_limits):
                found.costs[query, -1] = tag_limits[tags[queries[query]]]
            _load(screen, packet, query - start, queries[query])
            _aim(screen.points, packet, query - start, queries[query], found.costs[query, -1])
        own = Neighbors(found.costs[start:stop], found.points[start:stop])
        _walk(screen, packet, queries[start:stop], own)
        if len(tag_limits):
            for query in range(start, stop):
                tag = tags[queries[query]]
                tag_limits[tag] = min(tag_limits[tag], found.costs[query, -1])


@spliced_kernel
def _compensated_square(points: Points, a: int, b: int) -> float:
    """|a − b|², to full precision wherever the two lie: each is a sum of two floats."""
    high, low, width = points.high, points.low, points.high.shape[1]
    whole = width - width % LANES
    total = 0.0
    if whole:
        lanes = simd.splat(0.0)
        for axis in range(0, whole, LANES):
            gaps = simd.load(high, a * width + axis) - simd.load(high, b * width + axis)
            gaps = gaps + (simd.load(low, a * width + axis) - simd.load(low, b * width + axis))
            lanes = simd.multiply_add(gaps, gaps, lanes)
        total = simd.lane_sum(lanes)
    for axis in range(whole, width):
        gap = (high[a, axis] - high[b, axis]) + (low[a, axis] - low[b, axis])
        total += gap * gap
    return total


@spliced_kernel
def _load(screen: Screen, packet: Packet, lane: int, point: int) -> None:
    """Put `point` in a lane of the packet."""
    panel, place = divmod(screen.slots[point], PANEL)
    squared_norm = 0.0
    for axis in range(len(screen.origin)):
        value = screen.panels[panel, axis, place]
        packet.rows[lane, axis] = packet.columns[axis, lane] = value
        squared_norm += value * value
    rounding, tag = np.finfo(packet.lanes.dtype), screen.points.tags[point]
    underflow = rounding.tiny / rounding.eps
    packet.lanes[_SLACK, lane] = np.sqrt(2 * rounding.eps * rounding.eps * squared_norm + underflow)
    packet.lanes[_FIRST_HIDDEN, lane] = tag
    packet.lanes[_LAST_HIDDEN, lane] = np.inf if packet.lower_tags_only else tag
    packet.lanes[_HOME, lane] = leaf_node(screen, point)


@spliced_kernel
def _aim(points: Points, packet: Packet, lane: int, point: int, limit: float) -> None:
    """Let a lane pass every candidate that may cost less than `limit`.

    Rounding the coordinates adds at most the lane's slack s to a distance r. For any t > 0,
    (r + s)² ≤ r² (1 + s/t) + st + s², which is tight where r = t: for a candidate of equal weight.
    """
    weight, slack = points.weights[point], np.float64(packet.lanes[_SLACK, lane])
    if limit > points.floors[point]:
        cross = slack * np.sqrt(2 * weight * limit)
        slope = limit * packet.margin + cross / (2 * weight)
        base = slope * weight + cross + slack * slack
    else:
        slope = base = -np.inf  # Nothing is cheaper than the point's own floor.
    packet.lanes[_SLOPE, lane], packet.lanes[_BASE, lane] = slope, base


@spliced_kernel
def _walk(screen: Screen, packet: Packet, queries: Ints, found: Neighbors) -> None:
    """Scan each query's own leaf, then every other leaf that its lane cannot rule out.

    On the stack, ~node stands for the visit to a leaf by the queries that live there.
    """
    stack, first_leaf = packet.stack, len(screen.counts) - 1
    taken = (1 << len(queries)) - 1
    waiting = _start_walk(packet, len(queries))
    while waiting:
        waiting -= 1
        entry = stack[waiting]
        node = max(entry, ~entry)
        if entry < 0:
            lanes = taken & _living_in(packet, node)
        elif len(queries) == 1:
            lanes = _reached_by_one(screen, packet, node)
        else:
            lanes = taken & _reached_by_many(screen, packet, node)
        if not lanes:
            continue
        if node >= first_leaf:
            if entry >= 0:
                lanes &= ~_living_in(packet, node)
            _scan_leaf(screen, packet, node - first_leaf, lanes, queries, found)
        else:
            axis, left = screen.axes[node], 2 * node + 1
            beyond = packet.rows[simd.lowest_bit(lanes), axis] > screen.boxes[left, 1, axis]
            stack[waiting], stack[waiting + 1] = left + 1 - beyond, left + beyond
            waiting += 2


@spliced_kernel
def _start_walk(packet: Packet, count: int) -> int:
    """Stack the subtrees beside the way down to the first query, then the queries' own leaves."""
    stack, home = packet.stack, int(packet.lanes[_HOME, 0])
    depth = 0
    while (home + 1) >> (depth + 1):
        depth += 1
    for level in range(depth):
        stack[level] = (((home + 1) >> (depth - 1 - level)) ^ 1) - 1
    stack[depth], waiting = home, depth + 1
    lanes = (1 << count) - 1
    while lanes:
        home = int(packet.lanes[_HOME, simd.lowest_bit(lanes)])
        stack[waiting], waiting = ~home, waiting + 1
        lanes &= ~_living_in(packet, home)
    return waiting


@spliced_kernel
def _living_in(packet: Packet, node: int) -> Any:
    """The lanes whose query lies in the leaf `node`, as bits."""
    homes = load_wide(packet.lanes, _HOME * PANEL)
    return mask_bits(homes == splat_wide(packet.lanes.dtype.type(node)))


@spliced_kernel
def _reached_by_many(screen: Screen, packet: Packet, node: int) -> Any:
    """The lanes for which `node` may hold a candidate, as bits."""
    boxes, lanes, width = screen.boxes, packet.lanes, len(screen.origin)
    total = zero = splat_wide(boxes.dtype.type(0))
    for axis in range(width):
        values = load_wide(packet.columns, axis * PANEL)
        below = splat_wide(boxes[node, 0, axis]) - values
        gaps = simd.maximum(simd.maximum(below, values - splat_wide(boxes[node, 1, axis])), zero)
        total = simd.multiply_add(gaps, gaps, total)
    slopes, bases = load_wide(lanes, _SLOPE * PANEL), load_wide(lanes, _BASE * PANEL)
    near = total < simd.multiply_add(slopes, splat_wide(abs(boxes[node, 1, width])), bases)
    lower = splat_wide(boxes[node, 0, width + 1]) < load_wide(lanes, _FIRST_HIDDEN * PANEL)
    higher = splat_wide(boxes[node, 1, width + 1]) > load_wide(lanes, _LAST_HIDDEN * PANEL)
    return mask_bits(near) & (mask_bits(lower) | mask_bits(higher))


@spliced_kernel
def _reached_by_one(screen: Screen, packet: Packet, node: int) -> Any:
    """`_reached_by_many` for the first lane alone, with the vector along the axes instead."""
    boxes, lanes, width = screen.boxes, packet.lanes, len(screen.origin)
    padded = boxes.shape[2]
    total = zero = simd.splat(boxes.dtype.type(0))
    for axis in range(0, width, simd.VECTOR_BYTES // boxes.itemsize):
        values = simd.load(packet.rows, axis)  # NaN past the last axis, which gives no gap.
        below = simd.load(boxes, 2 * node * padded + axis) - values
        above = values - simd.load(boxes, (2 * node + 1) * padded + axis)
        gaps = simd.maximum(simd.maximum(below, above), zero)
        total = simd.multiply_add(gaps, gaps, total)
    near = simd.lane_sum(total) < lanes[_SLOPE, 0] * abs(boxes[node, 1, width]) + lanes[_BASE, 0]
    lower = boxes[node, 0, width + 1] < lanes[_FIRST_HIDDEN, 0]
    higher = boxes[node, 1, width + 1] > lanes[_LAST_HIDDEN, 0]
    return np.int64(near & (lower | higher))


@spliced_kernel
def _scan_leaf(
    screen: Screen, packet: Packet, leaf: int, lanes: int, queries: Ints, found: Neighbors
) -> None:
    """Screen each panel of a leaf for the given lanes, and examine what passes.

    A panel is read a stretch of axes at a time. The stretch stays in the cache for all lanes, and
    a lane drops out as soon as its sums so far rule out the whole panel.
    """
    panels, width = screen.panels, len(screen.origin)
    first_slot = leaf * screen.members.shape[1]
    for slot in range(first_slot, first_slot + screen.counts[leaf], PANEL):
        source, hopeful = slot * (width + 2), lanes
        for start in range(0, width, _STRETCH):
            waiting = hopeful
            while waiting:
                lane = simd.lowest_bit(waiting)
                waiting &= waiting - 1
                squares = _squares(screen, packet, source, lane, start)
                if start:
                    squares = squares + load_wide(packet.squares, lane * PANEL)
                if _passing(packet, lane, squares, load_wide(panels, source + width * PANEL)):
                    simd.store(packet.squares, lane * PANEL, squares)
                else:
                    hopeful ^= 1 << lane
        while hopeful:
            lane = simd.lowest_bit(hopeful)
            hopeful &= hopeful - 1
            _examine(screen, packet, slot, lane, queries[lane], found)


@spliced_kernel
def _squares(screen: Screen, packet: Packet, source: int, lane: int, start: int) -> Any:
    """Squared distances from a lane to the panel at flat index `source`, over one stretch."""
    panels, stop = screen.panels, min(start + _STRETCH, len(screen.origin))
    even = odd = splat_wide(panels.dtype.type(0))  # Two sums hide each other's latency.
    for axis in range(start, stop - 1, 2):
        gaps = _gaps(panels, packet, source, lane, axis)
        even = simd.multiply_add(gaps, gaps, even)
        gaps = _gaps(panels, packet, source, lane, axis + 1)
        odd = simd.multiply_add(gaps, gaps, odd)
    if stop % 2:
        gaps = _gaps(panels, packet, source, lane, stop - 1)
        even = simd.multiply_add(gaps, gaps, even)
    return even + odd


@spliced_kernel
def _gaps(panels: Floats, packet: Packet, source: int, lane: int, axis: int) -> Any:
    """A lane's differences from a panel along one axis."""
    value = splat_wide(packet.rows[lane, np.uint64(axis)])
    return value - load_wide(panels, source + axis * PANEL)


@spliced_kernel
def _passing(packet: Packet, lane: int, squares: Any, weights: Any) -> Any:
    """The candidates of a panel that are near enough for a lane, as bits."""
    slope, base = splat_wide(packet.lanes[_SLOPE, lane]), splat_wide(packet.lanes[_BASE, lane])
    return mask_bits(squares < simd.multiply_add(slope, weights, base))


@spliced_kernel
def _examine(
    screen: Screen, packet: Packet, slot: int, lane: int, query: int, found: Neighbors
) -> None:
    """Measure a panel's passing candidates exactly, nearest first, as each narrows the screen."""
    points, panels, width = screen.points, screen.panels, len(screen.origin)
    weights = load_wide(panels, slot * (width + 2) + width * PANEL)
    tags = load_wide(panels, slot * (width + 2) + (width + 1) * PANEL)
    far = splat_wide(panels.dtype.type(np.inf))
    squares = load_wide(packet.squares, lane * PANEL)
    higher = simd.select(tags > splat_wide(packet.lanes[_LAST_HIDDEN, lane]), squares, far)
    squares = simd.select(tags < splat_wide(packet.lanes[_FIRST_HIDDEN, lane]), squares, higher)
    while True:
        passing = _passing(packet, lane, squares, weights)
        if not passing:
            return
        nearest_ones = squares == splat_wide(simd.lane_min(squares))
        squares = simd.select(nearest_ones, far, squares)
        chosen = passing & mask_bits(nearest_ones)
        while chosen:
            candidate = screen.members.flat[slot + simd.lowest_bit(chosen)]
            chosen &= chosen - 1
            if points.floors[candidate] < found.costs[lane, -1]:
                cost = _compensated_square(points, query, candidate)
                cost /= points.weights[query] + points.weights[candidate]
                cost = max(cost, points.floors[query], points.floors[candidate])
                _insert(found, lane, candidate, cost)
        _aim(points, packet, lane, query, found.costs[lane, -1])


@spliced_kernel
def _insert(found: Neighbors, query: int, point: int, cost: float) -> None:
    """Enter `point` in a query's list if it is cheaper than the last there."""
    costs, points = found
    place = costs.shape[1] - 1
    if cost < costs[query, place]:
        while place > 0 and cost < costs[query, place - 1]:
            costs[query, place] = costs[query, place - 1]
            points[query, place] = points[query, place - 1]
            place -= 1
        costs[query, place], points[query, place] = cost, point
