"""Look for a better maximum than the first start leads to, within a budget of counted work.

It tries k-means in other spaces, races of random starts, and split-and-merge moves from the best
fit so far. Work is counted and never timed, so that answers repeat.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import covariance, moments
from service.core.covariance.rank import whiten
from service.core.gaussian import race
from service.core.gaussian.climbing import Climb
from service.core.gaussian.costs import STEP_OVERHEAD_SECONDS, searched_rows
from service.core.gaussian.covariances import covariance_parameters
from service.core.gaussian.degeneracy import collapsed_components
from service.core.gaussian.em import Likelihood, State, Step
from service.core.gaussian.expectation import Placement, place
from service.core.gaussian.moves import Moves
from service.core.gaussian.starts import start_from
from service.core.kmeans import budgets
from service.core.kmeans.fit import kmeans
from service.core.progress import Progress, stage, unwatched

_LEAST_STEPS = 6  # a trial that can take fewer is not worth starting
_FEWEST_PASSES = 3  # of a climb from a start that was right already
_LONGEST_COUNTED_CLIMB = 0.025  # seconds
_REPAIR_STEPS = 150  # any effort may spend these on replacing a degenerate fit,
_LONGEST_REPAIR = 0.08  # up to these seconds
_REGROUPING_STEPS = 10  # likewise, on a fit whose components each hold several clusters
_LONGEST_REGROUPING = 0.05
_TRIAL_STEPS = 150
_TRIAL_TOLERANCE = 2e-6
_PATIENCE = 12  # a trial goes on while this many steps at its present pace would catch up
_RACE_SHARE = 0.6  # of what is left of the budget
_MOST_RUNNERS = 32
_RUNNER_OVERHEAD_SECONDS = 6e-6
_FEW_COMPONENTS = 4
_SAME_MAXIMUM = 0.05  # in log-likelihood
_ROUGH_KMEANS = replace(budgets.BUDGETS["fast"], swap_allowance=1e5)


@dataclass(frozen=True, slots=True)
class Budget:
    """The work that a search may do: the sum of three parts, each in counted seconds."""

    seconds: float
    climbs: float  # like the first, since data that is slow to fit has more maxima
    steps: float  # over all rows
    clear_share: float  # of all that, if the first fit has plainly found every cluster
    returns: int  # it ends once so many races in a row have led back to the best fit


BUDGETS = {"balanced": Budget(0.006, 2.5, 4, 0, 1), "thorough": Budget(0.3, 60, 100, 0.2, 8)}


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
) -> tuple[Step, Climb]:
    """The best fit found, and the climb that goes on from it.

    Large data is searched on a sample, whose winner must then beat `start` on all rows.
    """
    x, k = likelihood.x, len(start.singular)
    searched = _on_sample(likelihood, searched_rows(len(x), k, likelihood.too_few_rows), random)
    searcher = _Search(searched, start, climb, random, stage(progress, 0, 0.5))
    fewer = searched_rows(len(x), k, likelihood.too_few_rows, overlapping=False)
    if searcher.best.step.passes <= _FEWEST_PASSES and fewer < len(searched.x):
        searcher = _Search(_on_sample(searched, fewer, random), start, climb, random, unwatched)
    first, seconds = searcher.best, budget.seconds + budget.steps * likelihood.step_seconds(k)
    extra_passes = max(0, first.step.passes - _FEWEST_PASSES)
    seconds += budget.climbs * min(extra_passes * searcher.step_seconds, _LONGEST_COUNTED_CLIMB)
    has_enough_rows = len(x) > 2 * k * likelihood.too_few_rows
    if first.degenerate.any() and not first.degenerate.all() and has_enough_rows:
        seconds = max(seconds, min(_REPAIR_STEPS * searcher.step_seconds, _LONGEST_REPAIR))
    searcher.left = seconds
    if not extra_passes and searcher.holds_only_normals():
        searcher.left *= budget.clear_share
    elif not extra_passes:  # Each way to group distinct lumps is a maximum.
        searcher.left += min(_REGROUPING_STEPS * likelihood.step_seconds(k), _LONGEST_REGROUPING)
    best = searcher.improve(budget.returns, stage(progress, 0.5, 1))
    if searched is likelihood:
        return best.step, replace(best.climb, max_iter=climb.max_iter, tol=climb.tol)

    # A sample can miss a small cluster that the first start has, and it fits its own noise.
    states = [start] if best is first and not extra_passes else [start, best.step.state]
    trials = [_judge(likelihood, likelihood.first_step(state), climb) for state in states]
    return max(trials, key=_rank).step, climb


def _on_sample(likelihood: Likelihood, size: int, random: np.random.Generator) -> Likelihood:
    if size == len(x := likelihood.x):
        return likelihood
    return replace(likelihood, x=x[np.sort(random.choice(len(x), size, replace=False))])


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
        self.best = self.latest = self._climb(start, progress=progress)
        self.left = 0.0

    @cached_property
    def placement(self) -> Placement:
        """Of the rows under the best fit."""
        return self._place(self.best)

    @cached_property
    def moves(self) -> Moves:
        """From the best fit."""
        labels, diagonal = self.placement.labels, self.likelihood.diagonal
        return Moves(self.standardized, labels, self.best.degenerate, diagonal, self.random)

    @cached_property
    def standardized(self) -> Floats:
        rows = self.likelihood.x.take(self.likelihood.columns, axis=1).astype(float, copy=False)
        rows -= rows.mean(axis=0)
        deviations = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
        rows /= np.where(deviations > 0, deviations, 1.0)
        return rows

    def holds_only_normals(self) -> bool:
        """Whether the best fit is sound, and BIC would cut none of its clusters in two."""
        if self.best.degenerate.any() or not self._buy_partition() or not self._has_moves():
            return False
        return self.moves.best_gain < _price(self.likelihood)

    def improve(self, most_returns: int, progress: Progress) -> _Trial:
        """Spend the work that is left, and return the best fit."""
        seconds = self.left
        for proposal in self._proposals(most_returns) if seconds > 0 else ():
            if proposal is not None:
                self.latest = self._try(proposal)
                self._challenge(self.latest)
            progress(min(1.0, 1 - self.left / seconds))
        return self.best

    def _challenge(self, trial: _Trial) -> None:
        """Take a better fit, unless more of its components are the likeliest for no row."""
        if _beats(trial, self.best):
            placement = self._place(trial)
            if _clusters(placement.labels) >= _clusters(self.placement.labels):
                self.best, self.placement = trial, placement
                vars(self).pop("moves", None)

    def _proposals(self, most_returns: int) -> Iterator[State | None]:
        """Starts to try, while work is left. Random ones suit few components; moves suit many."""
        d = len(self.likelihood.columns)
        if self.best.degenerate.any():
            yield self._from_race()
        if d > 1 and self._buy_partition():
            yield self._from_kmeans(self.standardized)
        if d > 1 and not self.likelihood.diagonal and self._buy_partition():
            whitening = whiten(covariance(self.standardized))
            yield self._from_kmeans(self.standardized @ whitening.matrix)
        before, after = (self.k // 2, 0) if self.k > _FEW_COMPONENTS else (0, int(self.k > 2))
        returns, left = 0, math.inf
        while returns < most_returns and self.left < left:
            left, leader = self.left, self.best
            yield from (self._from_move() for _ in range(before) if self._buy_partition())
            yield self._from_race()
            has_returned = abs(self.latest.score - leader.score) < _SAME_MAXIMUM
            yield from (self._from_move() for _ in range(after) if self._buy_partition())
            returns = returns + 1 if has_returned and self.best is leader else 0

    def _buy_partition(self) -> bool:
        """Pay for making a partition, if that leaves enough to try it."""
        rows, d = len(self.likelihood.x), len(self.likelihood.columns)
        price = 7e-4 + rows * (5e-7 + 2.5e-8 * d) + self.step_seconds
        if affordable := self.left >= price + _LEAST_STEPS * self.step_seconds:
            self.left -= price
        return affordable

    def _from_race(self) -> State | None:
        entry, each = race.STEPS * self.step_seconds, race.STEPS_PER_RUNNER * self.pass_seconds
        if self.left < entry + _LEAST_STEPS * self.step_seconds:
            return None
        runners = min(1 + int(_RACE_SHARE * (self.left - entry) / each), _MOST_RUNNERS)
        self.left -= entry + (runners - 1) * each
        return race.race(self.likelihood, self.best.step, self.placement, runners, self.random)

    def _from_kmeans(self, space: Floats) -> State | None:
        """Squared error depends on the columns' units and mixing, so try it in other spaces."""
        seed = int(self.random.integers(2**31))
        return self._from_partition(kmeans(space, self.k, effort=_ROUGH_KMEANS, seed=seed).labels)

    def _from_move(self) -> State | None:
        return self._from_partition(self.moves.next_partition()) if self._has_moves() else None

    def _has_moves(self) -> bool:
        return _clusters(self.placement.labels) == self.k

    def _from_partition(self, labels: Ints | None) -> State | None:
        if labels is None or _clusters(labels) < self.k:
            return None
        groups = moments(self.likelihood.x, labels, self.k, diagonal=self.likelihood.diagonal)
        return start_from(self.likelihood, groups)

    def _try(self, start: State) -> _Trial:
        """Climb from `start` for as long as it might still win."""
        rival, degenerate = self.best.score, np.count_nonzero(self.best.degenerate)

        def hopeless(step: Step) -> bool:
            if np.count_nonzero(step.state.singular) > degenerate:
                return True
            if degenerate and collapsed_components(self.likelihood, step).sum() < degenerate:
                return False
            behind = rival - step.log_likelihood
            if step.passes * self.step_seconds > self.left:
                return behind > 0
            return step.passes > 4 and behind > _PATIENCE * step.gain

        trial = self._climb(start, hopeless)
        self.left -= trial.step.passes * self.step_seconds
        return trial

    def _climb(
        self,
        start: State,
        hopeless: Callable[[Step], bool] = lambda _: False,
        progress: Progress = unwatched,
    ) -> _Trial:
        likelihood, final = self.likelihood, self.final
        tolerance = max(final.tol, _TRIAL_TOLERANCE)
        climb = Climb(
            min(final.max_iter, _TRIAL_STEPS), tolerance, final.eases, final.keeps_history, progress
        )
        step = climb.run(likelihood, likelihood.first_step(start), "accelerated", hopeless)
        return _judge(likelihood, step, climb)

    def _place(self, trial: _Trial) -> Placement:
        return place(self.likelihood.x, self.likelihood.columns, trial.step.state.density)


def _judge(likelihood: Likelihood, step: Step, climb: Climb) -> _Trial:
    """Score a fit by its log-likelihood, less BIC's price for each barely supported component.

    A few rows that happen to lie nearly in a plane give a high maximum that means nothing.
    """
    thin = int(np.count_nonzero(step.sums.counts < 2 * likelihood.collapsing_rows + 0.5))
    score = step.log_likelihood - thin * _price(likelihood)
    return _Trial(step, climb, collapsed_components(likelihood, step), float(score))


def _price(likelihood: Likelihood) -> float:
    """The log-likelihood that BIC asks of one more component."""
    d = len(likelihood.columns)
    parameters = 1 + d + covariance_parameters(likelihood.covariance_type, 1, d)
    return parameters * math.log(len(likelihood.x)) / 2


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
