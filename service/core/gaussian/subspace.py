"""The subspace that the rows span, on which a mixture is fitted.

Constant columns, and columns that follow from others, would make every component singular. So a
mixture is fitted to independent columns, and the rest are filled in afterwards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import Moments, covariance_root, moments, overall_mean
from service.core.covariance.rank import (
    correlations,
    eigenvalues_exceed,
    independent_columns,
    log_volume,
    reciprocals,
    square_root,
    whiten,
)
from service.core.gaussian.components import Components
from service.core.gaussian.covariances import CovarianceType, is_diagonal, root_height, variances_of
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.runtime.blas import product

_CLEARLY_INDEPENDENT = 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class Subspace:
    """A row x is `origin + (x − origin)[columns] @ embedding`."""

    origin: Floats  # (d,)
    columns: Ints  # (rank,)
    embedding: Floats | None = None  # (rank, d); None where the other columns are all constant

    def lift(self, components: Components) -> Components:
        """Components of the chosen columns as components of all; as roots, if far smaller so."""
        weights, means, covariances = components
        rank, d = len(self.columns), len(self.origin)
        if rank == d:
            return components
        if self.embedding is None and covariances.shape[1] == 1:
            lifted = self._spread(covariances)
        elif 2 * rank <= d and (height := root_height(rank, d)):
            lifted = np.zeros((len(weights), height, d))

            def lift_root(j: int) -> None:
                root = square_root(covariances[j])
                lifted[j, : len(root)] = self._spread(root)

            parallel.map_items(lift_root, range(len(weights) if rank else 0))
        else:
            lifted = self._spread(self._spread(covariances).mT)
            lifted = (lifted + lifted.mT) / 2
        return Components(weights, self.lift_points(means), lifted)

    def lift_points(self, points: Floats) -> Floats:
        """Points given by the chosen columns, with all their columns."""
        lifted: Floats = self.origin + self._spread(points - self.origin[self.columns])
        lifted[..., self.columns] = points
        return lifted

    def log_stretch(self, units: Floats) -> float:
        """The log volume of a unit cube of the chosen columns, each column times its `units`."""
        if self.embedding is None:
            return float(np.log(units[self.columns]).sum())
        return log_volume(self.embedding, units)

    def _spread(self, vectors: Floats) -> Floats:
        """Displacements along the chosen columns, with all their columns."""
        if self.embedding is not None:
            return np.asarray(vectors @ self.embedding)
        spread = np.zeros((*vectors.shape[:-1], len(self.origin)))
        spread[..., self.columns] = vectors
        return spread


class Spanned(NamedTuple):
    """A partition of the rows, and what they span."""

    subspace: Subspace
    x: Floats  # the rows; if they are fewer than their columns, only the subspace's columns
    columns: Ints  # where the subspace's columns are in this `x`
    groups: Moments  # of this `x`


def whole_space(d: int) -> Subspace:
    """All of d columns."""
    return Subspace(np.zeros(d), np.arange(d))


def find_subspace(
    x: Floats, labels: Ints, k: int, covariance_type: CovarianceType, progress: Progress = unwatched
) -> Spanned:
    """What the labelled rows span, as far as that type can tell. No group may be empty."""
    diagonal, count = is_diagonal(covariance_type), np.count_nonzero(labels >= 0)
    if not diagonal and root_height(int(count) - 1, x.shape[1]):
        subspace = _of_few_rows(x[labels >= 0], labels[labels >= 0], k)
        rank = len(subspace.columns)
        narrow = x.take(subspace.columns if rank else [0], axis=1)  # A pass needs some column.
        return Spanned(subspace, narrow, np.arange(rank), moments(narrow, labels, k))
    groups = moments(x, labels, k, diagonal=diagonal, progress=progress)
    subspace = _of_groups(groups, covariance_type)
    return Spanned(subspace, x, subspace.columns, groups)


def _of_groups(groups: Moments, covariance_type: CovarianceType) -> Subspace:
    origin, gaps = overall_mean(groups)
    between = groups.counts[:, None] * gaps
    within = groups.scatters.sum(axis=0)
    within_squares = within if within.ndim == 1 else variances_of(within)
    varying = np.flatnonzero(within_squares + (between * gaps).sum(axis=0))
    if covariance_type == "spherical" and len(varying):
        return whole_space(len(origin))
    if within.ndim == 1 or len(varying) < 2 or _fill_space(within[np.ix_(varying, varying)]):
        return Subspace(origin, varying)
    total = within + between.T @ gaps
    columns = independent_columns(total)
    if len(columns) == len(varying):
        return Subspace(origin, varying)
    deviations, scales, correlation = correlations(total)
    slopes = np.linalg.solve(correlation[np.ix_(columns, columns)], correlation[columns])
    return Subspace(origin, columns, slopes * scales[columns, None] * deviations)


def _of_few_rows(x: Floats, labels: Ints, k: int) -> Subspace:
    """`_of_groups` with no (d, d) matrix, from a root of the covariance."""
    origin, root = covariance_root(x)
    whitening = whiten(root)
    deviations, root = whitening.deviations, whitening.root * reciprocals(whitening.deviations)
    varying = np.flatnonzero(deviations)
    if whitening.rank == len(varying) or (
        len(varying) < len(x)
        and _fill_space(moments(x.take(varying, axis=1), labels, k, pooled=True).scatters[0])
    ):
        return Subspace(origin, varying)
    # Gaussian elimination pivots on columns that are far from dependent.
    places = linalg.lu(root.T, check_finite=False, p_indices=True)[0]
    columns = np.flatnonzero(places < whitening.rank)
    slopes = product(root.T, np.linalg.inv(root[:, columns]).T).T
    return Subspace(origin, columns, slopes / deviations[columns, None] * deviations)


def _fill_space(within: Floats) -> bool:
    """Whether the clusters have full rank. If very far apart, all rows together look flat."""
    return eigenvalues_exceed(correlations(within)[2], _CLEARLY_INDEPENDENT)
