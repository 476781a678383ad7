"""The best medoids that a budget of work can find in a square matrix."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, descend, from_random, walk
from service.core.medoids.budgets import BUDGETS, Budget
from service.core.medoids.relaxation import relax, worthwhile
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_THREADED_ROWS = 700  # Below this, threads would mostly wait for the interpreter.
_FEW_MEDOIDS = 10
_MOST_RESTARTS = 12
_SAME_COST = 1 + 1e-9


def search_matrix(
    matrix: Floats, eligible: Ints, k: int, effort: str, seed: int, progress: Progress
) -> Ints:
    """Choose k of the ascending `eligible` rows, such that no single swap lowers the cost."""
    if len(eligible) <= k:
        return eligible
    everyone = Candidates.of(matrix, eligible, k, symmetric=True)
    budget, rows = BUDGETS["fast" if k == 1 else effort], len(matrix)  # One descent finds one.
    random = np.random.default_rng(seed)
    if budget.agreements and k <= _FEW_MEDOIDS and everyone.are_quick:
        return _by_restarts(matrix, everyone, k, budget, random)
    streams = random.spawn(budget.walks)
    bursts, offers = budget.bursts(rows, k), budget.offers(rows)

    def attempt(number: int) -> tuple[Swapper, bool]:
        """Medoids, and whether they are proven to be the best."""
        if number == 0 and worthwhile(rows, k, offers):
            start = from_random(matrix, everyone, k, streams[0])
            descend(start, everyone)
            return relax(start, everyone, offers)
        # Only the last attempt reports, so that progress never goes back.
        watcher = stage(progress, 0, 0.8) if number == budget.walks - 1 else unwatched
        return walk(matrix, everyone, k, bursts, streams[number], watcher), False

    found = []
    numbers = range(budget.walks)
    threaded = rows >= _THREADED_ROWS
    for swapper, proven in (
        parallel.map_items(attempt, numbers) if threaded else map(attempt, numbers)
    ):
        if proven:
            return swapper.best
        found.append(swapper)
    best = min(found, key=lambda swapper: swapper.cost)
    descend(best, everyone)
    return best.best


def _by_restarts(
    matrix: Floats, everyone: Candidates, k: int, budget: Budget, random: np.random.Generator
) -> Ints:
    """Descend until enough starts agree. For few medoids among few rows, that beats annealing."""
    found = []
    for _ in range(_MOST_RESTARTS):
        found.append(from_random(matrix, everyone, k, random))
        best = min(found, key=lambda swapper: swapper.cost)
        if sum(swapper.cost <= _SAME_COST * best.cost for swapper in found) >= budget.agreements:
            return best.best
    if worthwhile(len(matrix), k, offers := budget.offers(len(matrix))):
        best = relax(best, everyone, offers)[0]
        descend(best, everyone)
    return best.best
