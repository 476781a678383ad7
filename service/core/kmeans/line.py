"""The exact optimum in one dimension, by dynamic programming.

Optimal clusters are runs of the sorted values. Charging a price for each cluster replaces the
table over rows and k by a single pass over rows, and the price is adjusted until k clusters are
bought (Aggarwal, Schieber and Tokuyama, 1994; Grønlund et al., 2017).
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.line_bins import run_means, shortened
from service.core.progress import Progress
from service.core.runtime.compiler import inline_kernel, lean_kernel

# Running sums are kept to twice float64's precision, as a value and the error left in it, because
# a run's cost is a small difference between them.
_MASS, _SUM, _SQUARES = 0, 2, 4
_SPLITTER = 2.0**27 + 1


@dataclass(frozen=True, slots=True, eq=False)
class _Runs:
    cuts: Ints  # run r is values[cuts[r] : cuts[r + 1]]
    cost: float
    price: float  # at which these runs are the best buy

    @property
    def count(self) -> int:
        return len(self.cuts) - 1


def optimal_centers(column: Floats, weights: Floats | None, k: int, progress: Progress) -> Floats:
    """The (k, 1) centres of least cost; fewer if there are fewer distinct values."""
    values, mass = _distinct(column, weights)
    if len(values) <= k:
        return values[:, None]
    exponent = np.frexp(max(-values[0], values[-1]))[1]
    values, mass = shortened(np.ldexp(values, -exponent, out=values), mass, k)
    means, _ = run_means(values, mass, _optimal_cuts(values, mass, k, progress))
    return np.ldexp(means, exponent)[:, None]


def _distinct(column: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The sorted values that have any weight, and the weight of each."""
    mass: Floats
    if weights is None:
        values, mass = np.sort(column), np.ones(len(column))
        if (values[1:] == values[:-1]).any():
            values, mass = np.unique(values, return_counts=True)
    else:
        values, places = np.unique(column[weights > 0], return_inverse=True)
        mass = np.bincount(places, weights[weights > 0] / weights.max())
    return values.astype(np.float64, copy=False), mass.astype(np.float64, copy=False)


def _optimal_cuts(values: Floats, mass: Floats, k: int, progress: Progress) -> Ints:
    n = len(values)
    sums = np.zeros((n + 1, 6))
    _accumulate(values, mass, int(np.searchsorted(values, 0)), sums)
    least, last_mean, last_cut = np.empty(n + 1), np.empty(n + 1), np.empty(n + 1, np.int64)

    def buy(price: float) -> _Runs:
        least.fill(np.inf)
        count, cost = _cheapest_runs(values, mass, sums, price, least, last_mean, last_cut)
        return _Runs(least[count::-1].astype(np.int64), cost, price)

    spread = float(mass @ (values - mass @ values / mass.sum()) ** 2)
    few, many = _Runs(np.array([0, n]), spread, np.inf), _Runs(np.arange(n + 1), 0.0, 0.0)
    guess, turns = 2 * spread / k**3, 0
    while few.count < k < many.count:
        # Cost falls about as 1/k², which gives a guess. Failing that, the price at which `few`
        # and `many` tie either finds a count between them or shows that all those counts tie.
        is_guess = many.price < guess < few.price
        runs = buy(guess if is_guess else (few.cost - many.cost) / (many.count - few.count))
        is_between = few.count < runs.count < many.count
        if not is_between and not is_guess:
            break
        if few.count <= runs.count <= k:
            few = runs
        elif k < runs.count <= many.count:
            many = runs
        guess, turns = runs.price * (runs.count / k) ** 3 if is_between else 0.0, turns + 1
        progress(turns / (turns + 3))
    return few.cuts if few.count == k else _splice(few.cuts, many.cuts, k)


def _splice(few: Ints, many: Ints, k: int) -> Ints:
    """Of two optima at one price, cross from `many` to `few` where their runs nest."""
    lead = k - (len(few) - 1)
    run = int(np.argmax(many[lead + 1 : k + 1] <= few[1:]))
    return np.concatenate([many[: run + lead + 1], few[run + 1 :]])


@inline_kernel
def _add(a: float, a_error: float, b: float, b_error: float) -> tuple[float, float]:
    """A sum in double-double arithmetic (Knuth's two-sum)."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part) + (a_error + b_error)
    rounded = total + error
    return rounded, error - (rounded - total)


@inline_kernel
def _multiply(a: float, a_error: float, b: float, b_error: float) -> tuple[float, float]:
    """A product in double-double arithmetic (Dekker's two-product)."""
    a_high, b_high = a * _SPLITTER - (a * _SPLITTER - a), b * _SPLITTER - (b * _SPLITTER - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, error + (a * b_error + a_error * b)


@lean_kernel
def _accumulate(values: Floats, mass: Floats, zero: int, sums: Floats) -> None:
    """Fill the running sums outwards from zero, so that huge values do not drown small ones."""
    for turn in range(len(values)):
        row = turn if turn >= zero else zero - 1 - turn
        source, target = (row, row + 1) if turn >= zero else (row + 1, row)
        term, error = mass[row] if turn >= zero else -mass[row], 0.0
        for at in range(_MASS, _SQUARES + 1, 2):
            total = _add(sums[source, at], sums[source, at + 1], term, error)
            sums[target, at], sums[target, at + 1] = total
            term, error = _multiply(term, error, values[row], 0.0)


@inline_kernel
def _between(sums: Floats, start: int, stop: int, at: int) -> tuple[float, float]:
    """One of the sums over a run."""
    first, last = np.uintp(start), np.uintp(stop)
    return _add(sums[last, at], sums[last, at + 1], -sums[first, at], -sums[first, at + 1])


@inline_kernel
def _describe(sums: Floats, start: int, stop: int) -> tuple[float, float, float]:
    """A run's mass, mean and cost."""
    mass, total = _between(sums, start, stop, _MASS), _between(sums, start, stop, _SUM)
    squares = _between(sums, start, stop, _SQUARES)
    whole = _multiply(squares[0], squares[1], mass[0], mass[1])
    explained = _multiply(total[0], total[1], total[0], total[1])
    cost = (whole[0] - explained[0] + (whole[1] - explained[1])) / mass[0]
    return mass[0], total[0] / mass[0], max(cost, 0.0) if stop > start + 1 else 0.0


@inline_kernel
def _mean_is_below(sums: Floats, start: int, stop: int, mean: float) -> bool:
    """Whether a run's mean is less than `mean`."""
    first, last = np.uintp(start), np.uintp(stop)
    total = sums[last, _SUM] - sums[first, _SUM] + (sums[last, _SUM + 1] - sums[first, _SUM + 1])
    mass = sums[last, _MASS] - sums[first, _MASS] + (sums[last, _MASS + 1] - sums[first, _MASS + 1])
    return bool(total < mean * mass)


@inline_kernel
def _last_stop_below(sums: Floats, start: int, mean: float, near: int) -> int:
    """The end of the longest run from `start` with a lower mean (at least one value long)."""
    low = high = max(near, start + 1)
    step = 1
    while low > start + 1 and not _mean_is_below(sums, start, low, mean):
        low, high, step = max(low - step, start + 1), low - 1, 2 * step
    while high < len(sums) - 1 and _mean_is_below(sums, start, high + 1, mean):
        low, high, step = high + 1, min(high + step, len(sums) - 1), 2 * step
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (
            (middle, high) if _mean_is_below(sums, start, middle, mean) else (low, middle - 1)
        )
    return low


@lean_kernel
def _cheapest_runs(
    values: Floats, mass: Floats, sums: Floats, price: float,
    least: Floats, last_mean: Floats, last_cut: Ints,
) -> tuple[int, float]:  # fmt: skip
    """Minimise cost + price × runs. Returns both, and leaves the cuts backwards in `least`.

    In an optimum, a cut lies where the midpoint of the two means beside it does. So the best
    runs up to a cut pin down the next run's mean, and leave only a few ends to try for it.
    """
    n, near = len(values), 0
    least[0] = 0
    for start in range(n):
        if least[start] == np.inf:
            continue
        stop, highest = 1, np.inf
        if start:
            lowest = 2 * values[start - 1] - last_mean[start]
            highest = 2 * values[start] - last_mean[start]
            margin = 1e-15 * (abs(lowest) + abs(highest) + abs(last_mean[start]))
            stop = near = _last_stop_below(sums, start, lowest - margin, near)
            highest += margin
        weight, mean, cost = _describe(sums, start, stop)
        base, offset = least[start] + price, 0.0
        while True:
            at = np.uintp(stop)
            if base + cost < least[at]:
                least[at], last_mean[at], last_cut[at] = base + cost, mean + offset, start
            if stop == n or mean + offset > highest:
                break
            gap, share = values[at] - mean - offset, mass[at] / (weight + mass[at])
            cost, offset = cost + gap * gap * share * weight, offset + gap * share
            weight, stop = weight + mass[at], stop + 1

    count, cost, stop = 0, 0.0, n
    while stop:
        least[count], start = stop, last_cut[stop]
        count, cost, stop = count + 1, cost + _describe(sums, start, stop)[2], start
    least[count] = 0
    return count, cost
