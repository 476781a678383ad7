"""The best medoids that a budget of work can find in a square matrix."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, anneal, descend, from_random
from service.core.medoids.budgets import BUDGETS, SCREENED_MEDOIDS, Budget
from service.core.medoids.relaxation import relax, worthwhile
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.tally import tally

_THREADED_ROWS = 700  # Below this, threads would mostly wait for the interpreter.
_RACED_ROWS = 4000
_ENTRANTS = 3  # for each walk that reaches the final
_HEAT_SHARE = 4  # A heat has one in so many of a walk's bursts, and the final twice that.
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
    bursts, offers = budget.bursts(rows, k), budget.offers(rows)
    if bursts >= _HEAT_SHARE and rows >= _RACED_ROWS and k <= SCREENED_MEDOIDS:
        return _by_race(matrix, everyone, k, budget.walks, bursts, random, progress)
    streams = random.spawn(budget.walks)

    def attempt(number: int) -> tuple[Swapper, bool]:
        """Medoids, and whether they are proven to be the best."""
        start = from_random(matrix, everyone, k, streams[number])
        if number == 0 and worthwhile(rows, k, offers):
            descend(start, everyone)
            return relax(start, everyone, offers)
        # Only the last attempt reports, so that progress never goes back.
        watcher = stage(progress, 0, 0.8) if number == budget.walks - 1 else unwatched
        return anneal(start, everyone, bursts, streams[number], watcher), False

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


def _by_race(
    matrix: Floats, everyone: Candidates, k: int, walks: int, bursts: int,
    random: np.random.Generator, progress: Progress,
) -> Ints:  # fmt: skip
    """Start many walks, and go on with the best unless they agree already.

    A walk seldom moves a medoid from one large cluster to another, so its start decides much.
    """
    advance = tally(progress, (_ENTRANTS + 1) * walks)

    def heat(stream: np.random.Generator) -> Swapper:
        swapper = from_random(matrix, everyone, k, stream)
        anneal(swapper, everyone, bursts // _HEAT_SHARE, stream)
        advance(1)
        return swapper

    def final(entry: tuple[Swapper, np.random.Generator]) -> Swapper:
        swapper = anneal(entry[0], everyone, 2 * bursts // _HEAT_SHARE, entry[1])
        advance(1)
        return swapper

    field: list[Swapper] = []
    for _ in range(_ENTRANTS):  # No more at once than the estimate of memory allows for.
        field += parallel.map_items(heat, random.spawn(walks))
    field.sort(key=lambda swapper: swapper.cost)
    if field[walks].cost > _SAME_COST * field[0].cost:
        field = parallel.map_items(
            final, list(zip(field[:walks], random.spawn(walks), strict=True))
        )
    best = min(field, key=lambda swapper: swapper.cost)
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
