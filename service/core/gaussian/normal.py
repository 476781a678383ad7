"""The maximum-likelihood normal, of all rows or of each group. Covariances divide by n."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.gaussian.components import (
    FARTHEST,
    LOG_TWO_PI,
    Components,
    CovarianceType,
    Density,
    constrain,
    covariance_parameters,
    factorize,
    is_diagonal,
    own_components,
    own_covariances,
)
from service.core.gaussian.degeneracy import variance_floor
from service.core.gaussian.moments import Moments
from service.core.gaussian.rank import whiten
from service.core.gaussian.subspace import Subspace, find_subspace
from service.core.runtime import parallel

_BLOCK_VALUES = 2**16


@dataclass(frozen=True, slots=True, eq=False)
class Normal:
    """A normal on the subspace that its covariance spans."""

    mean: Floats  # (d,)
    whitening: Floats  # (d, rank), or (d,) for a diagonal, with zeros for constant columns
    log_peak: float  # the log-density at the mean

    def distances(self, x: Floats) -> Floats:
        """Each row's Mahalanobis distance from the mean."""
        distances = np.empty(len(x))
        rows = max(64, _BLOCK_VALUES // x.shape[1])

        def measure(start: int) -> None:
            gaps = x[start : start + rows] - self.mean
            with np.errstate(over="ignore"):
                gaps = gaps @ self.whitening if self.whitening.ndim == 2 else gaps * self.whitening
                distances[start : start + rows] = np.einsum("ij,ij->i", gaps, gaps)

        parallel.map_items(measure, range(0, len(x), rows))
        return np.sqrt(np.minimum(distances, FARTHEST))


@dataclass(frozen=True, slots=True, eq=False)
class Normals:
    """One normal for each group."""

    components: Components  # with exact covariances, singular or not
    normals: list[Normal]
    ranks: Ints  # (k,)
    log_likelihood: float  # of each row under its own group's normal
    free_parameters: int


def fit_normals(groups: Moments, covariance_type: CovarianceType, units: Floats) -> Normals:
    """Fit groups that are not empty. Densities are for columns multiplied by their `units`."""
    counts = groups.counts
    covariances = constrain(own_covariances(groups), counts, covariance_type)
    fit = _fit_diagonal if is_diagonal(covariance_type) else _fit_full
    fitted = parallel.map_items(
        lambda j: fit(groups.means[j], covariances[j], units), range(len(counts))
    )
    normals, ranks = [normal for normal, _ in fitted], np.array([rank for _, rank in fitted])
    # At the maximum, the rows' squared distances average exactly the rank.
    log_likelihood = counts @ (np.array([normal.log_peak for normal in normals]) - ranks / 2)
    free_parameters = sum(rank + covariance_parameters(covariance_type, 1, rank) for rank in ranks)
    components = Components(counts / counts.sum(), groups.means, covariances)
    return Normals(components, normals, ranks, float(log_likelihood), int(free_parameters))


def classifier(groups: Moments, covariance_type: CovarianceType) -> tuple[Subspace, Density]:
    """The groups as a mixture, weighted by size, that says which one a new row is likeliest in.

    Densities of different ranks cannot be compared, so here a singular group gets the floor.
    """
    subspace = find_subspace(groups, covariance_type)
    own = own_components(groups, subspace.columns)
    own = own._replace(covariances=constrain(own.covariances, own.weights, covariance_type))
    return subspace, factorize(own, variance_floor(groups, subspace.columns, covariance_type))[0]


def _fit_full(mean: Floats, covariance: Floats, units: Floats) -> tuple[Normal, int]:
    whitening = whiten(covariance)
    log_peak = -(whitening.rank * LOG_TWO_PI + whitening.log_determinant(units)) / 2
    return Normal(mean, whitening.matrix, log_peak), whitening.rank


def _fit_diagonal(mean: Floats, variances: Floats, units: Floats) -> tuple[Normal, int]:
    deviations, scales = np.sqrt(variances[0]), np.zeros(len(mean))
    varying = np.flatnonzero(deviations)
    scales[varying] = 1 / deviations[varying]
    log_volume = np.log(deviations[varying]).sum() + np.log(units[varying]).sum()
    return Normal(mean, scales, float(-len(varying) * LOG_TWO_PI / 2 - log_volume)), len(varying)
