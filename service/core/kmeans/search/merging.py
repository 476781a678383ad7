"""Fewer centres, by merging the pairs that raise the cost least (Ward's criterion)."""

import heapq

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.kmeans.nearest import nearest_and_rivals
from service.core.kmeans.search.hartigan import cheapest_to_join, columns_for, mirror, shift_mean
from service.core.runtime.compiler import inline_kernel, kernel


def merge_down(centers: Floats, mass: Floats, k: int) -> Floats:
    """The `k` centres that remain of clusters with these means and masses."""
    count = len(centers)
    centers, mass = centers.copy(), mass.copy()
    # A pair that is cheap to merge is nearly always some centre and its nearest neighbour.
    (itself, partners), _ = nearest_and_rivals(centers, centers)
    partners = np.where(itself == np.arange(count), partners, itself)
    alive = np.ones(count, np.bool_)
    _merge(centers, mass, columns_for(centers), partners, alive, count - k)
    return centers[alive]


@inline_kernel
def _rise(centers: Floats, mass: Floats, one: int, other: Index) -> float:
    """What merging two clusters adds to the cost."""
    both = mass[one] + mass[other]
    share = mass[one] / both if both > 0 else 0.0
    return float(share * mass[other] * squared_distance(centers, one, centers, other))


@kernel
def _merge(
    centers: Floats, mass: Floats, columns: Floats, partners: Ints, alive: Ints, merges: int
) -> None:
    """Merge cheapest first. A merge makes others only dearer, so stale pairs can wait."""
    for one in range(len(mass)):
        mirror(centers, mass, one, columns)
    pairs = [(_rise(centers, mass, one, np.int64(partners[one])), one) for one in range(len(mass))]
    heapq.heapify(pairs)
    while merges:
        rise, one = heapq.heappop(pairs)
        partner = np.int64(partners[one])
        if partner != one and alive[partner] and not _rise(centers, mass, one, partner) > rise:
            if mass[one] > 0:
                shift_mean(centers, one, mass[one], centers, mass, partner)
                mirror(centers, mass, partner, columns)
            alive[one], columns[0, one], merges = False, np.inf, merges - 1
        else:
            partner = np.int64(cheapest_to_join(centers, one, mass[one], one, columns))
            while partner == one or not alive[partner]:  # No rise was a finite number.
                partner = (partner + 1) % len(mass)
            partners[one] = partner
            heapq.heappush(pairs, (_rise(centers, mass, one, partner), one))
