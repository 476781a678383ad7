"""Climb a mixture's likelihood along its analytic gradient, with SciPy's L-BFGS.

With r the memberships, the gradient is Σ r Σ⁻¹(x − μ) for a mean, ½ Σ⁻¹(Σ r (x − μ)(x − μ)ᵀ −
Σ r Σ)Σ⁻¹ for a covariance, and Σ r − n w for the logarithm of a weight. The variables are changes
from the start, measured in its own spread, so that every direction is curved about equally: a mean
is μ₀ + L a and a covariance is L M Mᵀ Lᵀ, where L Lᵀ is the starting covariance and M is lower
triangular with its diagonal held as logarithms.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from service.core.arrays import Floats
from service.core.gaussian.components import Components
from service.core.gaussian.covariances import constrain, variances_of
from service.core.gaussian.em import Likelihood, State, Step
from service.core.gaussian.expectation import Sums

_WIDEST_LOG = 40.0  # bounds the logarithms of a trial point
_REJECTED = 1e300  # the value of a trial point that overflows, from which the line search backs off


class _Chart:
    """Maps a flat vector of variables to a mixture, and a pass's sums back to their gradient."""

    def __init__(self, likelihood: Likelihood, start: Components) -> None:
        self.likelihood, self.start = likelihood, start
        k, height, d = start.covariances.shape
        self.full = height > 1
        self.roots = np.linalg.cholesky(start.covariances) if self.full else start.covariances**0.5
        self.on_diagonal = np.eye(d, dtype=np.bool_) if self.full else np.ones((1, d), np.bool_)
        # A parameter that bears on few rows has a flat likelihood, so it takes longer strides.
        self.strides = 1 / np.sqrt(np.maximum(start.weights, 1 / len(likelihood.x)))
        shared = likelihood.covariance_type == "tied"
        self.shape_strides = np.full((k, 1, 1), k**0.5) if shared else self.strides[:, None, None]
        # Below this a variance is under the floor, where the likelihood no longer follows it.
        self.least_logs = (
            np.log(likelihood.floor + 1e-300) / 2 - np.log(variances_of(self.roots)) - 1
        )
        self.size = k * (1 + d + height * d)

    def evaluate(self, variables: Floats) -> tuple[State, float, Sums, Floats]:
        """The mixture at `variables`, its log-likelihood and sums, and the gradient."""
        likelihood, (weights, means, covariances) = self.likelihood, self.start
        logits, moves, shapes = self._parts(variables)
        if likelihood.known_weights is None:
            weights = special.softmax(np.log(weights + 1e-300) + self.strides * logits)
        means = means + self._times(self.roots, self.strides[:, None] * moves)
        factors = self._constrained(shapes) * self.shape_strides
        logs = np.clip(factors[:, self.on_diagonal], self.least_logs, _WIDEST_LOG)
        factors[:, self.on_diagonal] = np.exp(logs)
        roots = self.roots @ factors if self.full else self.roots * factors
        if likelihood.known_covariances is None:
            covariances = _mirror_lower(roots @ roots.mT) if self.full else roots * roots
        state = likelihood.state(Components(weights, means, covariances))
        log_likelihood, sums = likelihood.tally(state)
        return state, log_likelihood, sums, self._gradient(state, sums, factors)

    def _gradient(self, state: State, sums: Sums, factors: Floats) -> Floats:
        likelihood, (weights, means, covariances) = self.likelihood, state.components
        d, gradient = means.shape[1], np.zeros(self.size)
        logits, moves, shapes = self._parts(gradient)
        whitening = state.density.factors[:, :d, :d]
        precisions = whitening.mT @ whitening if self.full else whitening * whitening
        if likelihood.known_weights is None:
            logits[:] = self.strides * (sums.counts - len(likelihood.x) * weights)
        pulls = self._times(precisions, sums.totals[:, :d])
        moves[:] = self.strides[:, None] * self._times(
            self.roots.mT if self.full else self.roots, pulls
        )
        if likelihood.known_covariances is None:
            scatters = sums.scatters[:, :d, :d]
            expected = sums.counts[:, None, None] * covariances
            if self.full:
                half = precisions @ self.roots
                slopes = np.tril(half.mT @ (_mirror_lower(scatters) - expected) @ half @ factors)
            else:
                slopes = (precisions * self.roots) ** 2 * (scatters - expected) * factors
            slopes[:, self.on_diagonal] *= factors[:, self.on_diagonal]
            floored = variances_of(covariances) <= likelihood.floor
            slopes[:, self.on_diagonal] *= ~floored | (slopes[:, self.on_diagonal] > 0)
            shapes[:] = self._constrained(slopes * self.shape_strides)
        return gradient

    def _parts(self, variables: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of the variables of the weights, the means and the covariances."""
        k, height, d = self.start.covariances.shape
        logits, moves, shapes = np.split(variables, [k, k + k * d])
        return logits, moves.reshape(k, d), shapes.reshape(k, height, d)

    def _constrained(self, shapes: Floats) -> Floats:
        """Average the variables that the covariance type ties together."""
        return constrain(shapes, np.ones(len(shapes)), self.likelihood.covariance_type)

    def _times(self, matrices: Floats, vectors: Floats) -> Floats:
        products = np.matvec(matrices, vectors) if self.full else matrices[:, 0] * vectors
        return np.asarray(products)


def _mirror_lower(matrices: Floats) -> Floats:
    """The symmetric matrices that have these lower triangles."""
    lower = np.tri(matrices.shape[-1], dtype=bool)
    return np.ascontiguousarray(np.where(lower, matrices, matrices.mT))


def ascend(likelihood: Likelihood, start: Step, tol: float, go_on: Callable[[Step], bool]) -> None:
    """Report each iterate after `start` to `go_on`, until it says no or none is better.

    It also ends where the slope promises far less than `tol` for each row, and where a
    component is singular: the floor under its variances makes a kink, along which L-BFGS crawls.
    """
    if not len(likelihood.columns) or start.state.singular.any():
        return
    rows = len(likelihood.x)
    chart = _Chart(likelihood, start.state.components)
    latest, reached = start, [-np.inf, -np.inf, start.log_likelihood]

    def objective(variables: Floats) -> tuple[float, Floats]:
        nonlocal latest
        with np.errstate(over="ignore", invalid="ignore"):
            state, log_likelihood, sums, gradient = chart.evaluate(variables)
        if not np.isfinite(gradient).all():
            return _REJECTED, np.zeros(chart.size)
        latest = Step(state, log_likelihood, sums, 0.0, latest.passes + 1)
        return (start.log_likelihood - log_likelihood) / rows, -gradient / rows

    def report(_: Floats) -> None:
        if latest.log_likelihood < reached[-1]:
            raise StopIteration
        reached.append(latest.log_likelihood)
        # One short step proves little, since the next may find the curvature.
        step = latest._replace(gain=abs(reached[-1] - reached[-4]))
        if not go_on(step) or step.state.singular.any():
            raise StopIteration

    flat = 0.1 * (tol / chart.size) ** 0.5
    optimize.minimize(
        objective,
        np.zeros(chart.size),
        method="L-BFGS-B",
        jac=True,
        callback=report,
        options={"ftol": 0, "gtol": max(flat, 1e-12), "maxiter": 2**30, "maxfun": 2**30},
    )
