"""The subspace that the rows span, on which a mixture is fitted.

Constant columns, and columns that follow from others, would make every component singular. So a
mixture is fitted to independent columns, and the rest are filled in afterwards.
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.gaussian.components import Components, CovarianceType, variances_of
from service.core.gaussian.moments import Moments
from service.core.gaussian.rank import (
    correlations,
    eigenvalues_exceed,
    independent_columns,
    log_volume,
)

_CLEARLY_INDEPENDENT = 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class Subspace:
    """A row x is `origin + (x − origin)[columns] @ embedding`."""

    origin: Floats  # (d,)
    columns: Ints  # (rank,)
    embedding: Floats | None = None  # (rank, d); None where the other columns are all constant

    def lift(self, components: Components) -> Components:
        """Components of the chosen columns as components of all."""
        weights, means, covariances = components
        if len(self.columns) == len(self.origin):
            return components
        if self.embedding is not None:
            lifted = self.embedding.T @ covariances @ self.embedding
            return Components(weights, self.lift_points(means), (lifted + lifted.mT) / 2)
        d = len(self.origin)
        if covariances.shape[1] == 1:
            lifted = np.zeros((len(weights), 1, d))
            lifted[:, :, self.columns] = covariances
        else:
            lifted = np.zeros((len(weights), d, d))
            lifted[:, self.columns[:, None], self.columns] = covariances
        return Components(weights, self.lift_points(means), lifted)

    def lift_points(self, points: Floats) -> Floats:
        """Points given by the chosen columns, with all their columns."""
        lifted = np.full((*points.shape[:-1], len(self.origin)), self.origin)
        if self.embedding is not None:
            lifted += (points - self.origin[self.columns]) @ self.embedding
        lifted[..., self.columns] = points
        return lifted

    def log_stretch(self, units: Floats) -> float:
        """The log volume of a unit cube of the chosen columns, each column times its `units`."""
        if self.embedding is None:
            return float(np.log(units[self.columns]).sum())
        return log_volume((self.embedding * units).T)


def whole_space(d: int) -> Subspace:
    """All of d columns."""
    return Subspace(np.zeros(d), np.arange(d))


def find_subspace(groups: Moments, covariance_type: CovarianceType) -> Subspace:
    """What the rows span, from the moments of any partition, as far as that type can tell."""
    origin, gaps = overall_mean(groups)
    between = groups.counts[:, None] * gaps
    within = groups.scatters.sum(axis=0)
    within_squares = within if within.ndim == 1 else variances_of(within)
    varying = np.flatnonzero(within_squares + (between * gaps).sum(axis=0))
    if covariance_type == "spherical" and len(varying):
        return whole_space(len(origin))
    if within.ndim == 1 or len(varying) < 2:
        return Subspace(origin, varying)

    # Clusters that lie very far apart make all rows together look flat, so ask the clusters first.
    if eigenvalues_exceed(correlations(within[np.ix_(varying, varying)])[2], _CLEARLY_INDEPENDENT):
        return Subspace(origin, varying)
    total = within + between.T @ gaps
    columns = independent_columns(total)
    if len(columns) == len(varying):
        return Subspace(origin, varying)
    deviations, reciprocals, correlation = correlations(total)
    slopes = np.linalg.solve(correlation[np.ix_(columns, columns)], correlation[columns])
    return Subspace(origin, columns, slopes * reciprocals[columns, None] * deviations)


def overall_mean(groups: Moments) -> tuple[Floats, Floats]:
    """The mean of all rows, and each group's offset from it: exactly 0 in a constant column."""
    gaps = groups.means - groups.means[0]
    shift = groups.counts @ gaps / groups.counts.sum()
    return groups.means[0] + shift, gaps - shift
