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
from service.core.medoids.swaps import Swapper, points_below
from service.core.runtime import simd
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.selection import select_least

_FIRST_STEP, _LAST_STEP = 0.5, 0.05
_MOMENTUM = 0.7
_STEPS_PER_DESCENT = 20
_FEWEST_STEPS, _MOST_STEPS = 100, 500
_STEP_OVERHEAD = 20  # in offers, for each point
_SMALL_PROBLEM, _SMALL_CLUSTER = 1200, 14  # rows
_PROVEN = 1e-7
_LANES = simd.FLOAT64_LANES


class _Market(NamedTuple):
    """The pairs that a fee can reach, grouped by candidate, and the fees."""

    starts: Ints  # (m + 1,)
    points: Ints  # uint32
    distances: Floats  # float32
    ceilings: Floats  # (n,) no fee passes the distance to the point's third medoid
    fees: Floats  # (n,)
    direction: Floats  # (n,) the last step
    earnings: Floats  # (m,)
    ranking: Ints  # (m,) the k candidates that earn most, then the others
    keys: Floats  # (m,) scratch
    matrix: Floats
    rows: Ints  # (m,) the candidates' rows in it


def worthwhile(rows: int, k: int, work: float) -> bool:
    """Whether `work` buys enough steps to converge, which large clusters of many rows never do."""
    if rows > _SMALL_PROBLEM and rows > _SMALL_CLUSTER * k:
        return False
    offers = rows * rows * min(1, 3 / k)  # A point reaches about three clusters' worth of rows.
    return (offers + _STEP_OVERHEAD * rows) * _FEWEST_STEPS <= work


def relax(swapper: Swapper, candidates: Candidates, work: float) -> tuple[Swapper, bool]:
    """Return medoids at least as good, and whether they are proven to be the best.

    `work` is the number of offers that may be weighed.
    """
    matrix, k = swapper.matrix, len(swapper.best)
    market = _open_market(swapper, candidates)
    steps = int(work / (len(market.points) + _STEP_OVERHEAD * matrix.shape[1]))
    steps = min(max(steps, _FEWEST_STEPS), _MOST_STEPS)
    # The descents get about as much work again. Each scans its shortlist a few times.
    interval = max(_STEPS_PER_DESCENT, int(steps * 4 * k * matrix.shape[1] / work))

    whole_numbers = (market.distances == np.rint(market.distances)).all()
    shares = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** (np.arange(steps) / steps)
    bound = _take_stock(market, k)
    for stretch in np.array_split(shares, max(1, steps // interval)):
        enough = swapper.cost - max(_PROVEN * swapper.cost, 0.999 if whole_numbers else 0)
        bound = _raise_bound(market, k, stretch, swapper.cost, bound, enough)
        if bound >= enough:
            return swapper, True
        rival = Swapper(matrix, candidates.rows[market.ranking[:k]])
        descend(rival, candidates.lowest(rival, -market.earnings, 2 * k + 20))
        swapper = rival if rival.cost < swapper.cost else swapper
    return swapper, False


def _open_market(swapper: Swapper, candidates: Candidates) -> _Market:
    matrix, rows, service = swapper.matrix, candidates.rows, swapper.service
    nearest = np.full((3, matrix.shape[1]), np.inf, np.float32)
    _three_nearest(matrix, swapper.best, nearest)
    starts = np.zeros(len(rows) + 1, np.int64)
    _list_offers(matrix, rows, nearest[2], starts, np.empty(0, np.uint32), np.empty(0, np.float32))
    market = _Market(
        starts=starts,
        points=np.empty(starts[-1], np.uint32),
        distances=np.empty(starts[-1], np.float32),
        ceilings=nearest[2],
        fees=0.75 * service.near.astype(np.float64) + 0.25 * service.backup,
        direction=np.zeros(matrix.shape[1]),
        earnings=np.empty(len(rows)),
        ranking=np.arange(len(rows)),
        keys=np.empty(len(rows)),
        matrix=matrix,
        rows=rows,
    )
    _list_offers(matrix, rows, market.ceilings, starts, market.points, market.distances)
    return market


@lean_kernel
def _three_nearest(matrix: Floats, medoids: Ints, nearest: Floats) -> None:
    """Lower the three rows of `nearest` to each point's three least distances to `medoids`."""
    first, second, third = nearest[0], nearest[1], nearest[2]
    for medoid in medoids:
        for point, distance in enumerate(matrix[medoid]):
            if distance < third[point]:
                third[point] = max(distance, second[point])
                second[point] = min(second[point], max(distance, first[point]))
                first[point] = min(first[point], distance)


@lean_kernel
def _list_offers(
    matrix: Floats, rows: Ints, ceilings: Floats, starts: Ints, points: Ints, distances: Floats
) -> None:
    """Count the pairs below their ceilings into `starts`, and list them if there is room."""
    count = 0
    for index, row in enumerate(rows):
        for block in range(0, len(ceilings), simd.WIDE_LANES):
            hits = points_below(matrix, row, block, ceilings, False)
            while hits:
                if count < len(points):
                    points[count] = block + simd.lowest_bit(hits)
                    distances[count] = matrix[row, points[count]]
                count, hits = count + 1, hits & (hits - 1)
        starts[index + 1] = count


@lean_kernel
def _raise_bound(
    market: _Market, k: int, shares: Floats, cost: float, bound: float, enough: float
) -> float:
    """Take a step for each of `shares` of the gap to `cost`, or until the bound is `enough`."""
    for share in shares:
        if bound >= enough:
            break
        _adjust_fees(market, k, share * (cost - bound))
        bound = _take_stock(market, k)
    return bound


@spliced_kernel
def _adjust_fees(market: _Market, k: int, stride: float) -> None:
    """Raise the fees of points that the best k leave unserved, and lower those served twice."""
    starts, points, distances, ceilings, fees, direction = market[:6]
    for point in range(len(fees)):
        direction[point] = _MOMENTUM * direction[point] + (1 - _MOMENTUM)
    for candidate in market.ranking[:k]:
        for pair in range(np.uint64(starts[candidate]), np.uint64(starts[candidate + 1])):
            direction[points[pair]] -= (1 - _MOMENTUM) * (distances[pair] < fees[points[pair]])
    length = 0.0
    for point in range(len(fees)):
        if fees[point] >= ceilings[point]:
            direction[point] = min(direction[point], 0.0)
        length += direction[point] ** 2
    stride /= max(length, 1e-9)
    for point in range(len(fees)):
        fees[point] = min(max(fees[point] + stride * direction[point], 0.0), ceilings[point])


@lean_kernel
def _take_stock(market: _Market, k: int) -> float:
    """Update the earnings and the ranking, and return the bound: the fees less the best k's."""
    fees, _, earnings, ranking, keys = market[4:9]
    # Where most pairs are listed, whole rows go through the vector registers faster than the list.
    by_rows = _LANES * len(market.points) > len(earnings) * len(fees)
    for candidate in range(len(earnings)):
        earnings[candidate] = (
            _row_earnings(market.matrix[market.rows[candidate]], fees)
            if by_rows
            else _listed_earnings(market, candidate)
        )
    for place in range(len(keys)):
        keys[place] = -earnings[ranking[place]]
    select_least(keys, ranking, k)
    bound = 0.0
    for point in range(len(fees)):
        bound += fees[point]
    for place in range(k):
        bound += keys[place]
    return bound


@spliced_kernel
def _listed_earnings(market: _Market, candidate: int) -> float:
    """By how much the fees exceed a candidate's distances, in all."""
    starts, points, distances, _, fees = market[:5]
    twice = 0.0
    for pair in range(np.uint64(starts[candidate]), np.uint64(starts[candidate + 1])):
        profit = fees[points[pair]] - distances[pair]
        twice += profit + abs(profit)
    return twice / 2


@spliced_kernel
def _row_earnings(distances: Floats, fees: Floats) -> float:
    """The same, from its distances to all points."""
    whole = len(fees) - len(fees) % simd.WIDE_LANES
    lanes = zero = simd.splat_wide(0.0)
    for point in range(0, whole, simd.WIDE_LANES):
        profits = simd.load_wide(fees, point) - simd.to_float64(simd.load_wide(distances, point))
        lanes = lanes + simd.maximum(profits, zero)
    total: float = simd.lane_sum(lanes)
    for point in range(whole, len(fees)):
        total += max(fees[point] - distances[point], 0.0)
    return total
