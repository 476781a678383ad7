"""Clusters with the least determinant of within-cluster scatter (Friedman and Rubin, 1967).

Any step that lowers the squared error after whitening by the present scatter lowers the
determinant too. So the fit alternates k-means with whitening. Its starts are chosen in coordinates
that no linear map of the columns changes, and so the answer does not change either.
"""

import math
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import Moments, moments
from service.core.distance.measure import Measure, fit_measure
from service.core.kmeans.budgets import MAX_ITER, Effort, determinant_sample_size
from service.core.kmeans.fit import kmeans
from service.core.kmeans.lloyd import Partition
from service.core.kmeans.sampling import draw_evenly
from service.core.kmeans.small import SmallFit
from service.core.progress import Progress, stage, unwatched
from service.core.runtime import parallel
from service.core.tally import tally

_STARTS = {"plain": 1, "fast": 7, "balanced": 20, "thorough": 200}
_AMPLE_WORK = 2e7  # multiply-adds in a round; beyond it there are fewer starts
_LEAST_VARIANCE = 1e-14  # of the total; keeps a singular scatter invertible
_ROUNDS_PER_START = 30
_STEPS_PER_ROUND = 5
_FAINT = 1e-3


@dataclass(frozen=True, slots=True, eq=False)
class DeterminantFit:
    measure: Measure  # under which each row is nearest to its own centre
    partition: Partition  # of the rows under `measure`
    groups: Moments  # of the rows as given, pooled
    origins: Ints  # (k,) the starting centre from which each cluster grew
    rounds: int
    converged: bool


def least_determinant(
    x: Floats, k: int, effort: Effort = "balanced", initial_centers: Floats | None = None,
    max_iter: int = MAX_ITER, tol: float = 0.0, seed: int = 0, progress: Progress = unwatched,
) -> DeterminantFit:  # fmt: skip
    """Fit `k` clusters, in up to `max_iter` rounds over all rows that each gain over `tol`."""
    measure = fit_measure("mahalanobis", x)
    sphering, means = measure.scaling, initial_centers
    if means is None:
        random = np.random.default_rng(seed)
        size = determinant_sample_size(x.shape[1], k)
        sample = x[draw_evenly(len(x), None, size, random)] if len(x) > size else x
        sphered = measure.space(sample).rows
        axes = _invariant_axes(sphered)
        sphering, z = sphering @ axes, sphered @ axes
        share = np.clip(_AMPLE_WORK / (z.size * (z.shape[1] + k)), 0.25, 1)
        labels = _best_start(
            z, k, math.ceil(share * _STARTS[effort]), random, stage(progress, 0, 0.5)
        )
        groups = moments(sample, labels, labels.max() + 1, pooled=True)
        measure = Measure("mahalanobis", 0.0, measure.origin, _whitening(groups, sphering)[0])
        means = groups.means[np.arange(k) % len(groups.means)]  # Repeats are moved or dropped.

    # The search is worth making only once the rows are whitened by some scatter within clusters.
    searching_round = 1 if initial_centers is None else 2
    origins, least, rounds = np.arange(k), np.inf, 0
    while True:
        rounds += 1
        partition = kmeans(
            measure.space(x).rows,
            len(means),
            effort=effort if rounds == searching_round else "plain",
            initial_centers=measure.space(means).rows,
            max_iter=_STEPS_PER_ROUND,
            seed=seed,
        )
        origins = origins[partition.origins]
        groups = moments(x, partition.labels, len(origins), pooled=True)
        whitening, log_determinant = _whitening(groups, sphering)
        converged = not least - log_determinant > max(tol, 1e-12)
        if converged or rounds >= max_iter:
            return DeterminantFit(measure, partition, groups, origins, rounds, converged)
        measure = Measure("mahalanobis", 0.0, measure.origin, whitening)
        means, least = groups.means, log_determinant
        progress(1 - 0.5 * 0.8**rounds)


def _whitening(groups: Moments, sphering: Floats) -> tuple[Floats, float]:
    """The map to unit variance within clusters, and the log of that variance's share of all."""
    within = sphering.T @ groups.scatters[0] @ sphering / groups.counts.sum()
    variances, axes = np.linalg.eigh(within)
    variances = np.maximum(variances, _LEAST_VARIANCE)
    return sphering @ (axes / np.sqrt(variances)) @ axes.T, float(np.log(variances).sum())


def _best_start(
    z: Floats, k: int, starts: int, random: np.random.Generator, progress: Progress
) -> Ints:
    """The best labels found from k-means on different sets of invariant coordinates."""
    d, weights, advance = z.shape[1], np.ones(len(z)), tally(progress, starts)
    ranks, spanned = np.arange(d), min(d, max(1, k - 1))
    # Equal clusters show in the directions of least kurtosis, and small ones in those of most.
    views = [ranks < d]
    for count in sorted({spanned, 1, min(2, d)}, reverse=True):
        views += [ranks < count, ranks >= d - count]
    views += [random.permutation(d) < random.integers(1, d + 1) for _ in range(starts)]
    draws = random.random((starts, 1, k, 3))

    def descend(start: int) -> tuple[float, Ints]:
        fit = SmallFit(z * np.where(views[start], 1.0, _FAINT), weights, k)
        fit.best_of(draws[start], 1e-4)
        least = np.inf
        for _ in range(_ROUNDS_PER_START):
            labels = fit.labels
            groups = moments(z, labels, labels.max() + 1, pooled=True)
            whitening, log_determinant = _whitening(groups, np.eye(d))
            if least - log_determinant < 1e-3:
                break
            fit, least = SmallFit(z @ whitening, weights, k), log_determinant
            fit.settled(groups.means @ whitening, 1e-4)
        advance(1)
        return round(log_determinant, 8), labels

    return min(parallel.map_items(descend, range(starts)), key=lambda found: found[0])[1]


def _invariant_axes(sphered: Floats) -> Floats:
    """The axes of the fourth moments, by rising kurtosis, each pointing the way of its skew."""
    squares = np.einsum("ij,ij->i", sphered, sphered)
    axes = np.linalg.eigh((sphered.T * squares) @ sphered)[1]
    return np.asarray(axes * np.where(squares @ sphered @ axes < 0, -1, 1))
