"""Many short runs of EM side by side, of which the most promising is kept.

Short runs from random starts pick out a good maximum cheaply (Biernacki, Celeux and Govaert,
2003). On small data a step costs less than the Python around it, so all runners are held as one
long list of components and stepped together.
"""

import numpy as np

from service.core.arrays import Bools, Floats
from service.core.gaussian.components import Components, factorize
from service.core.gaussian.degeneracy import collapsed_components, degenerate_components
from service.core.gaussian.em import Likelihood, State, Step
from service.core.gaussian.expectation import Placement, tally_each

_HEATS = (6, 6, 8)  # steps, after each of which the slower runners drop out
_SURVIVING = 0.4
_LOOKAHEAD = 6  # runners are ranked by where this many more steps at their pace would put them

STEPS = sum(_HEATS)
"""What the winner takes."""
STEPS_PER_RUNNER = sum(steps * _SURVIVING**heat for heat, steps in enumerate(_HEATS))
"""What each further runner adds, on average."""


def race(
    likelihood: Likelihood,
    best: Step,
    placement: Placement,
    runners: int,
    random: np.random.Generator,
) -> State:
    """The winner among that many variations on `best`, which places the rows as given."""
    k = len(best.sums.counts)
    field = _line_up(likelihood, best, placement, runners, random)
    for steps in _HEATS:
        reached = np.zeros(runners)
        for _ in range(steps):
            earlier = reached
            field, reached, sound = _step(likelihood, field, k)
        promise = np.where(sound, reached + _LOOKAHEAD * (reached - earlier), -np.inf)
        runners = max(1, round(_SURVIVING * runners))
        leaders = np.argsort(-promise, kind="stable")[:runners]
        field = field.take((k * leaders[:, None] + np.arange(k)).ravel())
    return likelihood.state(field.take(np.arange(k)))


def _line_up(
    likelihood: Likelihood,
    best: Step,
    placement: Placement,
    runners: int,
    random: np.random.Generator,
) -> Components:
    """Each runner puts one, two or all components on random rows, narrower than their cluster.

    Degenerate components are always among them.
    """
    model, degenerate = best.state.components, collapsed_components(likelihood, best)
    k = len(degenerate)
    field = model.take(np.tile(np.arange(k), runners))
    counts = random.choice([1, 2, k], (runners, 1), p=[0.5, 0.2, 0.3])
    turns = (random.random((runners, k)) - degenerate).argsort(axis=1).argsort(axis=1)
    moved = (turns < np.maximum(counts, degenerate.sum())).ravel()
    # Half of the draws favour the rows that are worst explained, which may be a cluster of few.
    misfits = (placement.distances / max(placement.distances.max(), 1.0)) ** 6 + 1e-300
    chances = (misfits / misfits.sum() + 1 / len(misfits)) / 2
    labels, rows = placement.labels, random.choice(len(chances), np.count_nonzero(moved), p=chances)
    field.means[moved] = likelihood.x[rows[:, None], likelihood.columns]
    narrowing = random.uniform(0.15, 1, len(rows))
    if likelihood.known_weights is None:
        field.weights[moved] = model.weights[labels[rows]] * narrowing
        weights = field.weights.reshape(runners, k)
        weights /= weights.sum(axis=1, keepdims=True)
    if likelihood.known_covariances is None and likelihood.covariance_type != "tied":
        shrinking = narrowing ** (2 / len(likelihood.columns))
        field.covariances[moved] = model.covariances[labels[rows]] * shrinking[:, None, None]
    return field


def _step(likelihood: Likelihood, field: Components, k: int) -> tuple[Components, Floats, Bools]:
    """The runners after one step; their log-likelihoods before it; and which have not collapsed."""
    density, singular = factorize(field, likelihood.floor)
    reached, sums = tally_each(likelihood.x, likelihood.columns, density, k, likelihood.diagonal)
    collapsed = degenerate_components(singular, sums.counts, likelihood.collapsing_rows)
    sound = np.asarray(~collapsed.reshape(-1, k).any(axis=1))
    return likelihood.improved(field, sums, k), reached, sound
