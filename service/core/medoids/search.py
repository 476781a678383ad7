"""The best medoids that a budget of work can find in a square matrix."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, descend, shortlist_size, walk
from service.core.medoids.relaxation import affordable, relax
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel

_THREADED_ROWS = 700  # Below this, threads would mostly wait for the interpreter.


@dataclass(frozen=True, slots=True)
class _Budget:
    walks: int
    most_bursts: int
    offers: float  # for the relaxation
    # A walk's allowance in rough nanoseconds: a fixed one, and one for each cell of the matrix.
    fixed: float
    per_cell: float


_BUDGETS = {
    "fast": _Budget(walks=1, most_bursts=0, offers=0, fixed=0, per_cell=0),
    "balanced": _Budget(walks=2, most_bursts=8, offers=7e6, fixed=3e6, per_cell=4),
    "thorough": _Budget(walks=8, most_bursts=24, offers=3e8, fixed=1e8, per_cell=12),
}


def search_matrix(
    matrix: Floats, eligible: Ints, k: int, effort: str, seed: int, progress: Progress
) -> Ints:
    """Choose k of the ascending `eligible` rows, such that no single swap lowers the cost."""
    if len(eligible) <= k:
        return eligible
    everyone = Candidates.of(matrix, eligible, symmetric=True)
    budget, random = _BUDGETS[effort], np.random.default_rng(seed)
    found = []
    offers = budget.offers + budget.per_cell * matrix.size / 8
    if k == 1 or affordable(len(matrix), k, offers):
        start = walk(matrix, everyone, k, 0, random, unwatched)
        descend(start, everyone)
        relaxed, proven = (start, True) if k == 1 else relax(start, everyone, offers)
        if proven:
            return relaxed.best
        found.append(relaxed)
    found += _walks(matrix, everyone, k, budget, random, stage(progress, 0, 0.8))
    best = min(found, key=lambda swapper: swapper.cost)
    descend(best, everyone)
    return best.best


def _walks(
    matrix: Floats,
    everyone: Candidates,
    k: int,
    budget: _Budget,
    random: np.random.Generator,
    progress: Progress,
) -> list[Swapper]:
    rows = len(matrix)
    burst_cost = 8e5 + rows * (rows / 4 + 6 * min(rows, shortlist_size(k)))
    allowance = budget.fixed + budget.per_cell * matrix.size
    bursts = min(budget.most_bursts, max(1, int(allowance / burst_cost)))
    streams = random.spawn(budget.walks)

    def run(number: int) -> Swapper:
        # Only the last walk reports, so that progress never goes back.
        watcher = progress if number == budget.walks - 1 else unwatched
        return walk(matrix, everyone, k, bursts, streams[number], watcher)

    if rows < _THREADED_ROWS:
        return [run(number) for number in range(budget.walks)]
    return parallel.map_items(run, range(budget.walks))
