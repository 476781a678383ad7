"""Ward, centroid and median linkage of few wide rows, on a matrix of squared distances.

Measuring between wide centres again and again costs far more than measuring the rows once. The
squared distances of a merged centre then follow from its parts' (Lance and Williams, 1967). The
costs, and the rule that each cluster watches only the older ones, are those of `centers`.
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.matrices import condensed_matrix
from service.core.distance.panels import condensed_place
from service.core.distance.space import SQUARED
from service.core.progress import Progress, stage
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.trees.forest import GONE, Forest, is_stale, new_forest, record_merge, set_nearest
from service.core.trees.merges import Distinct, Merges


def wide_centers(distinct: Distinct, linkage: str, progress: Progress) -> Merges:
    """The merges under `ward`, `centroid` or `median`, in the order in which they are made."""
    squares = condensed_matrix(distinct.space._replace(code=SQUARED), stage(progress, 0, 0.8))
    forest = new_forest(distinct.rows.copy(), distinct.counts.copy())
    births = -np.arange(distinct.space.size)
    _merge_all(forest, squares, births, linkage == "ward", linkage != "median")
    progress(1.0)
    heights = np.sqrt(forest.merges.heights)
    if linkage == "ward":
        heights = np.maximum.accumulate(heights)  # Only rounding can make them fall.
    return forest.merges._replace(heights=heights)


@lean_kernel
def _merge_all(forest: Forest, squares: Floats, births: Ints, is_ward: bool, by_size: bool) -> None:
    """Take the cluster of least cost: search again if it is stale, and otherwise merge it."""
    while forest.time[0] < len(births) - 1:
        top, least = 0, np.inf
        for cluster in range(len(births)):
            if forest.costs[cluster] < least:
                top, least = cluster, forest.costs[cluster]
        if is_stale(forest, top):
            _search_older(forest, squares, births, top, is_ward)
            continue
        gone = forest.nearest[top]
        record_merge(forest, top, gone, least)
        forest.costs[top], forest.costs[gone] = 0, np.inf
        births[top], births[gone] = forest.time[0], GONE
        share = forest.sizes[gone] / forest.sizes[top] if by_size else 0.5
        _move_together(squares, births, top, gone, share)


@spliced_kernel
def _search_older(forest: Forest, squares: Floats, births: Ints, top: int, is_ward: bool) -> None:
    """Find the cheapest older cluster. Starting beside `top` spreads ties over many of them."""
    size, sizes = len(births), forest.sizes
    nearest, least = top, np.inf
    for step in range(top + 1, top + size):
        other = step if step < size else step - size
        if births[other] < births[top]:
            cost = squares[condensed_place(top, other, size)]
            if is_ward:
                cost *= 2 * sizes[top] * sizes[other] / (sizes[top] + sizes[other])
            if cost < least:
                nearest, least = other, cost
    set_nearest(forest, top, nearest, least)


@spliced_kernel
def _move_together(squares: Floats, births: Ints, kept: int, gone: int, share: float) -> None:
    """Set the squared distances of `kept`, which has moved by `share` of the way to `gone`."""
    size = len(births)
    shortfall = share * (1 - share) * squares[condensed_place(kept, gone, size)]
    for other in range(size):
        if births[other] < births[kept]:
            target = condensed_place(kept, other, size)
            to_kept, to_gone = squares[target], squares[condensed_place(gone, other, size)]
            squares[target] = max(to_kept + share * (to_gone - to_kept) - shortfall, 0.0)
