"""Further searches, for a few clusters that explain little of the variance.

Such data has many local optima, and where a search ends among them is largely chance. The best
centres lie close to the span of the leading principal axes (Ding and He, ICML 2004), where a search
is quicker and meets less noise.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.covariance.moments import covariance
from service.core.kmeans.budgets import AXIS_ROWS, Budget
from service.core.kmeans.lloyd import Lloyd
from service.core.kmeans.nearest import nearest_totals
from service.core.kmeans.sampling import all_rows, draw_evenly
from service.core.kmeans.search.strategy import search
from service.core.kmeans.totals import Totals
from service.core.projection import principal_axes
from service.core.runtime import parallel

_LITTLE_EXPLAINED = 1 / 3  # of the variance
_SETTLING_STEPS = 60
_MANY_STEPS = 40  # Where settling takes more, optima are many and nearly equal.
_NARROW_COLUMNS = 64  # Up to here, the covariance of all rows costs about one pass over them.
_SPARE = 3
_BLOCK_VALUES = 2**16


def explains_little(totals: Totals) -> bool:
    """Whether the clusters account for a small share of the variance."""
    means = totals.means()
    between = totals.mass @ np.square(means - np.average(means, 0, totals.mass)).sum(axis=1)
    return bool(between < _LITTLE_EXPLAINED * (between + totals.least_cost))


def search_again(
    first: Totals, weights: Floats | None, budget: Budget, random: np.random.Generator
) -> Floats | None:
    """Better centres than the `first`, if any are found."""
    x, k, origin = first.x, len(first.centers), np.average(first.means(), 0, first.mass)
    n, size = len(x), budget.searched_rows(len(x), k)

    def draw(count: int, stream: np.random.Generator) -> tuple[Floats, Floats | None]:
        if count >= n:
            return x, weights
        return x.take(draw_evenly(n, weights, count, stream), axis=0), None

    axes = _leading_axes(x, weights, origin, max(2, k - 1), random)
    rows, row_weights = draw(size, random)
    projected = all_rows(_project(rows, origin, axes), row_weights)
    work = budget.search_work(n, axes.shape[1], k)
    del rows

    def attempt(stream: np.random.Generator) -> tuple[Floats, bool]:
        """Centres, and whether they were slow to settle."""
        centers = origin + search(projected, k, None, budget, work, stream) @ axes.T
        rows, row_weights = draw(max(size, budget.settling_rows(n, k)), stream)
        lloyd = Lloyd(rows, centers, row_weights)
        settled = lloyd.run(_SETTLING_STEPS, budget.tol / 2, momentum=True)
        return settled.means, settled.iterations > _MANY_STEPS

    least, best = first.least_cost, None
    for _ in range(budget.persistence(n, k)):
        attempts = parallel.map_items(attempt, random.spawn(budget.retries))
        for centers, _ in attempts:
            totals = nearest_totals(x, centers, weights)
            if len(centers) == k and totals.least_cost < least:
                least, best = totals.least_cost, totals.means()
            del totals
        if not any(is_slow for _, is_slow in attempts):
            break
    return best


def _leading_axes(
    x: Floats, weights: Floats | None, mean: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Up to `count` principal axes, as columns; more where a sample gives only rough ones."""
    if weights is None and x.shape[1] <= _NARROW_COLUMNS:
        return np.linalg.eigh(covariance(x))[1][:, ::-1][:, :count]
    rows = draw_evenly(len(x), weights, min(len(x), AXIS_ROWS), random)
    return principal_axes(x.take(rows, axis=0) - mean.astype(x.dtype), _SPARE * count)[0]


def _project(rows: Floats, origin: Floats, axes: Floats) -> Floats:
    origin, axes = origin.astype(rows.dtype), axes.astype(rows.dtype)
    block_rows = _BLOCK_VALUES // len(origin) + 1
    return np.concatenate(
        parallel.map_blocks(lambda a, b: (rows[a:b] - origin) @ axes, len(rows), block_rows)
    )
