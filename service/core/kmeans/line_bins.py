"""Shorten a long sorted column by merging the stretches that no optimal clustering cuts.

The values are put in bins. Moving each bin's mass to its two ends, with the mean kept, can only
raise the sum of squares that a set of centres explains, which is convex in each value. So a bin
stays whole if, even then, cutting it explains less than cutting between bins already does.
"""

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.runtime.compiler import lean_kernel

_BINS = 160  # of equal count, and as many of equal width
_MOST_CLUSTERS = 32  # beyond which few bins are left uncut
_SHORT = 8192  # values
_ROUNDING = 1e-10


def shortened(values: Floats, mass: Floats, k: int) -> tuple[Floats, Floats]:
    """Fewer sorted values, and their mass, that have the same `k` optimal centres."""
    while len(values) > _SHORT and k <= _MOST_CLUSTERS:
        count = len(values)
        values, mass = _merge_uncut(values, mass, k)
        if 2 * len(values) > count:
            break
    return values, mass


def run_means(values: Floats, mass: Floats, cuts: Ints) -> tuple[Floats, Floats]:
    """The mean and the mass of each run `values[cuts[r] : cuts[r + 1]]`."""
    firsts, run_mass = values[cuts[:-1]], np.add.reduceat(mass, cuts[:-1])
    pull = np.repeat(firsts, np.diff(cuts))
    np.subtract(values, pull, out=pull)
    pull *= mass
    return firsts + np.add.reduceat(pull, cuts[:-1]) / run_mass, run_mass


def _merge_uncut(values: Floats, mass: Floats, k: int) -> tuple[Floats, Floats]:
    edges = _bin_edges(values)
    means, bin_mass = run_means(values, mass, edges)
    ends = np.column_stack([values[edges[:-1]], values[edges[1:] - 1]])
    possible = _possible_cuts(ends, means, bin_mass, k)
    is_cut = np.append(np.repeat(possible[1::2], np.diff(edges)), True)
    is_cut[edges] = possible[::2]
    is_cut[[0, -1]] = True
    return run_means(values, mass, np.flatnonzero(is_cut))


def _bin_edges(values: Floats) -> Ints:
    """No bin is both full and wide, which would loosen the bound. Long tails get more bins."""
    count = len(values)
    by_count = np.linspace(0, count, _BINS + 1).astype(np.int64)
    by_width = np.searchsorted(values, np.linspace(values[0], values[-1], _BINS))
    tail = np.geomspace(1, by_count[2], _BINS // 4).astype(np.int64)
    return np.unique(np.concatenate([by_count, by_width, tail, count - tail]))


def _possible_cuts(ends: Floats, means: Floats, mass: Floats, k: int) -> Bools:
    """Whether an optimum might cut at the first edge, inside the first bin, at the next edge..."""
    low, high = ends.T
    upper = np.divide(means - low, high - low, out=np.zeros(len(low)), where=high > low).clip(0, 1)
    center = means @ mass / mass.sum()
    points = (ends - center).ravel()
    point_mass = (np.column_stack([1 - upper, upper]) * mass[:, None]).ravel()
    reached = _most_explained(means - center, mass, k)[k, -1]
    before = _most_explained(points, point_mass, k - 1)
    after = _most_explained(points[::-1].copy(), point_mass[::-1].copy(), k - 1)[:, ::-1]
    through = (before[1:] + after[:0:-1]).max(axis=0, initial=0)
    return np.asarray(through >= reached * (1 - _ROUNDING))


def _most_explained(points: Floats, mass: Floats, runs: int) -> Floats:
    """Entry (r, stop) is the most that `r` runs or fewer explain of the points before `stop`."""
    most = np.full((runs + 1, len(points) + 1), -np.inf)
    most[0, 0] = 0
    _extend_runs(points, mass, np.empty(len(points) + 1), most)
    return most


@lean_kernel
def _extend_runs(points: Floats, mass: Floats, explained: Floats, most: Floats) -> None:
    """Fill `most` from its first entry. A run explains mass × mean²; `explained` is scratch."""
    for start in range(len(explained)):
        run_mass = run_sum = explained[start] = 0.0
        for point in range(start, len(points)):
            run_mass, run_sum = run_mass + mass[point], run_sum + mass[point] * points[point]
            explained[point + 1] = run_sum * (run_sum / run_mass) if run_mass > 0 else 0.0
        for count in range(len(most) - 1):
            so_far, longer = most[count, start], most[count + 1]
            for stop in range(np.uintp(start), np.uintp(len(explained))):
                longer[stop] = max(longer[stop], so_far + explained[stop])
