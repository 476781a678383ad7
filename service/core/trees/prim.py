"""The minimum spanning tree under any metric, by Prim's algorithm (1957): each distance once."""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL, fill_tile, padded, to_panels
from service.core.distance.space import MINKOWSKI, Space
from service.core.progress import Progress
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import lean_kernel
from service.core.trees.merges import Merges, empty_merges

_SHARED_VALUES = 2**19  # A step that reads this many values is worth sharing among threads.
_MINKOWSKI_DEARNESS = 6  # One of its values costs at least as much as this many others.


class _Outside(NamedTuple):
    """The rows outside the tree, by slot. They stay in order, to read a given matrix in order.

    A slot that is spare, or whose row has joined the tree since, has an infinite core and cost.
    """

    rows: Ints
    panels: Floats
    cores: Floats
    costs: Floats  # of the cheapest edge into the tree
    sources: Floats  # that edge's other end
    distances: Floats  # (1, slots) from the row that joined last


def prim(space: Space, cores: Floats, progress: Progress) -> Merges:
    """The tree's edges, where an edge costs no less than the core distance of either end."""
    size = space.size
    rows = np.arange(1, size, dtype=np.int32)
    costs, sources = np.full(size - 1, np.inf), np.zeros(size - 1)
    edges, newest = empty_merges(size - 1), 0
    dearness = _MINKOWSKI_DEARNESS if space.code == MINKOWSKI else 1
    while len(rows):
        outside = _packed(space, rows, cores.take(rows), costs, sources)
        first = size - 1 - len(rows)
        last = first + min(len(rows), max(256, len(rows) // 16))
        if outside.panels.size * dearness < _SHARED_VALUES:
            newest = _grow(space, cores, outside, edges, newest, first, last)
        else:
            for edge in range(first, last):
                slot = _relax_on_all_threads(space, outside, newest, cores[newest])
                newest = _admit(outside, edges, slot, edge)
        left = np.flatnonzero(outside.cores < np.inf)
        rows, costs, sources = rows[left], outside.costs[left], outside.sources[left]
        progress(1 - (len(rows) / size) ** 2)
    return edges


def _packed(space: Space, rows: Ints, cores: Floats, costs: Floats, sources: Floats) -> _Outside:
    slots = padded(len(rows))
    spare = np.full(slots - len(rows), np.inf)
    cores, costs, sources = (np.append(array, spare) for array in (cores, costs, sources))
    panels = to_panels(space.take(rows).rows)
    return _Outside(rows, panels, cores, costs, sources, aligned_empty(1, slots))


def _relax_on_all_threads(space: Space, outside: _Outside, row: int, core: float) -> int:
    def relax(start: int, stop: int) -> int:
        return _relax(space, outside, row, core, start, stop)

    slots = parallel.map_blocks(relax, len(outside.rows), PANEL, parallel.thread_count())
    return min(slots, key=outside.costs.__getitem__)


@lean_kernel
def _grow(
    space: Space, cores: Floats, outside: _Outside, edges: Merges, row: int, first: int, last: int
) -> int:
    """Find the edges from `first` to `last`, after `row` has joined. Return the newest row."""
    start: Any = np.int64(0)  # A literal would compile `_relax` a second time.
    for edge in range(first, last):
        slot = _relax(space, outside, row, cores[row], start, len(outside.rows))
        row = _admit(outside, edges, slot, edge)
    return row


@lean_kernel
def _relax(space: Space, outside: _Outside, row: int, core: float, start: int, stop: int) -> int:
    """Offer the edges from `row` to some slots, and return the first of the cheapest slots."""
    distances = outside.distances.reshape(-1)[start:].reshape(1, -1)
    fill_tile(space, row, row + 1, outside.panels, start, stop, distances)
    floor, source = simd.splat_wide(core), simd.splat_wide(float(row))
    cheapest, least = start, np.inf
    for slot in range(start, stop, PANEL):
        offered = simd.maximum(simd.load_wide(outside.distances, slot), floor)
        offered = simd.maximum(offered, simd.load_wide(outside.cores, slot))
        costs = simd.load_wide(outside.costs, slot)
        if simd.mask_bits(offered < costs):
            sources = simd.select(offered < costs, source, simd.load_wide(outside.sources, slot))
            costs = simd.minimum(offered, costs)
            simd.store(outside.sources, slot, sources)
            simd.store(outside.costs, slot, costs)
        lowest = simd.lane_min(costs)
        if lowest < least:
            least = lowest
            cheapest = slot + simd.lowest_bit(simd.mask_bits(costs == simd.splat_wide(least)))
    return cheapest


@lean_kernel
def _admit(outside: _Outside, edges: Merges, slot: int, edge: int) -> int:
    """Join the row in `slot` to the tree by its cheapest edge, and return that row."""
    edges.first[edge], edges.second[edge] = outside.sources[slot], outside.rows[slot]
    edges.heights[edge] = outside.costs[slot]
    outside.cores[slot] = outside.costs[slot] = np.inf
    return int(outside.rows[slot])
