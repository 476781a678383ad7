"""Criteria from the scatter matrices (Duda, Hart and Stork, 2001, section 10.7)."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import distances_from
from service.core.covariance.moments import moments, overall_mean
from service.core.covariance.rank import whiten
from service.core.distance.nearest import block_rows, tiles_between
from service.core.distance.space import coordinate_space
from service.core.runtime import parallel
from service.core.scores.outcome import ALL_ALONE, ONE_CLUSTER, Score, Undefined, finite

_MOST_COMPARED_CLUSTERS = 50_000
_REDUNDANT = Undefined(
    "the total scatter is singular: a column is constant or follows from the others, or there are "
    "too few rows. Leave such columns out"
)
_FLAT_CLUSTERS = Undefined(
    "the scatter within clusters is singular: in some direction no cluster has any spread"
)


@dataclass(frozen=True, slots=True, eq=False)
class Scatter:
    """The scatter within and between clusters: (d, d) matrices, or just their (d,) diagonals."""

    sizes: Ints  # (k,)
    means: Floats  # (k, d)
    offsets: Floats  # (k, d) of those from the mean of all rows
    within: Floats
    between: Floats

    @property
    def trace_within(self) -> float:
        return _trace(self.within)

    @property
    def trace_between(self) -> float:
        return _trace(self.between)


def _trace(scatter: Floats) -> float:
    return float(scatter.sum() if scatter.ndim == 1 else scatter.trace())


def scatter_of(x: Floats, labels: Ints, k: int, diagonal: bool = False) -> Scatter:
    """The scatter of `k` clusters, none of them empty. Rows labelled -1 are left out."""
    found = moments(x, labels, k, diagonal=diagonal, pooled=True)
    offsets = overall_mean(found)[1]
    root = offsets * np.sqrt(found.counts)[:, None]
    between = np.square(root).sum(axis=0) if diagonal else root.T @ root
    return Scatter(found.counts, found.means, offsets, found.scatters[0], between)


def scatter_roots(x: Floats, labels: Ints, scatter: Scatter) -> list[Floats]:
    """For the scatter within, between and in total, an R of two rows or more whose RᵀR it is."""
    own = labels[labels >= 0]
    within = x[labels >= 0] - scatter.means[own]
    between = scatter.offsets * np.sqrt(scatter.sizes)[:, None]
    roots = within, between, within + scatter.offsets[own]
    return [root if len(root) > 1 else np.pad(root, ((0, 1), (0, 0))) for root in roots]


def calinski_harabasz(within: float, between: float, rows: int, k: int) -> Score:
    """The variance ratio criterion (Caliński and Harabasz, 1974), from the two traces."""
    if k < 2:
        return ONE_CLUSTER
    if k == rows:
        return ALL_ALONE
    if within <= 0:
        return Undefined("the rows of each cluster are all equal")
    return finite(between / within * (rows - k) / (k - 1))


def davies_bouldin(x: Floats, labels: Ints, scatter: Scatter) -> Score:
    """The mean over clusters of the worst ratio of spreads to separation (1979)."""
    k = len(scatter.sizes)
    if k < 2:
        return ONE_CLUSTER
    if k > _MOST_COMPARED_CLUSTERS:
        return Undefined(f"it is computed for at most {_MOST_COMPARED_CLUSTERS:,} clusters")
    radii = np.bincount(labels + 1, distances_from(x, labels, scatter.means))[1:] / scatter.sizes
    means, worst = coordinate_space(scatter.means), np.empty(k)

    def compare(start: int, stop: int) -> None:
        for left, right, tile in tiles_between(means, means, start, stop):
            gaps = tile[:, : right - left]
            np.fill_diagonal(gaps[left:], np.inf)
            with np.errstate(all="ignore"):
                worst[left:right] = ((radii[:, None] + radii[left:right]) / gaps).max(axis=0)

    parallel.map_blocks(compare, k, block_rows(means))
    if not np.isfinite(worst).all():
        return Undefined("two clusters have the same mean")
    return finite(worst.mean())


def determinant_scores(scatter: Scatter) -> dict[str, Score]:
    """The criteria that invert the whole matrices or take their determinants.

    With no more rows than columns there are none, and diagonals suffice to say so.
    """
    scores: dict[str, Score] = dict.fromkeys(
        ("log_det_within", "invariant_trace", "invariant_total", "det_ratio"), _REDUNDANT
    )
    if scatter.sizes.sum() <= len(scatter.within):  # n rows span n − 1 directions.
        return scores
    within = whiten(scatter.within)
    if not within.singular:
        # Judged here, the total cannot look singular merely because the clusters are far apart.
        spans = np.maximum(np.linalg.eigvalsh(within.matrix.T @ scatter.between @ within.matrix), 0)
        spans[: max(0, len(spans) - len(scatter.sizes) + 1)] = 0  # k means span k − 1 directions.
        return {
            "log_det_within": finite(within.log_determinant()),
            "invariant_trace": finite(spans.sum()),
            "invariant_total": finite((1 / (1 + spans)).sum()),
            "det_ratio": finite(np.exp(-np.log1p(spans).sum())),
        }
    if (total := whiten(scatter.within + scatter.between)).singular:
        return scores
    return {
        "log_det_within": _FLAT_CLUSTERS,
        "invariant_trace": _FLAT_CLUSTERS,
        "invariant_total": finite((total.inverse() * scatter.within).sum()),
        "det_ratio": 0.0,
    }
