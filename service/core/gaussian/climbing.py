"""Run an optimiser from one start until it converges."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from service.core.arrays import Floats
from service.core.gaussian.em import Likelihood, Step, accelerated_steps, plain_steps
from service.core.progress import Progress, unwatched

Optimizer: TypeAlias = Literal["em", "accelerated", "gradient"]

_TYPICAL_STEPS = 20
_PATIENT_STEPS = 30  # after these, a tolerance that eases doubles
_DOUBLING_STEPS = 5  # every so many steps,
_LOOSEST_EASED = 1e-4  # up to this


@dataclass(slots=True, eq=False)
class Climb:
    """The limits of a climb, and the record of how far it has come."""

    max_iter: int
    tol: float  # it has converged once a step gains less than this for each row
    eases: bool = False  # a long climb is on a plateau, where the last digits mean nothing
    keeps_history: bool = False
    progress: Progress = unwatched
    iterations: int = 0
    converged: bool = False
    means: list[Floats] = field(default_factory=list)  # after each step, if history is kept
    log_likelihoods: list[float] = field(default_factory=list)

    def run(
        self,
        likelihood: Likelihood,
        start: Step,
        optimizer: Optimizer,
        hopeless: Callable[[Step], bool] = lambda _: False,
    ) -> Step:
        """Climb from `start` with the steps that are left, unless `hopeless`; return the last."""
        reached = start

        def go_on(step: Step) -> bool:
            nonlocal reached
            if step is not start:
                self._record(reached := step)
            self.converged = step.gain < self._tolerance() * len(likelihood.x)
            return not self.converged and self.iterations < self.max_iter and not hopeless(step)

        if not go_on(start):
            return start
        if optimizer == "gradient":
            from service.core.gaussian.gradient import ascend  # SciPy's optimisers load slowly.

            # L-BFGS can stall short of a maximum, so an EM step must confirm that it is one.
            ascend(likelihood, start, self.tol, go_on)
            while self.iterations < self.max_iter and go_on(next(plain_steps(likelihood, reached))):
                ascend(likelihood, reached, self.tol, go_on)
        else:
            steps = (plain_steps if optimizer == "em" else accelerated_steps)(likelihood, start)
            while go_on(next(steps)):
                pass
        if reached.is_exact:
            return reached
        return self.run(likelihood, self._made_exact(likelihood, reached), optimizer, hopeless)

    def _made_exact(self, likelihood: Likelihood, step: Step) -> Step:
        """The same step with nothing at rest. What that adds counts as a gain."""
        exact = likelihood.first_step(step.state)
        if self.keeps_history:
            self.log_likelihoods[-1] = exact.log_likelihood
        gain = max(step.gain, exact.log_likelihood - step.log_likelihood)
        return exact._replace(gain=gain, passes=step.passes + 1)

    def _tolerance(self) -> float:
        doublings = min(self.eases * (self.iterations - _PATIENT_STEPS) / _DOUBLING_STEPS, 64)
        return max(self.tol, min(self.tol * math.exp2(doublings), _LOOSEST_EASED))

    def _record(self, step: Step) -> None:
        self.iterations += 1
        if self.keeps_history:
            self.means.append(step.state.components.means)
            self.log_likelihoods.append(step.log_likelihood)
        done = self.iterations
        self.progress(max(done / self.max_iter, done / (done + _TYPICAL_STEPS)))
