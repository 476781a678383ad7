"""Look for a better maximum than the first start leads to, within a budget of counted work.

It tries k-means in other spaces, races of random starts, and split-and-merge moves from the best
fit so far. Work is counted and never timed, so that answers repeat.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.gaussian import race
from service.core.gaussian.climbing import Climb
from service.core.gaussian.components import covariance_parameters
from service.core.gaussian.degeneracy import degenerate_components, too_few_rows
from service.core.gaussian.em import STEP_OVERHEAD_SECONDS, Likelihood, State, Step, plain_steps
from service.core.gaussian.expectation import Placement, place
from service.core.gaussian.moments import covariance, moments
from service.core.gaussian.moves import Moves
from service.core.gaussian.rank import whiten
from service.core.gaussian.starts import start_from
from service.core.kmeans.fit import kmeans
from service.core.progress import Progress, stage, unwatched

_LEAST_SAMPLE = 5000
_SAMPLE_ROWS_PER_NEED = 20
_LEAST_STEPS = 8  # what buys fewer is not worth spending
_LONGEST_COUNTED_CLIMB = 0.05
_TRIAL_STEPS = 150
_TRIAL_TOLERANCE = 2e-6
_PATIENCE = 12  # a trial goes on while this many steps at its present pace would catch up
_RACE_SHARE = 0.6  # of what is left of the budget
_MOST_RUNNERS = 32
_RUNNER_OVERHEAD_SECONDS = 6e-6
_PROPOSAL_SECONDS = 7e-4
_PROPOSAL_PASSES = 3
_SAME_MAXIMUM = 0.05  # in log-likelihood


@dataclass(frozen=True, slots=True)
class Budget:
    """The work that a search may do: the sum of three parts, each in counted seconds."""

    seconds: float
    climbs: float  # like the first, since data that is slow to fit has more maxima
    steps: float  # over all rows


BUDGETS = {"balanced": Budget(0.005, 3, 3), "thorough": Budget(0.3, 40, 60)}


@dataclass(frozen=True, slots=True, eq=False)
class _Trial:
    step: Step
    climb: Climb
    degenerate: Bools
    score: float


def search(
    likelihood: Likelihood,
    start: State,
    climb: Climb,
    budget: Budget,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[State, Climb]:
    """The best state found, and the climb that goes on from it.

    Large data is searched on a sample, whose winner must then beat `start` on all rows.
    """
    x, k = likelihood.x, len(start.singular)
    size = max(_LEAST_SAMPLE, _SAMPLE_ROWS_PER_NEED * k * (too_few_rows(likelihood) + 1))
    searched = likelihood
    if len(x) > 2 * size:
        searched = replace(likelihood, x=x[np.sort(random.choice(len(x), size, replace=False))])
    searcher = _Search(searched, start, climb, random, stage(progress, 0, 0.5))
    seconds = budget.seconds + budget.steps * likelihood.step_seconds(k)
    seconds += budget.climbs * min(searcher.first_seconds, _LONGEST_COUNTED_CLIMB)
    best = searcher.improve(seconds, stage(progress, 0.5, 1))
    if searched is likelihood:
        return best.step.state, replace(best.climb, max_iter=climb.max_iter, tol=climb.tol)

    # A sample can miss a small cluster that the first start has, and it fits its own noise.
    trials = [
        _judge(likelihood, next(plain_steps(likelihood, state)), climb)
        for state in (start, best.step.state)
    ]
    return max(trials, key=_rank).step.state, climb


class _Search:
    """The best fit so far, and the work that is left for bettering it."""

    def __init__(
        self,
        likelihood: Likelihood,
        start: State,
        final: Climb,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        """Climb from `start`. Trials keep to the limits of the `final` climb."""
        self.likelihood, self.final, self.random = likelihood, final, random
        self.k = len(start.singular)
        self.step_seconds = likelihood.step_seconds(self.k)
        self.pass_seconds = self.step_seconds - STEP_OVERHEAD_SECONDS + _RUNNER_OVERHEAD_SECONDS
        climb = self._new_climb(progress)
        self.best = _judge(likelihood, climb.run(likelihood, start, "accelerated"), climb)
        self.first_seconds = self.best.step.passes * self.step_seconds
        self.left = 0.0
        self.moves: Moves | None = None

    @cached_property
    def placement(self) -> Placement:
        """Of the rows under the best fit."""
        return self._place(self.best)

    @cached_property
    def standardized(self) -> Floats:
        rows = self.likelihood.x.take(self.likelihood.columns, axis=1).astype(float, copy=False)
        rows -= rows.mean(axis=0)
        deviations = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        rows /= np.where(deviations > 0, deviations, 1.0)
        return rows

    def improve(self, seconds: float, progress: Progress) -> _Trial:
        """Spend that much counted work, and return the best fit."""
        self.left, proposals = seconds, self._proposals()
        while self.left > _LEAST_STEPS * self.step_seconds:
            progress(1 - self.left / seconds)
            if (proposal := next(proposals)) is not None:
                self._challenge(self._try(proposal))
        return self.best

    def _challenge(self, trial: _Trial) -> None:
        """Take a better fit, unless more of its components are the likeliest for no row."""
        if _beats(trial, self.best):
            placement = self._place(trial)
            if _clusters(placement.labels) >= _clusters(self.placement.labels):
                self.best, self.placement, self.moves = trial, placement, None

    def _proposals(self) -> Iterator[State | None]:
        """Starts to try, without end. Random ones suit few components, and moves suit many."""
        x = self.standardized
        if x.shape[1] > 1:
            yield self._from_kmeans(x)
            if not self.likelihood.diagonal:
                yield self._from_kmeans(x @ whiten(covariance(x)).matrix)
        while True:
            for _ in range(self.k // 2 if self.k > 4 else 0):
                yield self._from_move()
            yield self._from_race()
            if 2 < self.k <= 4:
                yield self._from_move()

    def _from_kmeans(self, space: Floats) -> State | None:
        """Squared error depends on the columns' units and mixing, so try it in other spaces."""
        seed = int(self.random.integers(2**31))
        return self._from_partition(kmeans(space, self.k, effort="fast", seed=seed).labels)

    def _from_move(self) -> State | None:
        if _clusters(self.placement.labels) < self.k:
            return None
        degenerate, diagonal = self.best.degenerate, self.likelihood.diagonal
        self.moves = self.moves or Moves(
            self.standardized, self.placement.labels, degenerate, diagonal, self.random
        )
        return self._from_partition(self.moves.next_partition())

    def _from_partition(self, labels: Ints | None) -> State | None:
        self.left -= _PROPOSAL_SECONDS + _PROPOSAL_PASSES * self.pass_seconds
        if labels is None or _clusters(labels) < self.k:
            return None
        groups = moments(self.likelihood.x, labels, self.k, diagonal=self.likelihood.diagonal)
        return start_from(self.likelihood, groups)

    def _from_race(self) -> State:
        each = race.STEPS_PER_RUNNER * self.pass_seconds
        runners = int(np.clip(_RACE_SHARE * self.left / each, 1, _MOST_RUNNERS))
        self.left -= runners * each + race.STEPS * (self.step_seconds - self.pass_seconds)
        components = self.best.step.state.components
        return race.race(self.likelihood, components, self.placement, runners, self.random)

    def _try(self, start: State) -> _Trial:
        """Climb from `start` for as long as it might still win."""
        rival, degenerate = self.best.score, np.count_nonzero(self.best.degenerate)

        def hopeless(step: Step) -> bool:
            behind = rival - step.log_likelihood
            if np.count_nonzero(step.state.singular) > degenerate:
                return True
            if step.passes * self.step_seconds > self.left and (behind > 0 or degenerate):
                return True
            return step.passes > 4 and behind > _PATIENCE * step.gain and not degenerate

        climb = self._new_climb()
        step = climb.run(self.likelihood, start, "accelerated", hopeless)
        self.left -= step.passes * self.step_seconds
        return _judge(self.likelihood, step, climb)

    def _new_climb(self, progress: Progress = unwatched) -> Climb:
        steps, tolerance = (
            min(self.final.max_iter, _TRIAL_STEPS),
            max(self.final.tol, _TRIAL_TOLERANCE),
        )
        return Climb(steps, tolerance, self.final.keeps_history, progress)

    def _place(self, trial: _Trial) -> Placement:
        return place(self.likelihood.x, self.likelihood.columns, trial.step.state.density)


def _judge(likelihood: Likelihood, step: Step, climb: Climb) -> _Trial:
    """Score a fit by its log-likelihood, less BIC's price for each barely supported component.

    A few rows that happen to lie nearly in a plane give a high maximum that means nothing.
    """
    d = len(likelihood.columns)
    parameters = 1 + d + covariance_parameters(likelihood.covariance_type, 1, d)
    thin = np.count_nonzero(step.counts < 2 * too_few_rows(likelihood) + 0.5)
    price = (
        0 if likelihood.covariance_type == "tied" else parameters * math.log(len(likelihood.x)) / 2
    )
    score = step.log_likelihood - thin * price
    return _Trial(step, climb, degenerate_components(likelihood, step), float(score))


def _rank(trial: _Trial) -> tuple[int, float]:
    return -int(trial.degenerate.sum()), trial.score


def _beats(trial: _Trial, rival: _Trial) -> bool:
    """Fewer degenerate components come first, but an unfinished climb may yet collapse."""
    fewer = int(rival.degenerate.sum()) - int(trial.degenerate.sum())
    if fewer:
        return fewer > 0 and trial.climb.converged
    return trial.score > rival.score + _SAME_MAXIMUM


def _clusters(labels: Ints) -> int:
    return int(np.count_nonzero(np.bincount(labels)))
