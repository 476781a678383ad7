"""Walks among sets of medoids: straight downhill, or with bursts of simulated annealing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.medoids.swaps import Swapper
from service.core.progress import Progress
from service.core.runtime.compiler import lean_kernel

_TEMPERATURES = (1.5, 0.7, 0.3)  # in median prices of the shortlist


@dataclass(frozen=True, slots=True, eq=False)
class Candidates:
    """Rows that may become medoids, with their distances laid out for screening."""

    rows: Ints  # (m,) rows of the matrix
    by_point: Floats  # (n, at least m and PANEL)

    @classmethod
    def of(cls, matrix: Floats, rows: Ints, symmetric: bool = False) -> Self:
        """Gather some ascending `rows`. A whole `symmetric` matrix serves as it is."""
        if symmetric and len(rows) == len(matrix) >= PANEL:
            return cls(rows, matrix)
        by_point = np.zeros((matrix.shape[1], max(len(rows), PANEL)), np.float32)
        _gather(matrix, rows, by_point)
        return cls(rows, by_point)

    def prices(self, swapper: Swapper) -> Floats:
        """About what each one's best swap would add to the cost."""
        return swapper.screen(self.by_point)[: len(self.rows)]

    def lowest(self, matrix: Floats, scores: Floats, count: int) -> Self:
        """The `count` with the lowest scores; or all, where that would save little."""
        if 3 * count > 2 * len(self.rows):
            return self
        return self.of(matrix, self.rows[np.sort(np.argsort(scores, kind="stable")[:count])])


def shortlist_size(k: int) -> int:
    """How many of the cheapest candidates a walk keeps to between looks at them all."""
    return max(128, min(12 * k, k + 600))


def descend(swapper: Swapper, candidates: Candidates) -> None:
    """Swap until none of the candidates lowers the cost."""
    while _improve(swapper, candidates, prices := candidates.prices(swapper)):
        shortlist = candidates.lowest(swapper.matrix, prices, shortlist_size(len(swapper.best)))
        if shortlist is not candidates:
            descend(swapper, shortlist)


def walk(
    matrix: Floats,
    candidates: Candidates,
    k: int,
    bursts: int,
    random: np.random.Generator,
    progress: Progress,
) -> Swapper:
    """From random medoids to good ones, by `bursts` of annealing on fresh shortlists."""
    size, shuffled = shortlist_size(k), random.permutation(len(candidates.rows))
    swapper = Swapper(matrix, candidates.rows[shuffled < k])
    descend(swapper, candidates.lowest(matrix, shuffled, size))
    for burst in range(bursts):
        progress((burst + 1) / (bursts + 1))
        prices = candidates.prices(swapper)
        _improve(swapper, candidates, prices)
        shortlist = candidates.lowest(matrix, prices, size)
        descend(swapper, shortlist)
        _heat(swapper, shortlist, random)
        descend(swapper, shortlist)
        swapper.return_to_best()
    return swapper


def _improve(swapper: Swapper, candidates: Candidates, prices: Floats) -> int:
    """Try the most promising of the screened candidates, and count the swaps made."""
    promising = np.flatnonzero(prices < 0)
    tried = promising[np.argsort(prices[promising], kind="stable")[: 3 * len(swapper.best) + 16]]
    return swapper.try_swaps(candidates.rows[tried], np.zeros(len(tried)))


def _heat(swapper: Swapper, candidates: Candidates, random: np.random.Generator) -> None:
    """Swap uphill too, by Metropolis' rule: below the temperature times an exponential variate."""
    typical = 0.0
    for temperature in _TEMPERATURES:
        prices = candidates.prices(swapper)
        if not typical and len(uphill := np.sort(prices[prices > 0])):
            typical = float(uphill[len(uphill) // 2])
        allowances = temperature * typical * random.standard_exponential(len(prices))
        # A medoid or its double is priced at exactly zero, and would change nothing.
        tried = random.permutation(np.flatnonzero((prices < allowances) & (prices != 0)))
        swapper.try_swaps(candidates.rows[tried], allowances[tried])


@lean_kernel
def _gather(matrix: Floats, rows: Ints, by_point: Floats) -> None:
    """`by_point[:] = matrix[rows].T`, sixteen rows at a time so that cache lines are filled."""
    for first in range(0, len(rows), 16):
        chosen = rows[first : first + 16]
        for point in range(len(by_point)):
            target = by_point[point, first:]
            for i in range(len(chosen)):
                target[i] = matrix[np.uint64(chosen[i]), point]
