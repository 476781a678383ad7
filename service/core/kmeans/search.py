"""One search for good centres, under three budgets. Work is counted, never timed."""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.breathing import breathe, descend, draft_around
from service.core.kmeans.budgets import Budget
from service.core.kmeans.hartigan import WORK, Draft
from service.core.kmeans.sampling import Sample
from service.core.kmeans.swaps import swap_search
from service.core.progress import Progress, stage
from service.core.runtime import parallel


def search(
    sample: Sample, centers: Floats, budget: Budget, work: float, random: np.random.Generator,
    progress: Progress,
) -> Floats:  # fmt: skip
    """Centres that are at least as good for the sample as those given."""
    (n, d), k = sample.x.shape, len(centers)
    draft = draft_around(sample, centers)
    if k == 1 or not draft.cost > 0:
        return draft.centers
    affordable = work / _swap_work(n, d, k)
    if affordable < 20 * k:
        share = 0.5 if affordable > k else 0.85
        draft = breathe(
            sample, draft, share * work, budget.patience, random, stage(progress, 0, share)
        )
    if affordable > k:
        return _swap(sample, draft, budget, work - draft.ledger[WORK], random).centers
    return descend(sample, draft, budget.tol, work).centers


def _swap_work(n: int, d: int, k: int) -> float:
    return n * (25 + 2.0 * d) + 20 * k * d


def _swap(
    sample: Sample, draft: Draft, budget: Budget, work: float, random: np.random.Generator
) -> Draft:
    swaps = budget.swaps_per_center * len(draft.centers)
    work = max(work, 1.0) * min(2, budget.chains) / budget.chains
    chains = parallel.map_items(
        lambda stream: swap_search(sample.x, sample.weights, draft, swaps, work, stream),
        random.spawn(budget.chains),
    )
    return min(chains, key=lambda chain: chain.cost)
