"""Expectation-maximisation (Dempster, Laird and Rubin, 1977), plain or accelerated.

The accelerated form is SQUAREM (Varadhan and Roland, 2008): after two steps it leaps along the
path that they trace, and keeps the leap only if the likelihood has not fallen.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.gaussian.components import Components, Density, factorize
from service.core.gaussian.costs import step_seconds, too_few_rows
from service.core.gaussian.covariances import (
    CovarianceType,
    constrain,
    is_diagonal,
)
from service.core.gaussian.expectation import Sums, tally
from service.core.gaussian.resting import suits_resting, tally_awake
from service.core.runtime.compiler import lean_kernel

LEAST_ROWS = 1e-9
"""A component whose memberships add up to less than this has died out, and no longer moves."""


class State(NamedTuple):
    """A point on the way up."""

    components: Components
    density: Density
    singular: Bools  # (k,)


class Step(NamedTuple):
    """A state that a climb has reached."""

    state: State
    log_likelihood: float
    sums: Sums
    gain: float  # what is still being gained, per step
    passes: int  # over the rows, so far
    rests: Ints | None = None  # for the next pass; see `resting.py`
    is_exact: bool = True  # nothing rested in this one


@dataclass(frozen=True, slots=True, eq=False)
class Likelihood:
    """What is maximised: the rows, the family of mixtures, and what is held fixed."""

    x: Floats
    columns: Ints  # those of `x` that are modelled
    covariance_type: CovarianceType
    floor: Floats  # the least variance in each of those columns
    known_weights: Floats | None = None
    known_covariances: Floats | None = None

    @property
    def diagonal(self) -> bool:
        return is_diagonal(self.covariance_type)

    @property
    def too_few_rows(self) -> int:
        """A component with no more rows than this is degenerate."""
        is_known = self.known_covariances is not None
        return 0 if is_known else too_few_rows(len(self.columns), self.covariance_type)

    @property
    def collapsing_rows(self) -> int:
        """Likewise, for a search: a shared covariance cannot close on a few rows."""
        return 0 if self.covariance_type == "tied" else self.too_few_rows

    def step_seconds(self, k: int) -> float:
        """Roughly what one step costs, on one core."""
        return step_seconds(len(self.x), len(self.columns), k, self.covariance_type)

    def default_tolerance(self, k: int) -> float:
        """The gain per row at which to stop: the cheaper a step, the finer.

        The log-density of a row is a sum over its columns, so many of them loosen the bound.
        """
        loosest = 2e-4 * max(1, len(self.columns) / 16)
        return min(max(4 * self.step_seconds(k) ** 2, 1e-9), loosest)

    def state(self, components: Components) -> State:
        """Factor `components`, whose variances are raised to the floor in place."""
        return State(components, *factorize(components, self.floor, self.covariance_type == "tied"))

    def tally(self, state: State) -> tuple[float, Sums]:
        """The log-likelihood of `state`, and the sums that improve on it."""
        diagonal = self.diagonal or self.known_covariances is not None
        return tally(self.x, self.columns, state.density, diagonal)

    def first_step(self, state: State) -> Step:
        """Where a climb from `state` begins."""
        return Step(state, *self.tally(state), math.inf, 1)

    def improved(self, components: Components, sums: Sums, k: int) -> Components:
        """The M step, for one mixture of k components or for several listed one after another."""
        weights, means, covariances = components
        means, covariances = means.copy(), covariances.copy()
        _move(*sums, means, covariances, self.known_covariances is None)
        if self.known_weights is None:
            weights = sums.counts / len(self.x)
        if self.known_covariances is None:
            covariances = constrain(covariances, sums.counts.reshape(-1, k), self.covariance_type)
        return Components(weights, means, covariances)

    def maximize(self, state: State, sums: Sums) -> State:
        """The likeliest state, given the memberships behind `sums`."""
        return self.state(self.improved(state.components, sums, len(sums.counts)))


def plain_steps(likelihood: Likelihood, step: Step) -> Iterator[Step]:
    """Yield the result of each EM step after `step`, without end."""
    step = step._replace(rests=None)
    while True:
        step = _step_to(likelihood, likelihood.maximize(step.state, step.sums), step)
        yield step


def accelerated_steps(likelihood: Likelihood, step: Step) -> Iterator[Step]:
    """Like `plain_steps`, but every third step is a leap if that pays, and far pairs may rest."""
    longest, pace = 4.0, 0.0
    if likelihood.known_covariances is None and suits_resting(step.state.density):
        step = step._replace(rests=np.zeros((len(step.sums.counts), len(likelihood.x)), np.int8))
    while True:
        first = step.state.components
        step = _step_to(likelihood, likelihood.maximize(step.state, step.sums), step)
        # On a slow stretch single steps gain little while leaps still gain much.
        yield step._replace(gain=max(step.gain, pace))

        third = likelihood.maximize(step.state, step.sums)
        length = min(_leap_length(first, step.state.components, third.components), longest)
        if (leap := _leap(likelihood, first, step.state.components, third, length)) is not None:
            landing = _step_to(likelihood, leap, step)
            if landing.log_likelihood >= step.log_likelihood:
                longest, pace = max(longest, 4 * length), landing.gain / 3
                yield landing
                step = _step_to(likelihood, likelihood.maximize(leap, landing.sums), landing)
                yield step._replace(gain=max(step.gain, pace))
                continue
            step = step._replace(passes=landing.passes)
        longest, pace = max(2.0, length / 2), 0.0
        step = _step_to(likelihood, third, step)
        yield step


def _step_to(likelihood: Likelihood, state: State, before: Step) -> Step:
    if (rests := before.rests) is None:
        (log_likelihood, sums), is_exact = likelihood.tally(state), True
    else:
        x, columns, is_exact = likelihood.x, likelihood.columns, not rests.any()
        log_likelihood, sums, rests = tally_awake(x, columns, state.density, rests)
    # A change that rounding alone could explain is no gain.
    change = abs(log_likelihood - before.log_likelihood) - 1e-14 * abs(log_likelihood)
    # With a singular component, rounding alone can explain far more. The memberships then tell.
    is_singular = before.state.singular.any() and likelihood.known_covariances is None
    if is_singular and np.abs(sums.counts - before.sums.counts).max() < LEAST_ROWS:
        change = 0.0
    return Step(state, log_likelihood, sums, max(change, 0.0), before.passes + 1, rests, is_exact)


@lean_kernel
def _leap_length(first: Components, second: Components, third: Components) -> float:
    """How many steps of the present size would reach the limit, were convergence geometric."""
    moved = bent = 0.0
    for j in range(len(first.weights)):
        stride = second.weights[j] - first.weights[j]
        bend = third.weights[j] - second.weights[j] - stride
        moved, bent = moved + stride * stride, bent + bend * bend
        for column in range(first.means.shape[1]):
            variance = third.covariances[j, min(column, third.covariances.shape[1] - 1), column]
            stride = second.means[j, column] - first.means[j, column]
            bend = third.means[j, column] - second.means[j, column] - stride
            moved, bent = moved + stride / variance * stride, bent + bend / variance * bend
    return math.sqrt(moved / bent) if bent > 0 else 1.0


def _leap(
    likelihood: Likelihood, first: Components, second: Components, third: State, length: float
) -> State | None:
    """Extrapolate three successive states, unless that is pointless or leaves the model."""
    if length < 1.2:
        return None
    leapt = Components(*(array.copy() for array in first))
    if not _extrapolate(leapt, second, third.components, length):
        return None
    state = likelihood.state(leapt)
    if (state.singular > third.singular).any():
        return None
    return state._replace(singular=third.singular)  # Raised variances can pass for sound ones.


@lean_kernel
def _extrapolate(first: Components, second: Components, third: Components, length: float) -> bool:
    """Move `first` by a leap of that length; return whether its weights are still positive."""
    near, far, is_positive = length * (2 - length), length * length, True
    height, d = first.covariances.shape[1:]

    def leap(a: float, b: float, c: float) -> float:
        return a + near * (b - a) + far * (c - b)

    for j in range(len(first.weights)):
        first.weights[j] = leap(first.weights[j], second.weights[j], third.weights[j])
        is_positive &= first.weights[j] > 0
        for column in range(d):
            at = j, column
            first.means[at] = leap(first.means[at], second.means[at], third.means[at])
        for row in range(height):
            for column in range(d):
                cell = j, row, column
                first.covariances[cell] = leap(
                    first.covariances[cell], second.covariances[cell], third.covariances[cell]
                )
    return is_positive


@lean_kernel
def _move(
    counts: Floats,
    totals: Floats,
    scatters: Floats,
    means: Floats,
    covariances: Floats,
    with_covariances: bool,
) -> None:
    """Replace each living component's mean, and its covariance if asked, by those of its `Sums`."""
    height, d = covariances.shape[1:]
    for j in range(len(counts)):
        if counts[j] < LEAST_ROWS:
            continue
        inverse = 1 / counts[j]
        for column in range(d):
            shift = totals[j, column] * inverse
            means[j, column] += shift
            if with_covariances and height == 1:
                covariances[j, 0, column] = scatters[j, 0, column] * inverse - shift * shift
            elif with_covariances:
                for other in range(column + 1):
                    entry = (scatters[j, column, other] - shift * totals[j, other]) * inverse
                    covariances[j, column, other] = covariances[j, other, column] = entry
