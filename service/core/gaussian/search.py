"""Look for a better maximum than the first start leads to, within a budget of counted work.

Fresh starts alternate with split-and-merge moves from the best fit so far. Each is climbed only
as long as it might still win.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from service.core.arrays import Bools, Ints
from service.core.gaussian.climbing import Climb
from service.core.gaussian.components import covariance_parameters
from service.core.gaussian.degeneracy import degenerate_components, too_few_rows
from service.core.gaussian.em import Likelihood, State, Step
from service.core.gaussian.expectation import place
from service.core.gaussian.moments import covariance, moments
from service.core.gaussian.moves import Moves
from service.core.gaussian.rank import whiten
from service.core.gaussian.starts import start_from
from service.core.kmeans.fit import kmeans
from service.core.kmeans.nearest import nearest_centers
from service.core.progress import Progress

_LEAST_SAMPLE = 5000
_SAMPLE_ROWS_PER_NEED = 20
_LEAST_STEPS = 12  # a budget that buys fewer is not worth spending
_TRIAL_STEPS = 150
_TRIAL_TOLERANCE = 2e-6
_PATIENCE = 12  # a trial goes on while this many steps at its present pace would catch up
_PROPOSAL_SECONDS = 3e-4
_PROPOSAL_PASSES = 3
_SAME_MAXIMUM = 0.05  # in log-likelihood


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
    seconds: float,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[State, Climb]:
    """The best state that `seconds` of counted work find, and the climb that goes on from it.

    Large data is searched on a sample, whose winner must then beat `start` on all rows.
    """
    x, k = likelihood.x, len(start.singular)
    size = max(_LEAST_SAMPLE, _SAMPLE_ROWS_PER_NEED * k * (too_few_rows(likelihood) + 1))
    if len(x) <= 2 * size:
        if seconds < _LEAST_STEPS * likelihood.step_seconds(k):
            return start, climb
        best = _Search(likelihood, climb, seconds, random).run(start, progress)
        return best.step.state, replace(best.climb, max_iter=climb.max_iter, tol=climb.tol)

    sample = replace(likelihood, x=x[np.sort(random.choice(len(x), size, replace=False))])
    if seconds < 2 * _LEAST_STEPS * sample.step_seconds(k):
        return start, climb
    found = _Search(sample, climb, seconds, random).run(start, progress).step.state
    # A sample can miss a small cluster that the first start has, and it fits its own noise.
    trials = [
        _judge(likelihood, (once := Climb(1, 0.0)).run(likelihood, state, "em"), once)
        for state in (start, found)
    ]
    return max(trials, key=_rank).step.state, climb


class _Search:
    def __init__(
        self, likelihood: Likelihood, final: Climb, seconds: float, random: np.random.Generator
    ) -> None:
        self.likelihood, self.final, self.random = likelihood, final, random
        self.budget, self.spent = seconds, 0.0
        rows = likelihood.x.take(likelihood.columns, axis=1).astype(np.float64, copy=False)
        rows -= rows.mean(axis=0)
        deviations = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        self.standardized = rows / np.where(deviations > 0, deviations, 1.0)

    def run(self, start: State, progress: Progress) -> _Trial:
        k = len(start.singular)
        step_seconds = self.likelihood.step_seconds(k)
        best = self._try(start, None)
        self.spent = min(self.spent, self.budget / 2)
        labels, moves, restarts = self._labels(best), None, self._restarts(k)
        for turn in itertools.count():
            if self.spent + _LEAST_STEPS * step_seconds / 2 > self.budget:
                break
            progress(self.spent / self.budget)
            self.spent += _PROPOSAL_SECONDS + _PROPOSAL_PASSES * step_seconds
            partition = None
            if k > 2 and turn % (2 if k < 8 else 4) and _clusters(labels) == k:
                moves = moves or Moves(
                    self.standardized,
                    labels,
                    best.degenerate,
                    self.likelihood.diagonal,
                    self.random,
                )
                partition = moves.next_partition()
            partition = next(restarts) if partition is None else partition
            if _clusters(partition) < k:
                continue
            groups = moments(self.likelihood.x, partition, k, diagonal=self.likelihood.diagonal)
            trial = self._try(start_from(self.likelihood, groups), best)
            if _beats(trial, best) and _clusters(its := self._labels(trial)) >= _clusters(labels):
                best, labels, moves = trial, its, None
        return best

    def _restarts(self, k: int) -> Iterator[Ints]:
        """Partitions that owe nothing to the columns' units, nor the second to their mixing."""
        x, random = self.standardized, self.random
        spaces = [x]
        if not self.likelihood.diagonal and x.shape[1] > 1:
            spaces.append(x @ whiten(covariance(x)).matrix)
        for space in spaces if x.shape[1] > 1 else ():
            self.spent += _PROPOSAL_SECONDS
            yield kmeans(space, k, effort="fast", seed=int(random.integers(2**31))).labels
        for space in itertools.cycle(spaces):
            yield nearest_centers(space, space[random.choice(len(x), k, replace=False)]).labels

    def _try(self, start: State, rival: _Trial | None) -> _Trial:
        likelihood, final = self.likelihood, self.final
        step_seconds = likelihood.step_seconds(len(start.singular))

        def hopeless(step: Step) -> bool:
            if self.spent + step.passes * step_seconds > 1.25 * self.budget:
                return True
            if rival is None:
                return False
            if step.state.singular.sum() > rival.degenerate.sum():
                return True
            behind = rival.score - step.log_likelihood
            return step.passes > 4 and behind > _PATIENCE * step.gain and not rival.degenerate.any()

        tolerance = max(final.tol, _TRIAL_TOLERANCE)
        climb = Climb(min(final.max_iter, _TRIAL_STEPS), tolerance, final.keeps_history)
        step = climb.run(likelihood, start, "accelerated", hopeless)
        self.spent += step.passes * step_seconds
        return _judge(likelihood, step, climb)

    def _labels(self, trial: _Trial) -> Ints:
        return place(self.likelihood.x, self.likelihood.columns, trial.step.state.density).labels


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
