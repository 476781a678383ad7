"""Choose a cluster's split by what it costs once each child is split too.

The best split on its own may leave one child more groups than that child can tell apart. So the
groups are also found with no tree above them, and dealt out evenly.
"""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Bools, Floats
from service.core.clusters import pair_centers
from service.core.kmeans.small import SmallFit

_TOL = 1e-4
_ROUGH_TOL = 1e-3
_ROWS_PER_GROUP = 4
_CANDIDATES = 5
_WORTH_REGROUPING = 1.05  # times the cost of as many centres with no tree above them


def best_for_two_levels(rows: Floats, weights: Floats, starts: Floats, seed: int) -> Floats:
    """The best of the centres that `starts` lead to. `starts` is (starts, k, candidates) draws."""
    k = starts.shape[1]
    fit = SmallFit(rows, weights, k)
    costs: dict[bytes, float] = {}  # by a child's rows, since many splits share a child
    outcomes: list[tuple[float, Floats]] = []

    def cost_of(part: Bools) -> float:
        if (key := part.tobytes()) not in costs:
            child = SmallFit(rows[part], weights[part], k)
            costs[key] = min(child.seeded(draws, _ROUGH_TOL).cost for draws in starts[:2])
        return costs[key]

    def judge(centers: Floats) -> None:
        parts = (fit.labels == label for label in range(len(centers)))
        outcomes.append((sum(map(cost_of, parts)), centers))

    for draws in starts:
        judge(fit.best_of(draws[None], _TOL))
    if len(rows) >= _ROWS_PER_GROUP * k * k:
        draws = np.random.default_rng(seed).random((k * k, _CANDIDATES))
        groups = SmallFit(rows, weights, k * k).seeded(draws, _ROUGH_TOL)
        for centers in _fair_shares(groups.centers, [centers for _, centers in outcomes], k):
            if min(cost for cost, _ in outcomes) <= _WORTH_REGROUPING * groups.cost:
                break
            judge(fit.settled(centers, _TOL))
    return min(outcomes, key=lambda outcome: outcome[0])[1]


def _fair_shares(groups: Floats, splits: list[Floats], k: int) -> Iterator[Floats]:
    """Each split's centres, moved to the means of the at most `k` groups that each is dealt."""
    for centers in splits:
        if len(centers) == k:
            owners = pair_centers(groups, centers.repeat(k, axis=0))[0] // k
            yield np.array([groups[owners == owner].mean(axis=0) for owner in np.unique(owners)])
