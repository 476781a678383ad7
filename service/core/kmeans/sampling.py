"""Fewer rows, weighted so that they stand for all."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.budgets import SUMMED_ROWS, pass_work
from service.core.kmeans.nearest import nearest_totals
from service.core.kmeans.seeding import plus_plus
from service.core.spatial.duplicates import distinct_rows

_BLOCK_ROWS = 2**18
_CHEAP_COPY_VALUES = 2**19
_SEEDED_ROWS = 8  # for each row of a summary


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    x: Floats  # (m, d)
    weights: Floats  # (m,) all positive, and 1 on average


def all_rows(x: Floats, weights: Floats | None) -> Sample:
    """Every row that has any weight."""
    if weights is None:
        return _sample(x, np.ones(len(x)))
    return _sample(x, weights) if weights.all() else _sample(x[weights > 0], weights[weights > 0])


def draw_evenly(n: int, weights: Floats | None, size: int, random: np.random.Generator) -> Ints:
    """One row from each of `size` stretches of equal weight, in order; heavy rows repeat."""
    marks = (np.arange(1, size + 1) - random.random(size)) / size
    if weights is None:
        return np.ceil(marks * n).astype(np.int64) - 1
    cumulative = np.cumsum(weights)
    return np.asarray(np.searchsorted(cumulative, marks * cumulative[-1]))


def even_sample(x: Floats, rows: Ints) -> Sample:
    """The sample that `draw_evenly` drew."""
    rows, counts = np.unique(rows, return_counts=True)
    return _sample(x.take(rows, axis=0), counts)


def sensitive_sample(
    x: Floats, weights: Floats | None, labels: Ints, distances: Floats, size: int,
    random: np.random.Generator,
) -> Sample:  # fmt: skip
    """A sample that favours far rows and small clusters, and weights them down to make up for it.

    These are the sensitivities of Bachem, Lucic and Krause (2017), under a rough clustering with
    these labels and squared distances. The latter are overwritten.
    """
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(x), _BLOCK_ROWS)]
    mass = np.bincount(labels, weights)
    by_cluster = 1 / mass.sum() + 0.5 / (len(mass) * np.where(mass > 0, mass, np.inf))
    chances = distances
    chances /= distances.sum() if weights is None else distances @ weights
    for block in blocks:
        chances[block] += by_cluster[labels[block]]
    if weights is not None:
        chances *= weights
    rows, counts = np.unique(draw_evenly(len(x), chances, size, random), return_counts=True)
    own = 1.0 if weights is None else weights[rows]
    return _sample(x.take(rows, axis=0), counts * own / chances[rows])


def summary_work(n: int, d: int, size: int) -> float:
    """The work of `summarize`."""
    rows = min(n, SUMMED_ROWS * size) + 2 * min(n, _SEEDED_ROWS * size)
    return pass_work(rows, d, size) + 0.2 * size * size * d


def summarize(sample: Sample, size: int, random: np.random.Generator) -> Sample:
    """The means of up to `size` small clusters, which are far less noisy than so many rows."""

    def thinned(count: int) -> tuple[Floats, Floats]:
        if count >= len(sample.x):
            return sample.x, sample.weights
        # Not drawn by weight, because the far rows of a sensitive sample are light.
        rows = draw_evenly(len(sample.x), None, count, random)
        return sample.x.take(rows, axis=0), sample.weights[rows]

    x, weights = thinned(_SEEDED_ROWS * size)
    seeds = x[plus_plus(x, weights, size, random)].astype(np.float64)
    x, weights = thinned(SUMMED_ROWS * size)
    totals = nearest_totals(x, seeds, weights)
    return all_rows(totals.means(), totals.mass)


def _sample(x: Floats, weights: Floats) -> Sample:
    """Equal rows become one heavier row, which a single-row move can then shift as a whole."""
    firsts, places = distinct_rows(x)
    if len(firsts) < (len(x) if x.size < _CHEAP_COPY_VALUES else len(x) / 3):
        x, weights = x.take(firsts, axis=0), np.bincount(places, weights)
    return Sample(x, weights * (len(x) / weights.sum()))
