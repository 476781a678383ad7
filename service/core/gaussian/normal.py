"""The maximum-likelihood normal, of all rows or of each group. Covariances divide by n."""

import itertools
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import covariance_root, group_rows, moments
from service.core.covariance.rank import reciprocals, unmixed, whiten
from service.core.gaussian.components import (
    FARTHEST,
    LOG_TWO_PI,
    Components,
    Density,
    factorize,
    own_components,
    own_covariances,
)
from service.core.gaussian.covariances import (
    CovarianceType,
    constrain,
    covariance_parameters,
    is_diagonal,
    root_height,
)
from service.core.gaussian.degeneracy import variance_floor
from service.core.gaussian.subspace import Subspace, find_subspace
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel

_BLOCK_VALUES = 2**16


@dataclass(frozen=True, slots=True, eq=False)
class Normal:
    """A normal on the subspace that its covariance spans."""

    mean: Floats  # (d,)
    whitening: Floats  # (d, rank), or (d,) for a diagonal, with zeros for constant columns
    log_peak: float  # the log-density at the mean
    # If singular, it is a `Whitening` in parts, and `whitening` is only its `overlaps`.
    root: Floats | None = None
    deviations: Floats | None = None

    def distances(self, x: Floats) -> Floats:
        """Each row's Mahalanobis distance from the mean."""
        distances = np.empty(len(x))
        rows = max(64, _BLOCK_VALUES // x.shape[1])

        def measure(start: int) -> None:
            gaps = x[start : start + rows] - self.mean
            with np.errstate(over="ignore", invalid="ignore"):
                if self.root is not None and self.deviations is not None:
                    scales = reciprocals(self.deviations)
                    gaps = unmixed(self.whitening, (gaps * scales * scales) @ self.root.T)
                elif self.whitening.ndim == 2:
                    gaps = gaps @ self.whitening
                else:
                    gaps *= self.whitening
                distances[start : start + rows] = np.einsum("ij,ij->i", gaps, gaps)

        parallel.map_items(measure, range(0, len(x), rows))
        return np.sqrt(np.fmin(distances, FARTHEST))


@dataclass(frozen=True, slots=True, eq=False)
class Normals:
    """One normal for each group."""

    components: Components  # with exact covariances, singular or not
    normals: list[Normal]
    ranks: Ints  # (k,)
    log_likelihood: float  # of each row under its own group's normal
    free_parameters: int


def own_normal(
    x: Floats, covariance_type: CovarianceType, progress: Progress = unwatched
) -> Components:
    """The mean and covariance of all rows, for `fit_each`."""
    diagonal = is_diagonal(covariance_type)
    if not diagonal and (height := root_height(len(x) - 1, x.shape[1])):
        return _as_roots([x], height)
    whole = moments(x, diagonal=diagonal, progress=progress)
    return Components(np.ones(1), whole.means, own_covariances(whole))


def fit_groups(
    x: Floats,
    labels: Ints,
    k: int,
    covariance_type: CovarianceType,
    units: Floats,
    progress: Progress = unwatched,
) -> tuple[Normals, Subspace, Density]:
    """Fit each of k groups, none empty, and join them in a mixture that classifies new rows.

    Densities of different ranks cannot be compared, so there a singular group gets the floor.
    """
    subspace, _, columns, groups = find_subspace(x, labels, k, covariance_type, progress)
    weights, means, covariances = own_components(groups, columns)
    shaped = Components(weights, means, constrain(covariances, weights, covariance_type))
    density = factorize(shaped, variance_floor(groups, columns, covariance_type))[0]

    height = root_height(int(groups.counts.max()) - 1, x.shape[1])
    if height and not is_diagonal(covariance_type):
        rows, bounds = group_rows(len(x), labels, k)
        own = _as_roots([x[rows[a:b]] for a, b in itertools.pairwise(bounds)], height)
    else:
        own = Components(weights, groups.means, own_covariances(groups))
    return fit_each(own, int(groups.counts.sum()), covariance_type, units), subspace, density


def _as_roots(groups: list[Floats], height: int) -> Components:
    """The normal of each group of rows, with a root of that height for its covariance."""
    sizes, d = np.array([len(rows) for rows in groups]), groups[0].shape[1]
    if sizes.tolist() == [height + 1]:
        return Components(np.ones(1), *(array[None] for array in covariance_root(groups[0])))
    means, roots = np.empty((len(groups), d)), np.zeros((len(groups), height, d))
    for j, rows in enumerate(groups):
        means[j], roots[j, : len(rows) - 1] = covariance_root(rows)
    return Components(sizes / sizes.sum(), means, roots)


def fit_each(own: Components, rows: int, covariance_type: CovarianceType, units: Floats) -> Normals:
    """From each group's own moments. Densities are for columns multiplied by their `units`."""
    own = own._replace(covariances=constrain(own.covariances, own.weights, covariance_type))
    fit = _fit_diagonal if is_diagonal(covariance_type) else _fit_full
    fitted = parallel.map_items(
        lambda j: fit(own.means[j], own.covariances[j], units), range(len(own.means))
    )
    normals, ranks = [normal for normal, _ in fitted], np.array([rank for _, rank in fitted])
    # At the maximum, the rows' squared distances average exactly the rank.
    per_row = own.weights @ (np.array([normal.log_peak for normal in normals]) - ranks / 2)
    free_parameters = sum(rank + covariance_parameters(covariance_type, 1, rank) for rank in ranks)
    return Normals(own, normals, ranks, float(rows * per_row), int(free_parameters))


def _fit_full(mean: Floats, covariance: Floats, units: Floats) -> tuple[Normal, int]:
    whitening = whiten(covariance)
    log_peak = -(whitening.rank * LOG_TWO_PI + whitening.log_determinant(units)) / 2
    if whitening.overlaps is None:
        return Normal(mean, whitening.matrix, log_peak), whitening.rank
    normal = Normal(mean, whitening.overlaps, log_peak, whitening.root, whitening.deviations)
    return normal, whitening.rank


def _fit_diagonal(mean: Floats, variances: Floats, units: Floats) -> tuple[Normal, int]:
    deviations, scales = np.sqrt(variances[0]), np.zeros(len(mean))
    varying = np.flatnonzero(deviations)
    scales[varying] = 1 / deviations[varying]
    log_volume = np.log(deviations[varying]).sum() + np.log(units[varying]).sum()
    return Normal(mean, scales, float(-len(varying) * LOG_TWO_PI / 2 - log_volume)), len(varying)
