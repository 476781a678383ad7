"""Walks among sets of medoids: straight downhill, or with bursts of simulated annealing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.medoids.budgets import SCREENED_MEDOIDS, shortlist_size
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress, unwatched
from service.core.runtime.compiler import lean_kernel

# In median prices of the shortlist. A burst is kept or undone as a whole, so with many medoids it
# must be gentle enough to leave most of them better off.
_HOT, _MILD = (1.5, 0.7, 0.3), (0.35, 0.24, 0.16, 0.1)
_HOTTER, _LARGE_CLUSTER = (3.5, 1.5, 0.6), 200  # whose cheapest swaps hardly move a medoid
_SCREENED_CELLS = 2**14  # Fewer are priced before a screen is set up.
_QUICK_CELLS = 2**17


@dataclass(frozen=True, slots=True, eq=False)
class Candidates:
    """Rows that may become medoids."""

    rows: Ints  # (m,) rows of the matrix
    points: int  # n
    by_point: Floats | None  # (n, m): their distances, if they are screened

    @classmethod
    def of(cls, matrix: Floats, rows: Ints, k: int, symmetric: bool = False) -> Self:
        """Some `rows` to choose k from. A whole `symmetric` matrix, in order, needs no copy."""
        points = matrix.shape[1]
        if k > SCREENED_MEDOIDS or len(rows) < PANEL or len(rows) * points < _SCREENED_CELLS:
            return cls(rows, points, None)
        if symmetric and len(rows) == len(matrix):
            return cls(rows, points, matrix)
        by_point = np.empty((points, len(rows)), np.float32)
        _gather(matrix, rows, by_point)
        return cls(rows, points, by_point)

    @property
    def are_quick(self) -> bool:
        """Whether a few sweeps of all take less time than drawing up a shortlist."""
        return len(self.rows) * self.points <= _QUICK_CELLS

    def lowest(self, swapper: Swapper, scores: Floats, count: int = 0) -> Self:
        """The `count` with the lowest scores; or all, where that would save little."""
        k = len(swapper.best)
        count = count or shortlist_size(k)
        if 3 * count > 2 * len(self.rows):
            return self
        chosen = np.argsort(scores, kind="stable")[:count]
        return self.of(swapper.matrix, self.rows[chosen], k)

    def sweep(self, swapper: Swapper, allowances: Floats | None = None) -> tuple[int, Floats]:
        """Offer each one a swap. Returns the number made, and about what each would have cost."""
        allowed = np.zeros(len(self.rows)) if allowances is None else allowances
        if self.by_point is None:
            return swapper.try_swaps(self.rows, allowed)
        prices = swapper.screen(self.by_point)
        tried = np.flatnonzero((prices < allowed) & (prices != 0))
        if allowances is None:  # After the best few, the other prices are out of date.
            tried = tried[np.argsort(prices[tried], kind="stable")[: 3 * len(swapper.best) + 16]]
        return swapper.try_swaps(self.rows[tried], allowed[tried])[0], prices


def descend(swapper: Swapper, candidates: Candidates) -> Floats:
    """Swap until none of the candidates lowers the cost, and return their prices."""
    while True:
        swaps, prices = candidates.sweep(swapper)
        if not swaps:
            return prices
        if candidates.are_quick:
            continue
        if (shortlist := candidates.lowest(swapper, prices)) is not candidates:
            descend(swapper, shortlist)


def from_random(
    matrix: Floats, candidates: Candidates, k: int, random: np.random.Generator
) -> Swapper:
    """Descend from random medoids: among all candidates if they `are_quick`, else a random few."""
    shuffled = random.permutation(len(candidates.rows))
    swapper = Swapper(matrix, candidates.rows[shuffled < k])
    if candidates.are_quick:
        # Swaps in random order lead to more varied optima than the best ones first.
        swapper.try_swaps(candidates.rows[shuffled], np.zeros(len(shuffled)))
    descend(swapper, candidates if candidates.are_quick else candidates.lowest(swapper, shuffled))
    return swapper


def anneal(
    swapper: Swapper,
    candidates: Candidates,
    bursts: int,
    random: np.random.Generator,
    progress: Progress = unwatched,
) -> Swapper:
    """Improve the medoids by `bursts` of annealing, each on a fresh shortlist."""
    temperatures = _temperatures(candidates.points, len(swapper.best))
    for burst in range(bursts):
        progress((burst + 1) / (bursts + 1))
        shortlist = candidates.lowest(swapper, candidates.sweep(swapper)[1])
        prices = descend(swapper, shortlist)
        if not len(uphill := np.sort(prices[prices > 0])):
            continue
        for temperature in temperatures:
            # Metropolis' rule: a swap may cost the temperature times an exponential variate.
            luck = random.standard_exponential(len(prices))
            shortlist.sweep(swapper, temperature * uphill[len(uphill) // 2] * luck)
        descend(swapper, shortlist)
        swapper.return_to_best()
    return swapper


def _temperatures(points: int, k: int) -> tuple[float, ...]:
    if k > SCREENED_MEDOIDS:
        return _MILD
    return _HOTTER if points > _LARGE_CLUSTER * k else _HOT


@lean_kernel
def _gather(matrix: Floats, rows: Ints, by_point: Floats) -> None:
    """`by_point[:] = matrix[rows].T`, sixteen rows at a time so that cache lines are filled."""
    for first in range(0, len(rows), 16):
        chosen = rows[first : first + 16]
        for point in range(len(by_point)):
            target = by_point[point, first:]
            for i in range(len(chosen)):
                target[i] = matrix[np.uint64(chosen[i]), point]
