"""From a partition of the rows to the components that a climb starts from."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import Moments, moments
from service.core.covariance.rank import whiten
from service.core.gaussian.components import Components, own_components
from service.core.gaussian.covariances import as_matrices, constrain, squared_like, variances_of
from service.core.gaussian.em import Likelihood, State
from service.core.kmeans.nearest import nearest_centers

_POWER_STEPS = 8


def regularized(groups: Moments, columns: Ints) -> Components:
    """Each group's normal, as if it held one more row of the usual spread, so none is singular."""
    weights, means, covariances = own_components(groups, columns)
    counts, usual = groups.counts[:, None, None], weights @ variances_of(covariances)
    extra = np.diag(usual) if groups.scatters.ndim == 3 else usual
    return Components(weights, means, (counts * covariances + extra) / (counts + 1))


def start_from(likelihood: Likelihood, groups: Moments, means: Floats | None = None) -> State:
    """Start with one component on each group, or on `means` in the modelled columns.

    Without means to fix the order, groups go to the known weights and covariances that suit them.
    """
    start = regularized(groups, likelihood.columns)
    known_weights, known_covariances = likelihood.known_weights, likelihood.known_covariances
    if means is not None:
        offsets = squared_like(means - start.means, start.covariances)
        start = Components(start.weights, means, start.covariances + offsets)
    elif known_weights is not None or known_covariances is not None:
        start = start.take(_suited_groups(start, known_weights, known_covariances))
    covariances = constrain(start.covariances, start.weights, likelihood.covariance_type)
    return likelihood.state(
        Components(
            start.weights if known_weights is None else known_weights,
            start.means,
            covariances if known_covariances is None else known_covariances.copy(),
        )
    )


def _suited_groups(groups: Components, weights: Floats | None, covariances: Floats | None) -> Ints:
    """The group for each known component, so that the rows are likeliest."""
    from scipy.optimize import linear_sum_assignment

    k = len(groups.weights)
    costs = np.zeros((k, k))
    if weights is not None:
        costs -= np.log(weights)[:, None]
    if covariances is not None:
        spreads = as_matrices(groups.covariances).reshape(k, -1)
        for known, whitening in enumerate(map(whiten, as_matrices(covariances))):
            costs[known] += (
                whitening.log_determinant() + spreads @ whitening.inverse().ravel()
            ) / 2
    suited: Ints = linear_sum_assignment(costs * groups.weights)[1]
    return suited


class Seeding(NamedTuple):
    """The partition that a fit starts from."""

    labels: Ints
    origins: Ints  # each group's place among the centres that were given
    centers: Floats | None = None  # None to start from the groups' means
    moved: bool = False  # some given centre had no rows of its own


def separate_centers(x: Floats, centers: Floats) -> Seeding:
    """Give every centre rows of its own.

    Equal means are a saddle point, which EM never leaves, and a mean far from all rows dies out.
    A centre without rows takes half of its twin's, or else of the widest cluster's. If there are
    too few distinct rows for that, it is dropped.
    """
    centers, labels = np.array(centers, np.float64), nearest_centers(x, centers).labels
    idle = np.flatnonzero(np.bincount(labels, minlength=len(centers)) == 0)
    for center in idle:
        widths = moments(x, labels, len(centers), diagonal=True).scatters.sum(axis=1)
        twins = widths * (centers == centers[center]).all(axis=1)
        if widths.any():
            donor = int(np.argmax(twins if twins.any() else widths))
            rows = np.flatnonzero(labels == donor)
            labels[rows[_far_half(x, rows)]] = center
            pair = np.array([donor, center])
            centers[pair] = moments(x, labels, len(centers), diagonal=True).means[pair]
    if not len(idle):
        return Seeding(labels, np.arange(len(centers)), centers)
    labels, held = without_empty(labels)
    return Seeding(labels, held, centers[held], moved=True)


def without_empty(labels: Ints) -> tuple[Ints, Ints]:
    """Labels renumbered so that no group is empty, and each group's former number."""
    held = np.bincount(labels) > 0
    return (np.cumsum(held, dtype=np.int32) - 1)[labels], np.flatnonzero(held)


def _far_half(x: Floats, rows: Ints) -> Floats:
    """Which of these rows, not all equal, lie beyond their mean along their principal axis."""
    gaps = np.subtract(x[rows], x[rows[0]], dtype=np.float64)
    gaps -= gaps.mean(axis=0)
    gaps /= np.abs(gaps).max()
    along = gaps @ gaps[np.einsum("ij,ij->i", gaps, gaps).argmax()]
    for _ in range(_POWER_STEPS):
        along = gaps @ (along @ gaps / np.linalg.norm(along))
    beyond: Floats = along > 0
    return beyond
