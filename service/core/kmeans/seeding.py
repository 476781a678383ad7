"""Starting centres."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import copy_row, squared_distance
from service.core.kmeans.budgets import MOST_GREEDY_CENTERS, greedy_contest
from service.core.kmeans.nearest import nearest_centers
from service.core.runtime.compiler import lean_kernel

_MOST_PER_PASS = 256
_LEAST_OPEN = 1 / 8


def random_rows(n: int, weights: Floats | None, k: int, random: np.random.Generator) -> Ints:
    """`k` rows drawn by weight, none twice unless fewer have any weight."""
    if weights is None:
        return random.choice(n, k, replace=k > n)
    return random.choice(
        n, k, replace=k > int(np.count_nonzero(weights)), p=weights / weights.sum()
    )


def plus_plus(
    x: Floats, weights: Floats | None, k: int, random: np.random.Generator, greedy: bool = False
) -> Ints:
    """The rows that k-means++ picks (Arthur and Vassilvitskii, 2007); fewer if all are covered.

    If `greedy`, each of a few centres is the one of several draws that seems to save most.
    """
    first = _draw(np.arange(1.0, len(x) + 1) if weights is None else np.cumsum(weights), 1, random)
    distances = nearest_centers(x, x[first]).squared_distances
    greedy &= k <= MOST_GREEDY_CENTERS
    return np.concatenate([first, far_rows(x, weights, distances, k - 1, random, greedy)])


def far_rows(
    x: Floats, weights: Floats | None, distances: Floats, count: int, random: np.random.Generator,
    greedy: bool = False,
) -> Ints:  # fmt: skip
    """Continue k-means++ for `count` rows from the squared `distances`, which are overwritten.

    Rows are proposed by the distances as of the last pass, and rejected in so far as the picks
    since then have brought a centre nearer. That gives each draw its exact distribution, at many
    picks a pass.
    """
    picks, (judges, candidates) = np.empty(0, np.int64), greedy_contest(count + 1, x.shape[1])
    while (wanted := min(count - len(picks), _MOST_PER_PASS)) > 0:
        cumulative = np.cumsum(distances if weights is None else distances * weights)
        if not cumulative[-1] > 0:
            break
        proposals = _draw(cumulative, judges if greedy else 6 * wanted + 16, random)
        hurdles = random.random(len(proposals)) * distances[proposals]
        points = np.empty((wanted, x.shape[1]))
        if greedy:
            accepted = _accept_best(x, proposals, hurdles, points, candidates)
        else:
            accepted = _accept(x, proposals, hurdles, points)
        picks = np.concatenate([picks, proposals[:accepted]])
        if len(picks) < count:
            nearer = nearest_centers(x, points[:accepted]).squared_distances
            np.minimum(distances, nearer, out=distances)
    return picks


def _draw(cumulative: Floats, count: int, random: np.random.Generator) -> Ints:
    """Rows drawn with replacement, in proportion to the steps of `cumulative`."""
    return np.asarray(np.searchsorted(cumulative, (1 - random.random(count)) * cumulative[-1]))


@lean_kernel
def _accept(x: Floats, proposals: Ints, hurdles: Floats, points: Floats) -> int:
    """Accept each proposal whose distance² to those accepted before it exceeds its hurdle.

    Moves them to the front of `proposals`, copies them into `points` and returns their number.
    """
    accepted = 0
    for turn in range(len(proposals)):
        row, earlier = proposals[turn], 0
        while earlier < accepted and squared_distance(x, row, points, earlier) > hurdles[turn]:
            earlier += 1
        if earlier == accepted:
            proposals[accepted] = row
            copy_row(x, row, points, accepted)
            accepted += 1
            if accepted == len(points):
                break
    return accepted


@lean_kernel
def _accept_best(
    x: Floats, proposals: Ints, hurdles: Floats, points: Floats, candidates: int
) -> int:
    """Like `_accept`, taking of the next few open proposals the one that would reject most others.

    That number estimates its saving, for as long as enough proposals are open.
    """
    accepted, stop = 0, len(proposals)  # The open ones lie between.
    while accepted < len(points) and stop - accepted >= _LEAST_OPEN * len(proposals):
        best, most = accepted, -1
        for candidate in range(accepted, min(stop, accepted + candidates)):
            copy_row(x, proposals[candidate], points, accepted)
            rejected = 0
            for other in range(accepted, stop):
                rejected += (
                    squared_distance(x, proposals[other], points, accepted) <= hurdles[other]
                )
            if rejected > most:
                best, most = candidate, rejected
        proposals[accepted], proposals[best] = proposals[best], proposals[accepted]
        hurdles[best] = hurdles[accepted]
        copy_row(x, proposals[accepted], points, accepted)
        kept = accepted + 1
        for other in range(accepted + 1, stop):
            if squared_distance(x, proposals[other], points, accepted) > hurdles[other]:
                proposals[kept], hurdles[kept] = proposals[other], hurdles[other]
                kept += 1
        accepted, stop = accepted + 1, kept
    return accepted
