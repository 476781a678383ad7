"""The floor under variances, and when a component has collapsed onto it or onto a few rows."""

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import Moments, overall_mean
from service.core.covariance.rank import RANK_TOLERANCE
from service.core.gaussian.components import own_covariances
from service.core.gaussian.covariances import CovarianceType, constrain, variances_of
from service.core.gaussian.em import Likelihood, Step

_TRUSTED_ROWS = 10  # a group of fewer rows may be narrow by chance
_LARGE_GROUP = 20
_ROUNDING = 2e-15  # a deviation below this share of the values is no more than their last bits


def variance_floor(groups: Moments, columns: Ints, covariance_type: CovarianceType) -> Floats:
    """The least variance of a component in each column: negligible beside the narrowest group's.

    A column that is constant inside every group is judged by its spread over all rows.
    """
    shares = groups.counts / groups.counts.sum()
    variances = variances_of(own_covariances(groups))[:, columns]
    between = shares @ overall_mean(groups)[1][:, columns] ** 2
    noise = (_ROUNDING * np.abs(groups.means[:, columns]).max(axis=0)) ** 2
    if covariance_type == "spherical" and len(columns):
        variances, between, noise = variances.mean(axis=1)[:, None], between.mean(), noise.mean()
    candidates = np.vstack([shares @ variances, variances[groups.counts >= _TRUSTED_ROWS]])
    spread = np.where(candidates > noise, candidates, np.inf).min(axis=0)
    spread = np.where(np.isinf(spread), between, spread)
    return np.full(len(columns), np.maximum(RANK_TOLERANCE * spread, np.maximum(noise, 1e-300)))


def degenerate_components(singular: Bools, counts: Floats, too_few_rows: int) -> Bools:
    """Which components are singular, or have no more effective rows than that."""
    degenerate: Bools = singular | (counts < too_few_rows + 0.5)
    return degenerate


def collapsed_components(likelihood: Likelihood, step: Step) -> Bools:
    """Which components make a step's likelihood meaningless."""
    return degenerate_components(step.state.singular, step.sums.counts, likelihood.collapsing_rows)


def has_flat_clusters(likelihood: Likelihood, groups: Moments) -> bool:
    """Whether some large group of a partition is constant in a column, or every group in all.

    Such a cluster is singular by nature and not by collapse. A sound fit would have to blur it
    into the others, so none should be sought.
    """
    variances = variances_of(own_covariances(groups))[:, None, likelihood.columns]
    flat = constrain(variances, groups.counts, likelihood.covariance_type)[:, 0] <= likelihood.floor
    large = groups.counts >= max(_LARGE_GROUP, 4 * likelihood.too_few_rows)
    return bool(flat[large].any() or flat.all())
