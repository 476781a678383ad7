"""The best medoids that a budget of work can find in a square matrix."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, descend, shortlist_size, walk
from service.core.medoids.relaxation import relax, worthwhile
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_THREADED_ROWS = 700  # Below this, threads would mostly wait for the interpreter.


@dataclass(frozen=True, slots=True)
class _Budget:
    attempts: int
    most_bursts: int
    offers: float  # for the relaxation
    # A walk's allowance in rough nanoseconds: a fixed one, and one for each cell of the matrix.
    fixed: float
    per_cell: float

    def bursts(self, rows: int, k: int) -> int:
        """How many bursts of annealing a walk can afford."""
        # The fewer the medoids, the more rows each swap concerns.
        each = 8e5 + rows * (rows / 4 + (6 + 40 / k) * min(rows, shortlist_size(k)))
        return min(self.most_bursts, max(1, int((self.fixed + self.per_cell * rows**2) / each)))


_BUDGETS = {
    "fast": _Budget(attempts=1, most_bursts=0, offers=0, fixed=0, per_cell=0),
    "balanced": _Budget(attempts=2, most_bursts=8, offers=2.5e6, fixed=3e6, per_cell=4),
    "thorough": _Budget(attempts=8, most_bursts=24, offers=3e8, fixed=1e8, per_cell=12),
}


def search_matrix(
    matrix: Floats, eligible: Ints, k: int, effort: str, seed: int, progress: Progress
) -> Ints:
    """Choose k of the ascending `eligible` rows, such that no single swap lowers the cost."""
    if len(eligible) <= k:
        return eligible
    everyone = Candidates.of(matrix, eligible, k, symmetric=True)
    budget, rows = _BUDGETS["fast" if k == 1 else effort], len(matrix)  # One descent finds one.
    streams = np.random.default_rng(seed).spawn(budget.attempts)
    bursts, offers = budget.bursts(rows, k), budget.offers + budget.per_cell * rows**2 / 2

    def attempt(number: int) -> tuple[Swapper, bool]:
        """Medoids, and whether they are proven to be the best."""
        if number == 0 and worthwhile(rows, k, offers):
            start = walk(matrix, everyone, k, 0, streams[0], unwatched)
            descend(start, everyone)
            return relax(start, everyone, offers)
        # Only the last attempt reports, so that progress never goes back.
        watcher = stage(progress, 0, 0.8) if number == budget.attempts - 1 else unwatched
        return walk(matrix, everyone, k, bursts, streams[number], watcher), False

    found = []
    numbers = range(budget.attempts)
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
