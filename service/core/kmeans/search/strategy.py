"""One search for good centres, under three budgets.

Swaps find the best answers but need many tries, so they serve small data, and large data by way
of a summary. Breathing mends many places at once, and serves the rest.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import (
    Budget,
    most_summary_rows,
    one_swap_work,
    pass_work,
    swaps_per_center,
)
from service.core.kmeans.sampling import Sample, draw_evenly, even_sample, summarize, summary_work
from service.core.kmeans.search.breathing import (
    FIRST_DEPTH,
    breathe,
    breathe_once,
    descend,
    draft_around,
)
from service.core.kmeans.search.hartigan import WORK, Draft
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
    if swaps_per_center(n, d, k, spare) >= _AMPLE_SWAPS_PER_CENTER:
        return _swap(sample, k, centers, budget, spare, random, progress)

    work += min(spare / 2, 20 * work)
    if work < _FEW_PASSES * pass_work(n, d, k):
        return _in_haste(sample, _seed(sample, k, centers, random), budget.tol, random)
    if rows := _summary_rows(n, d, k, work / 2):
        summary, work = summarize(sample, rows, random), work - summary_work(n, d, rows)
        if len(summary.x) > k:
            centers = _swap(summary, k, centers, budget, min(spare / 2, work), random)
    draft = draft_around(sample, _seed(sample, k, centers, random))
    breathing = stage(progress, 0, _BREATHING_SHARE)
    draft = breathe(sample, draft, _BREATHING_SHARE * work, budget.patience, random, breathing)
    spare -= draft.ledger[WORK]
    if swaps_per_center(n, d, k, spare) >= _USEFUL_SWAPS_PER_CENTER:
        swapping = stage(progress, _BREATHING_SHARE, 1)
        return _swap(sample, k, draft.centers, budget, spare, random, swapping)
    return descend(sample, draft, budget.tol / 10, work).centers


def _summary_rows(n: int, d: int, k: int, work: float) -> int:
    """The size of the largest useful summary that this work buys; 0 if there is none."""
    rows = most_summary_rows(n, k)
    while rows and summary_work(n, d, rows) > work:
        rows = rows * 3 // 4
    return rows if rows >= _SUMMARY_ROWS_PER_CENTER * k else 0


def _seed(sample: Sample, k: int, given: Floats | None, random: np.random.Generator) -> Floats:
    """`given`, or k-means++ on a few rows per centre: the search mends whatever those miss."""
    if given is not None:
        return given
    size = max(2048, 8 * k)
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
    if draft.close_share < _MANY_CLOSE_CALLS:
        return draft.centers
    return descend(sample, draft, tol, draft.ledger[WORK] + _HASTY_WORK).centers


def _swap(
    sample: Sample, k: int, centers: Floats | None, budget: Budget, work: float,
    random: np.random.Generator, progress: Progress = unwatched,
) -> Floats:  # fmt: skip
    """The best of several chains of swaps, for this much `work` on each of two threads."""
    x, weights = sample.x.astype(np.float64, copy=False), sample.weights
    advance = tally(progress, budget.chains)
    swaps = int(budget.swaps * max(k**1.5, min(len(x), 1000) / 25))
    work *= min(1, 2 / budget.chains)
    swaps = min(swaps, int(8 * work / one_swap_work(len(x), x.shape[1], k)) + 1)
    given = None if centers is None else draft_around(Sample(x, weights), centers)

    def run_chain(stream: np.random.Generator) -> Draft:
        start = given or SmallFit(x, weights, k).seeded(stream.random((k, _CANDIDATES)), 0.0)
        best = swap_search(x, weights, start, swaps, work, stream)
        advance(1)
        return best

    streams = random.spawn(budget.chains) if budget.chains > 1 else [random]
    return min(parallel.map_items(run_chain, streams), key=lambda chain: chain.cost).centers
