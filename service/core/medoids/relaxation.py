"""Lagrangian relaxation of the p-median problem (Narula, Ogbu and Samuelsson, 1977).

Instead of having to be served once, each point offers a fee to every medoid that is nearer than
the fee. The k candidates that earn most give a lower bound on the cost. Subgradient steps on the
fees raise the bound, and descents from those k candidates lower the cost, until the two meet.
It excels where clusters are small, which is where swaps get stuck.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.medoids.annealing import Candidates, descend
from service.core.medoids.swaps import Swapper
from service.core.runtime.compiler import lean_kernel

_FIRST_STEP, _LAST_STEP = 0.5, 0.05
_MOMENTUM = 0.7
_STEPS_PER_DESCENT = 20
_FEWEST_STEPS, _MOST_STEPS = 100, 2000
_STEP_OVERHEAD = 20_000  # in offers
_PROVEN = 1e-7


class _Market(NamedTuple):
    """The pairs that a fee can reach, grouped by candidate, and the fees."""

    starts: Ints  # (m + 1,)
    points: Ints  # uint32
    distances: Floats  # float32
    ceilings: Floats  # (n,) no fee passes the distance to the point's third medoid
    fees: Floats  # (n,)
    direction: Floats  # (n,) the last step
    earnings: Floats  # (m,)


def affordable(rows: int, k: int, work: float) -> bool:
    """Whether `work` buys enough steps. A point reaches about three clusters' worth of rows."""
    return (rows * rows * min(1, 3 / k) + _STEP_OVERHEAD) * _FEWEST_STEPS <= work


def relax(swapper: Swapper, candidates: Candidates, work: float) -> tuple[Swapper, bool]:
    """Return medoids at least as good, and whether they are proven to be the best.

    `work` is the number of offers that may be weighed.
    """
    matrix, k = swapper.matrix, len(swapper.best)
    market = _open_market(swapper, candidates)
    steps = min(_MOST_STEPS, int(work / (len(market.points) + _STEP_OVERHEAD)))

    whole_numbers = (market.distances == np.rint(market.distances)).all()
    chosen, stride = np.empty(0, np.int64), 0.0
    for step, share in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, steps).tolist(), 1):
        total_fees = _adjust_fees(market, chosen, stride)
        chosen = np.argpartition(market.earnings, -k)[-k:]
        gap = swapper.cost - (total_fees - market.earnings[chosen].sum())
        if gap <= max(_PROVEN * swapper.cost, 0.999 if whole_numbers else 0):
            return swapper, True
        stride = share * gap
        if step % _STEPS_PER_DESCENT == 0:
            rival = Swapper(matrix, candidates.rows[chosen])
            descend(rival, candidates.lowest(matrix, -market.earnings, 2 * k + 20))
            swapper = rival if rival.cost < swapper.cost else swapper
    return swapper, False


def _open_market(swapper: Swapper, candidates: Candidates) -> _Market:
    matrix, count = swapper.matrix, len(candidates.rows)
    distances = matrix if count == len(matrix) else matrix[candidates.rows]
    ceilings = np.full(matrix.shape[1], np.inf)
    if len(swapper.best) > 2:
        ceilings[:] = np.partition(matrix[swapper.best], 2, axis=0)[2]
    owners, points = np.divmod(np.flatnonzero(distances < ceilings), matrix.shape[1])
    return _Market(
        starts=np.searchsorted(owners, np.arange(count + 1)),
        points=points.astype(np.uint32),
        distances=distances[owners, points],
        ceilings=ceilings,
        fees=np.average([swapper.service.near, swapper.service.backup], 0, [3.0, 1.0]),
        direction=np.zeros(len(ceilings)),
        earnings=np.empty(count),
    )


@lean_kernel
def _adjust_fees(market: _Market, chosen: Ints, stride: float) -> float:
    """Raise the fees of points that `chosen` leave unserved, and lower those served twice.

    Then update the earnings, and return the sum of the fees.
    """
    starts, points, distances, ceilings, fees, direction, earnings = market
    for point in range(len(fees)):
        direction[point] = _MOMENTUM * direction[point] + (1 - _MOMENTUM) * (len(chosen) > 0)
    for candidate in chosen:
        for pair in range(starts[candidate], starts[candidate + 1]):
            direction[points[pair]] -= (1 - _MOMENTUM) * (distances[pair] < fees[points[pair]])
    length = total = 0.0
    for point in range(len(fees)):
        if fees[point] >= ceilings[point]:
            direction[point] = min(direction[point], 0.0)
        length += direction[point] ** 2
    for point in range(len(fees)):
        moved = fees[point] + stride * direction[point] / max(length, 1e-9)
        fees[point] = min(max(moved, 0.0), ceilings[point])
        total += fees[point]
    for candidate in range(len(earnings)):
        twice = 0.0
        for pair in range(np.uint64(starts[candidate]), np.uint64(starts[candidate + 1])):
            profit = fees[points[pair]] - distances[pair]
            twice += profit + abs(profit)
        earnings[candidate] = twice / 2
    return total
