"""Improving a sample's medoids against all rows, a few neighbouring clusters at a time."""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Ints
from service.core.distance.matrices import matrix_rows
from service.core.distance.nearest import Nearest, distance_sums, nearest_rows
from service.core.distance.space import Space
from service.core.medoids.annealing import Candidates, descend
from service.core.medoids.budgets import CANDIDATES_PER_CLUSTER
from service.core.medoids.swaps import Swapper
from service.core.runtime import parallel

_JURY = 128  # members of a cluster against which the others are first ranked
_SCATTERED, _FARTHEST = 4, 1
_CENTRAL = CANDIDATES_PER_CLUSTER - _SCATTERED - _FARTHEST - 1  # The one is the medoid itself.


def refine(
    space: Space,
    medoids: Ints,
    nearest: Nearest,
    scale: float,
    cells: int,
    random: np.random.Generator,
) -> Ints:
    """Look for medoids that cost less, holding about `cells` distances at a time.

    They may be swapped for the most central rows of each cluster, a few at random, or the rows
    that are served worst.
    """
    shuffled = random.permutation(space.size)
    sizes = np.bincount(nearest.labels)
    by_cluster = shuffled[np.argsort(nearest.labels[shuffled], kind="stable")]
    members = np.split(by_cluster, np.cumsum(sizes)[:-1])
    offers = parallel.map_items(
        lambda rows: np.concatenate([_central_rows(space, rows), rows[:_SCATTERED]]), members
    )
    refined = medoids.copy()
    for group in _neighborhoods(space.take(medoids), sizes, cells, random):
        # A cluster that is too large even alone is judged by a sample.
        points = np.concatenate([members[cluster] for cluster in group])
        points = np.sort(points[: cells // CANDIDATES_PER_CLUSTER])
        count = min(len(points), _FARTHEST * len(group))
        farthest = points[np.argpartition(nearest.distances[points], -count)[-count:]]
        rows = np.unique(np.concatenate([medoids[group], farthest, *(offers[i] for i in group)]))
        matrix = matrix_rows(space.take(rows), space.take(points), scale)
        swapper = Swapper(matrix, np.searchsorted(rows, medoids[group]))
        descend(swapper, Candidates.of(matrix, np.arange(len(rows)), len(group)))
        refined[group] = rows[swapper.best]
    return refined


def _neighborhoods(
    medoids: Space, sizes: Ints, cells: int, random: np.random.Generator
) -> Iterator[Ints]:
    """Split the clusters into groups of neighbours, each as large as `cells` allows."""
    waiting = random.permutation(medoids.size)
    while len(waiting):
        gaps = nearest_rows(medoids.take(waiting[:1]), medoids.take(waiting)).distances
        waiting = waiting[np.argsort(gaps, kind="stable")]
        # The candidates' distances are held twice, and their shortlist's once more.
        candidates = 3 * CANDIDATES_PER_CLUSTER * np.arange(1, len(waiting) + 1)
        count = max(1, np.count_nonzero(candidates * np.cumsum(sizes[waiting]) <= cells))
        yield waiting[:count]
        waiting = random.permutation(waiting[count:])


def _central_rows(space: Space, members: Ints) -> Ints:
    """The few of the shuffled `members` that are nearest to the rest.

    Ever fewer are judged against ever more of the others (Baharav and Tse, 2019).
    """
    contenders, jury = members, _JURY
    while len(contenders) > _CENTRAL:
        totals = distance_sums(space.take(contenders), space.take(members[:jury]))
        kept = _CENTRAL if jury >= len(members) else max(_CENTRAL, len(contenders) // 8)
        contenders, jury = contenders[np.argsort(totals, kind="stable")[:kept]], 4 * jury
    return contenders
