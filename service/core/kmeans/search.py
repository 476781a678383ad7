"""One search for good centres, under three budgets.

Swaps find the best answers but need many tries, so they serve small data, and large data by way
of a summary. Breathing mends many places at once, and serves the rest.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.breathing import breathe, descend, draft_around
from service.core.kmeans.budgets import Budget, pass_work
from service.core.kmeans.hartigan import Draft
from service.core.kmeans.sampling import Sample, summarize
from service.core.kmeans.swaps import swap_search, swap_work
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_SUMMARY_ROWS = 512
_SUMMARY_ROWS_PER_CENTER = 10
_AMPLE_SWAPS_PER_CENTER = 20  # With so many, breathing adds nothing.
_USEFUL_SWAPS_PER_CENTER = 1
SHARE = 0.6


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
    if k == 1 or k >= n:
        return centers
    swaps = budget.swap_work / swap_work(n, d, k) / k
    if swaps >= _AMPLE_SWAPS_PER_CENTER:
        return _swap(sample, draft_around(sample, centers), budget, random, progress).centers

    work += budget.swap_work / 2
    rows = min(
        _SUMMARY_ROWS, n // 4, int(_SUMMARY_ROWS * work / 3 / pass_work(n, d, _SUMMARY_ROWS))
    )
    if (
        rows >= _SUMMARY_ROWS_PER_CENTER * k
        and len((summary := summarize(sample, rows, random)).x) > k
    ):
        centers = _swap(summary, draft_around(summary, centers), budget, random, unwatched).centers
        work -= pass_work(n, d, rows)
    draft = draft_around(sample, centers)
    draft = breathe(sample, draft, SHARE * work, budget.patience, random, stage(progress, 0, 0.6))
    if swaps >= _USEFUL_SWAPS_PER_CENTER:
        return _swap(sample, draft, budget, random, stage(progress, 0.6, 1)).centers
    return descend(sample, draft, budget.tol, work).centers


def _swap(
    sample: Sample, draft: Draft, budget: Budget, random: np.random.Generator, progress: Progress
) -> Draft:
    """The best of several chains of swaps, run side by side."""
    k = len(draft.centers)
    swaps = int(budget.swaps * max(k**1.5, min(len(sample.x), 1000) / 25))
    work = budget.swap_work * min(1, 2 / budget.chains)
    chains = parallel.map_items(
        lambda stream: swap_search(sample.x, sample.weights, draft, swaps, work, stream),
        random.spawn(budget.chains),
    )
    progress(1)
    return min(chains, key=lambda chain: chain.cost)
