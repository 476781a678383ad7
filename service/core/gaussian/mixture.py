"""The maximum-likelihood mixture of normals (McLachlan and Peel, 2000)."""

from dataclasses import dataclass, replace

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import Moments, moments
from service.core.errors import UnusableDataError
from service.core.gaussian.climbing import Climb, Optimizer
from service.core.gaussian.components import Components, Density
from service.core.gaussian.covariances import CovarianceType, covariance_parameters
from service.core.gaussian.degeneracy import (
    degenerate_components,
    has_flat_clusters,
    variance_floor,
)
from service.core.gaussian.em import LEAST_ROWS, Likelihood, Step
from service.core.gaussian.expectation import place
from service.core.gaussian.search import BUDGETS, search
from service.core.gaussian.starts import Seeding, separate_centers, start_from, without_empty
from service.core.gaussian.subspace import Subspace, find_subspace, whole_space
from service.core.kmeans import budgets
from service.core.kmeans.budgets import Effort
from service.core.kmeans.fit import kmeans
from service.core.progress import Progress, stage, unwatched

# A start needs a centre in every cluster, but not the last digits of the squared error.
_BRIEF_KMEANS = replace(budgets.BUDGETS["fast"], passes=20, patience=3, swap_allowance=2e6)
_START_EFFORTS: dict[Effort, Effort | budgets.Budget] = {
    "plain": "plain",
    "fast": _BRIEF_KMEANS,
    "balanced": _BRIEF_KMEANS,
    "thorough": "balanced",
}


@dataclass(frozen=True, slots=True, eq=False)
class Mixture:
    """A fitted mixture. Its log-likelihoods are those of the subspace's columns."""

    components: Components  # over all columns; fewer than asked if rows are too few
    subspace: Subspace
    density: Density  # for `expectation.place`, with `subspace.columns`
    log_likelihood: float
    free_parameters: int
    degenerate: Bools  # (k,): singular, or with too few effective rows
    iterations: int
    converged: bool
    origins: Ints  # (k,): without a search, the given centre that each component started from
    moved_start: bool  # some given centre had no rows of its own
    history_means: Floats  # (steps, k, d), if asked for
    history_log_likelihood: Floats  # (steps,)


def fit_mixture(
    x: Floats,
    k: int,
    covariance_type: CovarianceType = "full",
    *,
    effort: Effort = "balanced",
    gradient: bool = False,
    centers: Floats | None = None,
    known_weights: Floats | None = None,
    known_covariances: Floats | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    history: bool = False,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Mixture:
    """Fit k components, starting from `centers` or else from k-means.

    `plain` effort is textbook EM from that start and `fast` is accelerated EM; the others also
    search for a better maximum. `gradient` makes the last climb by L-BFGS. `tol` is the gain in
    log-likelihood per row at which to stop. Known covariances are (k, d, d) and of full rank.
    """
    if centers is None:
        seeding = _seeding(x, k, effort, seed, stage(progress, 0, 0.15))
    else:
        seeding = separate_centers(x, centers)
    covariance_type = covariance_type if known_covariances is None else "full"
    likelihood, subspace, groups = _likelihood(
        x, seeding, covariance_type, known_weights, known_covariances
    )
    means = None if seeding.centers is None else seeding.centers.take(subspace.columns, axis=1)
    start = start_from(likelihood, groups, means)
    k = len(seeding.origins)
    eases = tol is None and effort in ("fast", "balanced")
    climb = Climb(max_iter, likelihood.default_tolerance(k) if tol is None else tol, eases, history)

    searches = effort in BUDGETS and k > 1 and not has_flat_clusters(likelihood, groups)
    if searches:
        random, watch = np.random.default_rng(seed), stage(progress, 0.15, 0.6)
        step, continued = search(likelihood, start, climb, BUDGETS[effort], random, watch)
        step, climb = (step._replace(gain=np.inf), climb) if gradient else (step, continued)
    else:
        step = likelihood.first_step(start)
    climb.progress = stage(progress, 0.6 if searches else 0.15, 1)
    optimizer: Optimizer = "gradient" if gradient else "em" if effort == "plain" else "accelerated"
    step = climb.run(likelihood, step, optimizer)
    is_floored = known_covariances is None and step.state.singular.any()
    if is_floored and (lowered := _with_lower_floor(likelihood, step)):
        likelihood, start = lowered, lowered.state(step.state.components)
        step = climb.run(likelihood, likelihood.first_step(start), optimizer)
    return _finish(likelihood, subspace, step, climb, seeding)


def _seeding(x: Floats, k: int, effort: Effort, seed: int, progress: Progress) -> Seeding:
    labels = kmeans(x, k, effort=_START_EFFORTS[effort], seed=seed, progress=progress).labels
    return Seeding(*without_empty(labels))


def _likelihood(
    x: Floats,
    seeding: Seeding,
    covariance_type: CovarianceType,
    weights: Floats | None,
    covariances: Floats | None,
) -> tuple[Likelihood, Subspace, Moments]:
    """What to maximise, where, and the moments of the first partition."""
    known, k = weights if covariances is None else covariances, len(seeding.origins)
    if known is not None and len(known) > k:
        raise UnusableDataError(
            "too_few_distinct_rows",
            f"The known weights or covariances are for {len(known):,} components, but the data "
            f"has only {k:,} distinct rows. Give fewer.",
        )
    if covariances is None:
        subspace, x, columns, groups = find_subspace(x, seeding.labels, k, covariance_type)
        floor = variance_floor(groups, columns, covariance_type)
    else:
        subspace, groups = whole_space(x.shape[1]), moments(x, seeding.labels, k)
        columns, floor = subspace.columns, np.zeros(x.shape[1])
    return Likelihood(x, columns, covariance_type, floor, weights, covariances), subspace, groups


def _with_lower_floor(likelihood: Likelihood, step: Step) -> Likelihood | None:
    """The same with a new floor, if the clusters have turned out far narrower than they began."""
    labels = place(likelihood.x, likelihood.columns, step.state.density).labels
    labels, held = without_empty(labels)
    groups = moments(likelihood.x, labels, len(held), diagonal=True)
    floor = variance_floor(groups, likelihood.columns, likelihood.covariance_type)
    if not (floor < likelihood.floor / 100).any():
        return None
    return replace(likelihood, floor=np.minimum(floor, likelihood.floor))


def _finish(
    likelihood: Likelihood, subspace: Subspace, step: Step, climb: Climb, seeding: Seeding
) -> Mixture:
    """Drop the components that died out, and restore the columns that were set aside."""
    components, density, singular = step.state
    degenerate = degenerate_components(singular, step.sums.counts, likelihood.too_few_rows)
    free_weights = likelihood.known_weights is None
    free_covariances = likelihood.known_covariances is None
    living = (step.sums.counts >= LEAST_ROWS) | (not (free_weights and free_covariances))
    if not living.all():
        components, density, _ = likelihood.state(components.take(living))
    k, d = components.means.shape
    parameters = k * d + free_weights * (k - 1)
    parameters += free_covariances * covariance_parameters(likelihood.covariance_type, k, d)
    means = np.array(climb.means).reshape(len(climb.means), len(living), d)[:, living]
    return Mixture(
        components=subspace.lift(components),
        subspace=subspace,
        density=density,
        log_likelihood=step.log_likelihood,
        free_parameters=parameters,
        degenerate=degenerate[living],
        iterations=climb.iterations,
        converged=climb.converged,
        origins=seeding.origins[living],
        moved_start=seeding.moved,
        history_means=subspace.lift_points(means),
        history_log_likelihood=np.array(climb.log_likelihoods),
    )
