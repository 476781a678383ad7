"""Swapping a medoid for another row, as in FasterPAM (Schubert and Rousseeuw, 2021).

The matrix is float32, with one row per candidate medoid and one column per point to be served.
Every point knows its nearest medoid and the distance to its second, so one scan of a candidate's
row prices its swap with each of the k medoids. Where medoids are few, it is faster to screen
many candidates together in float32 first; a swap is made only on its price in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel, spliced_kernel

_WIDE = simd.WIDE_LANES
_LANES = simd.FLOAT64_LANES
_ROUNDING = 1e-11  # A change below this share of the cost may be rounding error.
_OPTIMISM = 1.0005  # Inflates screened gains by more than float32 can have lost.
_BATCH = 6  # Points screened together, each a stream from memory.
_UNPREDICTABLE = 24  # Among the first so many medoids, a test for a nearer one costs too much.
_SCREEN_WIDTH = 2048
_THREADED_CELLS = 2**21
_COST, _CAP, _LEAST = range(3)


class Service(NamedTuple):
    """A set of medoids, and how it serves the points."""

    medoids: Ints  # (k,) rows of the matrix
    taken: Bools  # (m,) which rows of the matrix those are
    owners: Ints  # (n,) int32: the position in `medoids` of each point's nearest
    near: Floats  # (n,) float32: the distance to it
    backup: Floats  # (n,) float32: the distance to the second nearest, capped; see `_serve_all`
    losses: Floats  # (k, padded with infinity): the cost of removing each medoid
    prices: Floats  # scratch, like `losses`
    totals: Floats  # at `_COST`, `_CAP` and `_LEAST`


class Swapper:
    """Medoids that move, and the best that they have been."""

    def __init__(self, matrix: Floats, medoids: Ints) -> None:
        points, slots = matrix.shape[1], -(-len(medoids) // _LANES) * _LANES
        self.matrix = matrix
        self.service = Service(
            medoids.astype(np.int64),
            np.empty(len(matrix), np.bool_),
            np.empty(points, np.int32),
            np.empty(points, np.float32),
            np.empty(points, np.float32),
            np.full(slots, np.inf),
            np.empty(slots),
            np.empty(3),
        )
        self.best = self.service.medoids.copy()
        self._serve_best()

    @property
    def cost(self) -> float:
        return float(self.service.totals[_COST])

    def return_to_best(self) -> None:
        """Undo the swaps made since the cost was lowest."""
        if self.service.totals[_LEAST] < self.cost:
            self._serve_best()

    def _serve_best(self) -> None:
        service = self.service
        service.medoids[:], service.taken[:] = self.best, False
        service.taken[self.best] = True
        _serve_all(self.matrix, service)
        service.totals[_LEAST] = self.cost

    def screen(self, by_point: Floats) -> Floats:
        """Slightly low prices for the candidates that are the columns of `by_point`.

        There must be at least `simd.WIDE_LANES` of them.
        """
        count = by_point.shape[1]
        prices = np.empty(count, np.float32)
        if by_point.size < _THREADED_CELLS:
            _screen(by_point, 0, count, self.service, prices)
        else:
            parallel.map_blocks(
                lambda start, stop: _screen(by_point, start, stop, self.service, prices),
                count,
                min(_SCREEN_WIDTH, -(-count // (2 * _WIDE)) * _WIDE),
            )
        return prices

    def try_swaps(self, candidates: Ints, allowances: Floats) -> tuple[int, Floats]:
        """Swap in each candidate that raises the cost by less than its allowance.

        Returns the number of swaps, and each candidate's price when its turn came.
        """
        prices = np.zeros(len(candidates))
        swaps = _try_swaps(self.matrix, self.service, candidates, allowances, self.best, prices)
        return swaps, prices


@kernel
def _screen(by_point: Floats, start: int, stop: int, service: Service, prices: Floats) -> None:
    """Price columns `start` to `stop` at once, one cluster's points after another's."""
    medoids, _, owners, near, backup = service[:5]
    heads, links = np.empty(len(medoids), np.int32), np.empty(len(near), np.int32)
    for slot in range(len(heads)):
        heads[slot] = -1
    for point in range(len(near) - 1, -1, -1):
        links[point], heads[owners[point]] = heads[owners[point]], point

    count, width = by_point.shape[1], -(-(stop - start) // _WIDE) * _WIDE
    gains, losses = np.zeros(width, np.float32), np.zeros(width, np.float32)
    least, batch = np.empty(width, np.float32), np.empty(_BATCH, np.uint32)
    for j in range(width):
        least[j] = np.inf
    for following in heads:
        while following >= 0:
            size = 0
            while following >= 0 and size < _BATCH:
                batch[size], following, size = following, links[following], size + 1
            for j in range(0, width, _WIDE):
                column = min(start + j, count - _WIDE)  # The last block overlaps the one before.
                gain, loss = simd.load_wide(gains, j), simd.load_wide(losses, j)
                for member in range(size):
                    point = batch[member]
                    distances = simd.load_wide(by_point, np.int64(point) * count + column)
                    present = simd.splat_wide(near[point])
                    fallback = simd.maximum(distances, present)
                    gain = gain + (fallback - distances)
                    loss = loss + (simd.minimum(fallback, simd.splat_wide(backup[point])) - present)
                simd.store(gains, j, gain)
                simd.store(losses, j, loss)
        for j in range(0, width, _WIDE):
            simd.store(least, j, simd.minimum(simd.load_wide(losses, j), simd.load_wide(least, j)))
            simd.store(losses, j, simd.splat_wide(np.float32(0)))
    for j in range(0, width, _WIDE):
        gain = simd.load_wide(gains, j) * simd.splat_wide(np.float32(_OPTIMISM))
        simd.store(prices, min(start + j, count - _WIDE), simd.load_wide(least, j) - gain)


@lean_kernel
def _try_swaps(
    matrix: Floats,
    service: Service,
    candidates: Ints,
    allowances: Floats,
    best: Ints,
    prices: Floats,
) -> int:
    """The loop of `Swapper.try_swaps`. Keeps the cheapest medoids met in `best`."""
    swaps, totals = 0, service.totals
    for turn, candidate in enumerate(candidates):
        if service.taken[candidate] or totals[_LEAST] <= 0:
            continue
        loss, gain = _price(matrix, candidate, service)
        prices[turn], rounding = loss - gain, _ROUNDING * totals[_COST]
        # A swap that changes nothing, as with a medoid's double, is not worth making.
        if prices[turn] >= allowances[turn] or abs(prices[turn]) <= rounding:
            continue
        slot = 0
        while service.prices[slot] != loss:
            slot += 1
        _swap(matrix, service, slot, candidate)
        swaps += 1
        if not totals[_CAP] / 64 <= totals[_COST] <= totals[_CAP]:
            _serve_all(matrix, service)
        if totals[_COST] < totals[_LEAST]:
            totals[_LEAST] = totals[_COST]
            for slot in range(len(best)):
                best[slot] = service.medoids[slot]
    return swaps


@lean_kernel
def _serve_all(matrix: Floats, service: Service) -> None:
    """Serve every point afresh. This sets the cost, and the cap on `backup`.

    No useful swap leaves a point farther away than the whole cost. Capping there keeps a remote
    second medoid from drowning small gains, and stands in for the second medoid when k is 1.
    """
    medoids, _, owners, near, backup, losses, _, totals = service
    for point in range(len(near)):
        near[point] = backup[point] = np.inf
    for slot in range(len(medoids)):
        row = matrix[medoids[slot]]
        losses[slot] = 0.0
        for point in range(len(near)):
            owners[point] = slot if row[point] < near[point] else owners[point]
            backup[point] = min(backup[point], max(row[point], near[point]))
            near[point] = min(near[point], row[point])
    cost = 0.0
    for point in range(len(near)):
        cost += near[point]
    for point in range(len(near)):
        backup[point] = min(backup[point], 4 * cost)
        losses[owners[point]] += np.float64(backup[point]) - near[point]
    totals[_COST], totals[_CAP] = cost, 4 * cost


@inline_kernel
def _price(matrix: Floats, candidate: int, service: Service) -> tuple[float, float]:
    """With `candidate` added: the least loss from removing a medoid, and what the points gain.

    Each medoid's loss is left in `service.prices`.
    """
    _, _, owners, near, backup, losses, prices, _ = service
    for slot in range(0, len(losses), _LANES):
        simd.store(prices, slot, simd.load(losses, slot))
    count, gain = len(near), 0.0
    for block in range(0, count, _WIDE):
        hits = points_below(matrix, candidate, block, backup, False)
        while hits:
            point = np.uint64(block + simd.lowest_bit(hits))
            hits &= hits - 1
            distance, present = np.float64(matrix[candidate, point]), np.float64(near[point])
            fallback = max(distance, present)
            gain += fallback - distance
            prices[np.uint32(owners[point])] -= backup[point] - fallback
    least = simd.load(prices, 0)
    for slot in range(_LANES, len(prices), _LANES):
        least = simd.minimum(least, simd.load(prices, slot))
    return simd.lane_min(least), gain


@inline_kernel
def points_below(matrix: Floats, row: int, block: int, limits: Floats, inclusive: bool) -> Any:
    """A bit for each point of a block whose distance from `row` is below its limit."""
    count = len(limits)
    if count < _WIDE:
        hits = 0
        for point in range(count):
            distance = matrix[row, point]
            hits |= (distance <= limits[point] if inclusive else distance < limits[point]) << point
        return hits
    start = min(block, count - _WIDE)  # The last block overlaps the one before.
    distances, bounds = simd.load_wide(matrix, row * count + start), simd.load_wide(limits, start)
    hits = simd.mask_bits(distances <= bounds if inclusive else distances < bounds)
    return hits >> (block - start)


@lean_kernel
def _swap(matrix: Floats, service: Service, slot: int, candidate: int) -> None:
    """Put `candidate` in `slot`, and serve the points that this concerns."""
    medoids, taken, owners, near, backup, losses, _, totals = service
    leaving, medoids[slot] = medoids[slot], candidate
    taken[leaving], taken[candidate] = False, True
    change = 0.0
    for block in range(0, len(near), _WIDE):
        bereft = points_below(matrix, leaving, block, backup, True)
        reached = points_below(matrix, candidate, block, backup, False)
        hits = bereft | reached
        while hits:
            bit = simd.lowest_bit(hits)
            hits &= hits - 1
            point = np.uint64(block + bit)
            owner, first, second = int(owners[point]), near[point], backup[point]
            losses[owner] -= np.float64(second) - first
            change -= first
            if reached >> bit & 1:  # The candidate is one of the point's nearest two.
                distance = matrix[candidate, point]
                if owner != slot:
                    second = max(first, distance)
                if owner == slot or distance < first:
                    owner, first = slot, distance
            else:
                owner, first, second = _nearest_two(matrix, medoids, point)
            second = max(first, min(second, np.float32(totals[_CAP])))
            owners[point], near[point], backup[point] = owner, first, second
            losses[owner] += np.float64(second) - first
            change += first
    totals[_COST] += change


@spliced_kernel
def _nearest_two(matrix: Floats, medoids: Ints, point: Any) -> tuple[Any, Any, Any]:
    """The position of a point's nearest medoid, and the distances to it and to the second."""
    # With many medoids, a point's own row of a square matrix is the closer place to read.
    by_point = len(matrix) == matrix.shape[1] and 32 * len(medoids) > len(matrix)
    owner, first, second = 0, np.float32(np.inf), np.float32(np.inf)
    for slot in range(len(medoids)):
        medoid = np.uint64(medoids[slot])
        distance = matrix[point, medoid] if by_point else matrix[medoid, point]
        if slot < _UNPREDICTABLE or distance < second:
            owner = slot if distance < first else owner
            first, second = min(first, distance), min(second, max(first, distance))
    return owner, first, second
