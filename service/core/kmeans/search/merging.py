"""Fewer centres, by merging the pairs that raise the cost least (Ward's criterion)."""

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.kmeans.nearest import nearest_and_rivals
from service.core.kmeans.search.hartigan import shift_mean
from service.core.runtime.compiler import inline_kernel, lean_kernel


def merge_down(centers: Floats, mass: Floats, k: int) -> Floats:
    """The `k` centres that remain of clusters with these means and masses."""
    count = len(centers)
    centers, mass = centers.copy(), mass.copy()
    # A pair that is cheap to merge is nearly always some centre and its nearest neighbour.
    (itself, partners), _ = nearest_and_rivals(centers, centers)
    partners = np.where(itself == np.arange(count), partners, itself)
    alive = np.ones(count, np.bool_)
    _merge(centers, mass, partners, np.empty(count), alive, count - k)
    return centers[alive]


@inline_kernel
def _rise(centers: Floats, mass: Floats, one: int, other: Index) -> float:
    """What merging two clusters adds to the cost."""
    both = mass[one] + mass[other]
    share = mass[one] / both if both > 0 else 0.0
    return float(share * mass[other] * squared_distance(centers, one, centers, other))


@lean_kernel
def _merge(
    centers: Floats, mass: Floats, partners: Ints, rises: Floats, alive: Ints, merges: int
) -> None:
    """Merge cheapest first. A merge makes others only dearer, so stale pairs can wait."""
    count = len(centers)
    for one in range(count):
        rises[one] = _rise(centers, mass, one, np.int64(partners[one]))
    while merges:
        one = -1
        for other in range(count):
            if alive[other] and (one < 0 or rises[other] < rises[one]):
                one = other
        partner = np.int64(partners[one])
        if (
            partner != one
            and alive[partner]
            and not _rise(centers, mass, one, partner) > rises[one]
        ):
            if mass[one] > 0:
                shift_mean(centers, one, mass[one], centers, mass, partner)
            alive[one], merges = False, merges - 1
            continue
        partners[one] = one
        for other in range(count):
            if alive[other] and other != one:
                rise = _rise(centers, mass, one, other)
                if partners[one] == one or rise < rises[one]:
                    rises[one], partners[one] = rise, other
