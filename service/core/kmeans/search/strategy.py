"""One search for good centres, under three budgets.

Swaps find the best answers but need many tries, so they serve small data, and large data by way
of a summary. Breathing mends many places at once, and serves the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import (
    Budget,
    most_summary_rows,
    pass_work,
    plan_swaps,
    swaps_per_center,
)
from service.core.kmeans.nearest import nearest_centers
from service.core.kmeans.sampling import Sample, draw_evenly, even_sample, summarize, summary_work
from service.core.kmeans.search.annealing import SAME
from service.core.kmeans.search.breathing import (
    FIRST_DEPTH,
    breathe,
    breathe_once,
    descend,
    draft_around,
)
from service.core.kmeans.search.hartigan import WORK, close_share
from service.core.kmeans.search.pairwise import centers_of, distance_table, pairwise_search
from service.core.kmeans.search.swaps import swap_search
from service.core.kmeans.seeding import plus_plus
from service.core.kmeans.small import SmallFit
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.tally import tally

_SUMMARY_ROWS_PER_CENTER = 8
_AMPLE_SWAPS_PER_CENTER = 4  # With so many, breathing adds nothing.
_USEFUL_SWAPS_PER_CENTER = 1
_CANDIDATES = 2  # for each centre of a chain's start
_BREATHING_SHARE = 0.6  # The rest of the work settles what it found.
_FEW_PASSES = 3  # With less work than this, the search is hasty.
_HASTY_WORK = 6e7
_MANY_CLOSE_CALLS = 0.2

_Chain: TypeAlias = Callable[[int, float, np.random.Generator], tuple[float, Floats]]
"""Makes so many swaps, for at most so much work, and returns the best cost and its centres."""


def search(
    sample: Sample, k: int, centers: Floats | None, budget: Budget, work: float,
    random: np.random.Generator, progress: Progress = unwatched,
) -> Floats:  # fmt: skip
    """Good centres for the sample, for about `work` and the budget's swaps.

    Starts from `centers`, or else by k-means++.
    """
    n, d = sample.x.shape
    if k >= n:
        return sample.x.astype(np.float64)
    if k == 1:
        return draft_around(sample, sample.x[:1].astype(np.float64)).centers
    spare = budget.swap_allowance_for(k)
    plan = plan_swaps(n, d, k, spare)
    if plan.swaps >= k * (_USEFUL_SWAPS_PER_CENTER if plan.by_table else _AMPLE_SWAPS_PER_CENTER):
        return _swap(sample, k, centers, budget, spare, random, progress)

    work += min(spare / 2, 20 * work)
    if work < _FEW_PASSES * pass_work(n, d, k):
        return _in_haste(sample, _seed(sample, k, centers, random), budget.tol, random)
    if rows := _summary_rows(n, d, k, work):
        summary, work = summarize(sample, rows, random), work - summary_work(n, d, rows)
        if len(summary.x) > k:
            centers = _swap(summary, k, centers, budget, min(spare / 2, work), random)
    draft = draft_around(sample, _seed(sample, k, centers, random))
    breathing = stage(progress, 0, _BREATHING_SHARE)
    draft = breathe(sample, draft, _BREATHING_SHARE * work, budget.patience, random, breathing)
    spare -= draft.ledger[WORK]
    if budget.chain_share * swaps_per_center(n, d, k, spare) >= _USEFUL_SWAPS_PER_CENTER:
        swapping = stage(progress, _BREATHING_SHARE, 1)
        return _swap(sample, k, draft.centers, budget, spare, random, swapping)
    return descend(sample, draft, budget.tol / 10, work).centers


def _summary_rows(n: int, d: int, k: int, work: float) -> int:
    """The size of a useful summary, for a quarter of the work or at most half; 0 if none is."""
    rows, least = most_summary_rows(n, k), _SUMMARY_ROWS_PER_CENTER * k
    while rows > least and summary_work(n, d, rows) > work / 4:
        rows = max(least, rows * 3 // 4)
    return rows if rows >= least and summary_work(n, d, rows) <= work / 2 else 0


def _seed(sample: Sample, k: int, given: Floats | None, random: np.random.Generator) -> Floats:
    """`given`, or k-means++ on a few rows per centre: the search mends whatever those miss."""
    if given is not None:
        return given
    size = max(2048, min(8 * k, 4 * k + 2048))  # Fewer each above k = 512: work grows with k².
    if len(sample.x) > 2 * size:
        few = sample.x[draw_evenly(len(sample.x), sample.weights, size, random)]
        if len(picks := plus_plus(few, None, k, random)) == k:
            return few[picks].astype(np.float64)
    return sample.x[plus_plus(sample.x, sample.weights, k, random)].astype(np.float64)


def _in_haste(sample: Sample, centers: Floats, tol: float, random: np.random.Generator) -> Floats:
    """One breath on a third of the rows, and one pass over all; more where clusters overlap."""
    size = max(len(sample.x) // 3, 8 * len(centers))
    part = sample
    if size < len(sample.x):
        part = even_sample(sample.x, draw_evenly(len(sample.x), sample.weights, size, random))
    centers = breathe_once(part, draft_around(part, centers), FIRST_DEPTH, random)
    draft = draft_around(sample, centers)
    if close_share(draft.spans) < _MANY_CLOSE_CALLS:
        return draft.centers
    return descend(sample, draft, tol, draft.ledger[WORK] + _HASTY_WORK).centers


def _swap(
    sample: Sample, k: int, centers: Floats | None, budget: Budget, work: float,
    random: np.random.Generator, progress: Progress = unwatched,
) -> Floats:  # fmt: skip
    """The best of several chains of swaps, for this much `work` on each of two threads.

    Where independent chains all end at the best cost known, longer ones would hardly find a better.
    """
    x, weights = sample.x.astype(np.float64, copy=False), sample.weights
    plan, each = plan_swaps(len(x), x.shape[1], k, work), budget.chain_share
    swaps = min(budget.swaps * max(k**1.5, min(len(x), 1000) / 25), 8 * each * plan.swaps)
    chain = (_table_chain if plan.by_table else _center_chain)(x, weights, k, centers)
    # Chains from one start are not independent.
    rounds = budget.rounds_within(each * plan.swaps / swaps) if centers is None else (1,)
    advance = tally(progress, budget.chains * sum(rounds))

    def run_chain(share: float, stream: np.random.Generator) -> tuple[float, Floats]:
        found = chain(int(share * swaps) + 1, share * each * plan.work, stream)
        advance(share)
        return found

    ends: list[tuple[float, Floats]] = []
    for share in rounds:
        streams = random.spawn(budget.chains) if budget.chains > 1 else [random]
        latest = parallel.map_items(partial(run_chain, share), streams)
        ends = [min(ends + latest, key=lambda end: end[0])]
        if all(cost <= ends[0][0] * (1 + SAME) for cost, _ in latest):
            break
    return ends[0][1]


def _table_chain(x: Floats, weights: Floats, k: int, centers: Floats | None) -> _Chain:
    table = distance_table(x)
    start = np.zeros(len(x), np.int32) if centers is None else nearest_centers(x, centers).labels

    def chain(swaps: int, work: float, random: np.random.Generator) -> tuple[float, Floats]:
        cost, labels = pairwise_search(table, weights, start, k, swaps, work, random)
        return cost, centers_of(x, weights, labels)

    return chain


def _center_chain(x: Floats, weights: Floats, k: int, centers: Floats | None) -> _Chain:
    given = None if centers is None else draft_around(Sample(x, weights), centers)

    def chain(swaps: int, work: float, random: np.random.Generator) -> tuple[float, Floats]:
        start = given or SmallFit(x, weights, k).seeded(random.random((k, _CANDIDATES)), 0.0)
        best = swap_search(x, weights, start, swaps, work, random)
        return best.cost, best.centers

    return chain
