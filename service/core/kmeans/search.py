"""One search for good centres, under three budgets.

Swaps find the best answers but need many tries, so they serve small data, and large data by way
of a summary. Breathing mends many places at once, and serves the rest.
"""

import itertools
from dataclasses import replace

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.breathing import FIRST_DEPTH, breathe, breathe_once, descend, draft_around
from service.core.kmeans.budgets import Budget, pass_work
from service.core.kmeans.hartigan import OWN, RIVAL, WORK, Draft
from service.core.kmeans.sampling import Sample, draw_evenly, even_sample, summarize
from service.core.kmeans.swaps import swap_search, swap_work
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_SUMMARY_ROWS = 512
_SUMMARY_ROWS_PER_CENTER = 8
_AMPLE_SWAPS_PER_CENTER = 6  # With so many, breathing adds nothing.
_USEFUL_SWAPS_PER_CENTER = 2
_MOST_SWAPPED_ROWS = 20_000
_BREATHING_SHARE = 0.6  # The rest of the work settles what it found.
_FEW_PASSES = 3  # With less work than this, the search is hasty.
_HASTY_WORK = 6e7
_CLOSE_CALL, _MANY_CLOSE_CALLS = 1.1, 0.2  # A ratio of distances, and a share of the rows.


def search(
    sample: Sample,
    centers: Floats,
    budget: Budget,
    work: float,
    random: np.random.Generator,
    progress: Progress = unwatched,
) -> Floats:
    """Better centres for the sample than those given, for about `work` and the budget's swaps."""
    (n, d), k = sample.x.shape, len(centers)
    if k >= n:
        return sample.x.astype(np.float64)
    if k == 1:
        return draft_around(sample, centers).centers
    swaps_per_center = budget.swap_work / swap_work(n, d, k) / k
    if swaps_per_center >= _AMPLE_SWAPS_PER_CENTER and n <= _MOST_SWAPPED_ROWS:
        return _swap(sample, draft_around(sample, centers), budget, random, progress).centers

    work += min(budget.swap_work / 2, 20 * work)
    if work < _FEW_PASSES * pass_work(n, d, k):
        return _in_haste(sample, centers, budget.tol, random)
    rows = min(n // 4, int(_SUMMARY_ROWS * min(1, work / 2 / pass_work(n, d, _SUMMARY_ROWS))))
    if rows >= _SUMMARY_ROWS_PER_CENTER * k:
        summary, work = summarize(sample, rows, random), work - pass_work(n, d, rows)
        if len(summary.x) > k:
            brief = replace(budget, swap_work=min(budget.swap_work, work) / (1 + k / 25))
            centers = _swap(summary, draft_around(summary, centers), brief, random).centers
    draft, breathing = draft_around(sample, centers), stage(progress, 0, _BREATHING_SHARE)
    draft = breathe(sample, draft, _BREATHING_SHARE * work, budget.patience, random, breathing)
    if swaps_per_center >= _USEFUL_SWAPS_PER_CENTER and n <= _MOST_SWAPPED_ROWS:
        return _swap(sample, draft, budget, random, stage(progress, _BREATHING_SHARE, 1)).centers
    return descend(sample, draft, budget.tol / 10, work).centers


def _in_haste(sample: Sample, centers: Floats, tol: float, random: np.random.Generator) -> Floats:
    """One breath on a third of the rows, and one pass over all; more where clusters overlap."""
    size = max(len(sample.x) // 3, 8 * len(centers))
    part = sample
    if size < len(sample.x):
        part = even_sample(sample.x, draw_evenly(len(sample.x), sample.weights, size, random))
    centers = breathe_once(part, draft_around(part, centers), FIRST_DEPTH, random)
    draft = draft_around(sample, centers)
    if np.mean(draft.spans[RIVAL] < _CLOSE_CALL * draft.spans[OWN]) < _MANY_CLOSE_CALLS:
        return draft.centers
    return descend(sample, draft, tol, draft.ledger[WORK] + _HASTY_WORK).centers


def _swap(
    sample: Sample,
    draft: Draft,
    budget: Budget,
    random: np.random.Generator,
    progress: Progress = unwatched,
) -> Draft:
    """The best of several chains of swaps, run side by side."""
    k, finished = len(draft.centers), itertools.count(1)
    swaps = int(budget.swaps * max(k**1.5, min(len(sample.x), 1000) / 25))
    work = budget.swap_work * min(1, 2 / budget.chains) * min(4, 0.8 + k / 25)

    def run_chain(stream: np.random.Generator) -> Draft:
        best = swap_search(sample.x, sample.weights, draft, swaps, work, stream)
        progress(next(finished) / budget.chains)
        return best

    chains = parallel.map_items(run_chain, random.spawn(budget.chains))
    return min(chains, key=lambda chain: chain.cost)
