"""The best medoids that a budget of work can find in a square matrix."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, descend, walk
from service.core.medoids.budgets import BUDGETS
from service.core.medoids.relaxation import relax, worthwhile
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_THREADED_ROWS = 700  # Below this, threads would mostly wait for the interpreter.


def search_matrix(
    matrix: Floats, eligible: Ints, k: int, effort: str, seed: int, progress: Progress
) -> Ints:
    """Choose k of the ascending `eligible` rows, such that no single swap lowers the cost."""
    if len(eligible) <= k:
        return eligible
    everyone = Candidates.of(matrix, eligible, k, symmetric=True)
    budget, rows = BUDGETS["fast" if k == 1 else effort], len(matrix)  # One descent finds one.
    streams = np.random.default_rng(seed).spawn(budget.walks)
    bursts, offers = budget.bursts(rows, k), budget.offers(rows)

    def attempt(number: int) -> tuple[Swapper, bool]:
        """Medoids, and whether they are proven to be the best."""
        if number == 0 and worthwhile(rows, k, offers):
            start = walk(matrix, everyone, k, 0, streams[0], unwatched)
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
