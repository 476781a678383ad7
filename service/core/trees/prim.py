"""The minimum spanning tree under any metric, by Prim's algorithm (1957): each distance once."""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL, aligned_empty, fill_tile, set_slot, to_panels
from service.core.distance.space import Space
from service.core.progress import Progress
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel
from service.core.trees.merges import Merges, empty_merges

_SHARED_VALUES = 2**20  # A step that reads this many values is worth sharing among threads.
_STEPS_PER_REPORT = 256


class _Outside(NamedTuple):
    """The rows that are not yet in the tree, packed into the first slots."""

    panels: Floats
    rows: Ints
    cores: Floats  # ∞ in the slots past the last row
    costs: Floats  # of the cheapest edge into the tree
    sources: Floats  # that edge's other end
    distances: Floats  # (1, slots) from the row that joined last


def prim(space: Space, cores: Floats, progress: Progress) -> Merges:
    """The tree's edges, where an edge costs no less than the core distance of either end."""
    size = space.size
    panels = to_panels(space.rows)
    slots = len(panels) * PANEL
    outside = _Outside(
        panels=panels,
        rows=np.arange(size, dtype=np.int32),
        cores=np.append(cores[:-1], np.full(slots - size + 1, np.inf)),
        costs=np.full(slots, np.inf),
        sources=np.zeros(slots),
        distances=aligned_empty(1, slots),
    )
    edges, newest, left = empty_merges(size - 1), size - 1, size - 1
    while left:
        if left * space.rows.shape[1] >= _SHARED_VALUES:
            slot = _relax_on_all_threads(space, outside, newest, cores[newest], left)
            newest, left = _admit(space, outside, edges, slot, left), left - 1
        else:
            until = max(0, left - _STEPS_PER_REPORT)
            newest, left = _grow(space, cores, outside, edges, newest, left, until), until
        progress(1 - (left / size) ** 2)
    return edges


def _relax_on_all_threads(space: Space, outside: _Outside, row: int, core: float, left: int) -> int:
    def relax(start: int, stop: int) -> int:
        return _relax(space, outside, row, core, start, stop)

    slots = parallel.map_blocks(relax, left, PANEL, max_blocks=parallel.thread_count())
    return min(slots, key=outside.costs.__getitem__)


@lean_kernel
def _grow(
    space: Space, cores: Floats, outside: _Outside, edges: Merges, row: int, left: int, until: int
) -> int:
    """Add rows to the tree, whose newest is `row`, until `until` are left. Return the newest."""
    start: Any = np.int64(0)  # A literal would compile `_relax` a second time.
    for count in range(left, until, -1):
        slot = _relax(space, outside, row, cores[row], start, count)
        row = _admit(space, outside, edges, slot, count)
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
def _admit(space: Space, outside: _Outside, edges: Merges, slot: int, left: int) -> int:
    """Move the row in `slot` into the tree and return it. The last of `left` takes its slot."""
    row, last = np.int64(outside.rows[slot]), left - 1
    edges.first[last], edges.second[last] = outside.sources[slot], row
    edges.heights[last] = outside.costs[slot]
    set_slot(outside.panels, slot, space.rows, outside.rows[last])
    outside.rows[slot], outside.sources[slot] = outside.rows[last], outside.sources[last]
    outside.cores[slot], outside.costs[slot] = outside.cores[last], outside.costs[last]
    outside.cores[last] = outside.costs[last] = np.inf
    return int(row)
