"""DIANA, the splinter method (Kaufman and Rousseeuw, 1990, chapter 6).

A cluster is split by taking out the row that is farthest from the rest on average, and then
moving over, one at a time, the row that most prefers this splinter group. Ties go to the earlier
row. A split's height is the cluster's diameter.

Only a moved row's distances are ever needed, so no matrix is: each row carries its sum of
distances within its cluster from split to split, and a diameter is the largest distance across
any split at or below it.
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.matrices import condensed_matrix
from service.core.distance.nearest import distance_sums
from service.core.distance.panels import PANEL, fill_tile, padded, set_slot
from service.core.distance.space import MINKOWSKI, Space, given_space
from service.core.divisive.sizes import diana_keeps_matrix
from service.core.progress import Progress, stage, unwatched
from service.core.runtime.alignment import aligned_empty
from service.core.runtime.compiler import kernel, lean_kernel
from service.core.trees.dendrogram import from_merges

_CANCELLED = 1e-5  # Sums that have shrunk to this share are added up anew.
_ROUNDING = 1e-12


def diana(space: Space, progress: Progress = unwatched) -> Floats:
    """Split down to single rows, and return SciPy's linkage matrix, with rising heights."""
    if diana_keeps_matrix(space.size, space.rows.shape[1], space.code == MINKOWSKI):
        space = given_space(condensed_matrix(space, stage(progress, 0, 0.5)))
        progress = stage(progress, 0.5, 1)
    size = space.size
    order, sums = np.arange(size), distance_sums(space, space)
    panels = aligned_empty(padded(size) // PANEL, space.rows.shape[1], PANEL)
    sides, heights = np.empty((size - 1, 2), np.int64), np.empty(size - 1)
    above = np.empty(size - 1, np.int64)  # the split that made each split's cluster
    waiting = [(0, size, -1, sums.max())] if size > 1 else []
    pairs_left = size * size
    for split in range(size - 1):
        start, stop, above[split], fresh = waiting.pop()
        members, own_sums = order[start:stop], sums[start:stop]
        if own_sums.max() < _CANCELLED * fresh:
            cluster = space.take(members)
            own_sums[:] = distance_sums(cluster, cluster)
            fresh = own_sums.max()
        moved, heights[split] = _split(space, members, own_sums, panels)
        sides[split] = members[0], members[moved]
        for first, last in (start, start + moved), (start + moved, stop):
            if last - first > 1:
                waiting.append((first, last, split, fresh))
        pairs_left -= 2 * moved * (len(members) - moved)
        progress(1 - pairs_left / (size * size))
    return _dendrogram(sides, heights, above)


def _dendrogram(sides: Ints, across: Floats, above: Ints) -> Floats:
    """Turn the splits, each listed before those below it, into merges."""
    diameters = across.tolist()
    for split, parent in reversed(list(enumerate(above.tolist()))[1:]):
        diameters[parent] = max(diameters[parent], diameters[split])
    heights, sides = np.array(diameters[::-1]), sides[::-1]
    rising = np.argsort(heights, kind="stable")
    return from_merges(sides[rising, 0], sides[rising, 1], heights[rising])


@kernel
def _split(space: Space, members: Ints, sums: Floats, panels: Floats) -> tuple[int, float]:
    """Move the splinter group to the front of `members`, and update `sums` to each side's own.

    Returns the group's size and the largest distance between the two sides.
    """
    size = len(members)
    for slot in range(-(-size // PANEL) * PANEL):
        set_slot(panels, slot, space.rows, members[min(slot, size - 1)])
    tile, gone = np.empty((1, size + PANEL)), np.zeros(size)
    to_splinter, farthest = np.zeros(size), np.zeros(size)
    moved, mover = 0, _keenest(sums, to_splinter, gone, 1.0, 0.0)[0]
    while True:
        fill_tile(space, members[mover], members[mover] + 1, panels, 0, size, tile)
        distances = tile[0]
        for i in range(size):
            to_splinter[i] += distances[i]
            farthest[i] = distances[i] if distances[i] > farthest[i] else farthest[i]
        moved, gone[mover] = moved + 1, np.inf
        if moved == size - 1:
            break
        share = 1 / (size - moved - 1)
        mover, preference = _keenest(sums, to_splinter, gone, share, share + 1 / moved)
        if preference <= _ROUNDING * share * abs(sums[mover]):
            break

    across, front, back = 0.0, 0, moved
    before, own = members.copy(), tile[0]
    for i in range(size):
        if gone[i]:
            members[front], own[front], front = before[i], to_splinter[i], front + 1
        else:
            members[back], own[back], back = before[i], sums[i] - to_splinter[i], back + 1
            across = max(across, farthest[i])
    for i in range(size):
        sums[i] = own[i]
    return moved, across


@lean_kernel
def _keenest(
    sums: Floats, to_splinter: Floats, gone: Floats, weight: float, penalty: float
) -> tuple[int, float]:
    """The row with the highest `weight * sums - penalty * to_splinter`, and that value.

    A later row must win by more than rounding. `gone` is infinite for rows that have moved.
    """
    keenest, highest, bar = 0, -np.inf, -np.inf
    for i in range(len(sums)):
        value = weight * sums[i] - penalty * to_splinter[i] - gone[i]
        if value > bar:
            keenest, highest, bar = i, value, value + _ROUNDING * weight * abs(sums[i])
    return keenest, highest
