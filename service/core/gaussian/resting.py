"""A pass that spares rows the components far from them (sparse EM: Neal and Hinton, 1998).

A row and a component in which it has no share *rest*: they are not measured against each other
for some passes, the more the further apart they are. The likelihood found is then a lower bound,
which EM still never lowers. A climb ends on a pass in which nothing rests.
"""

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.gaussian.components import Density
from service.core.gaussian.expectation import NEGLIGIBLE, Sums, place, sum_blocks

_LEAST_COLUMNS = 128  # With fewer, gathering a row costs about as much as measuring it.
_LONGEST_REST = 16
_STRETCH_VALUES = 2**20


def suits_resting(density: Density) -> bool:
    """Whether there are several components, each with a wide matrix of its own."""
    return len(density.factors) > 2 and density.factors.shape[1] >= _LEAST_COLUMNS


def tally_awake(
    x: Floats, columns: Ints, density: Density, rests: Ints
) -> tuple[float, Sums, Ints]:
    """`expectation.tally` for the pairs whose (k, n) `rests` are over, and the rests after it."""
    later, height = np.empty_like(rests), max(1, _STRETCH_VALUES // x.shape[1])

    def sweep(start: int, stop: int, sums: Sums) -> float:
        total = 0.0
        for first in range(start, stop, height):
            some = slice(first, min(first + height, stop))
            awake = rests[:, some] == 0
            logs = _log_shares(x[some], columns, density, awake)
            logs -= (peaks := logs.max(axis=0))
            earned = np.minimum(logs / NEGLIGIBLE, _LONGEST_REST)
            later[:, some] = np.where(awake, earned, rests[:, some] - 1)
            shares = np.exp(logs, out=np.zeros_like(logs), where=logs > NEGLIGIBLE)
            shares /= (masses := shares.sum(axis=0))
            _add_shares(x[some].take(columns, axis=1), shares, density.means, sums)
            total += float((peaks + np.log(masses)).sum())
        return total

    return *sum_blocks(sweep, len(x), columns, density, diagonal=False), later


def _log_shares(x: Floats, columns: Ints, density: Density, awake: Bools) -> Floats:
    """(k, n): the log of each weighted density; minus infinity for the pairs that rest."""
    logs = np.full(awake.shape, -np.inf)
    for j, chosen in enumerate(awake):
        alone = Density(*(array[j : j + 1] for array in density))
        logs[j, chosen] = place(x[chosen], columns, alone).log_density
    return logs


def _add_shares(x: Floats, shares: Floats, means: Floats, sums: Sums) -> None:
    d = x.shape[1]
    for j, share in enumerate(shares):
        rows = np.flatnonzero(share)
        roots, gaps = np.sqrt(share[rows]), x[rows] - means[j, :d]
        gaps *= roots[:, None]
        sums.counts[j] += roots @ roots
        sums.totals[j, :d] += roots @ gaps
        sums.scatters[j, :d, :d] += gaps.T @ gaps
