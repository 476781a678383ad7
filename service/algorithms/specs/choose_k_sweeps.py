"""The three models of `choose-k`: each fitted quickly at every k, and in full at the chosen one."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from service.algorithms.common.medoids import medoid_fit
from service.algorithms.common.normals import mixture_criteria, mixture_fit
from service.algorithms.spec import Fit, Inputs
from service.algorithms.specs import gaussian_mixture, kmeans
from service.core.arrays import Floats, Ints
from service.core.progress import Progress, stage
from service.core.tally import tally

if TYPE_CHECKING:
    from service.algorithms.specs.choose_k import ChooseKParameters
    from service.core.distance.measure import Measure
    from service.core.span import Span

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One k, as far as the criteria need it."""

    k: int
    cost: float
    labels: Ints  # of the smallest type, since those of every k are kept
    model: Any  # what its sweep needs to finish it
    bic: float | None = None  # where the model has a likelihood of its own
    degenerate: bool = False
    is_on_points: bool = False  # a mixture with a component on each distinct row

    @property
    def is_exact(self) -> bool:
        return self.cost == 0 or self.is_on_points


class Sweep(Protocol):
    def candidates(self, counts: range, progress: Progress) -> list[Candidate]:
        """A fit for each of `counts`, ending early where too few rows are distinct."""

    def finish(self, candidate: Candidate, progress: Progress) -> tuple[Candidate, Fit]:
        """What the model's own route finds at that k, unless the candidate is better."""


def _compact(labels: Ints, k: int) -> Ints:
    return labels.astype(np.min_scalar_type(k))


def _is_worse(cost: float, candidate: Candidate) -> bool:
    return cost > candidate.cost + _ROUNDING * abs(candidate.cost)


@dataclass(frozen=True, slots=True)
class KMeansSweep:
    """With a `span`, candidates are fitted in its coordinates."""

    inputs: Inputs
    parameters: "ChooseKParameters"
    span: "Span | None"

    @staticmethod
    def request(parameters: "ChooseKParameters", k: int) -> kmeans.KMeansParameters:
        shared = parameters.model_dump(include={"effort", "metric", "seed"})
        return kmeans.KMeansParameters.model_construct(k=k, **shared)

    def candidates(self, counts: range, progress: Progress) -> list[Candidate]:
        from service.core.choosing.sweep import sweep_centers
        from service.core.directions import unit_rows
        from service.core.kmeans.nearest import nearest_centers

        spherical = self.parameters.metric == "cosine"
        x = self.span.rows if self.span else self.inputs.x
        x = unit_rows(x) if spherical else x
        effort, seed, found = self.parameters.effort, self.parameters.seed, []
        for centers in sweep_centers(x, counts, effort, spherical, seed, stage(progress, 0, 0.7)):
            nearest, k = nearest_centers(x, centers), len(centers)
            cost = float(nearest.squared_distances.sum())
            found.append(Candidate(k, cost, _compact(nearest.labels, k), centers))
            progress(0.7 + 0.3 * len(found) / len(counts))
        return found

    def finish(self, candidate: Candidate, progress: Progress) -> tuple[Candidate, Fit]:
        request = self.request(self.parameters, candidate.k)
        fit = kmeans.fit(self.inputs, request, stage(progress, 0, 0.7))
        if _is_worse(fit.members["cost"], candidate):
            centers = self.span.lift(candidate.model) if self.span else candidate.model
            start = self.inputs.features.preparation.restore(centers).tolist()
            request = request.model_copy(update={"initial_centers": start})
            fit = replace(
                kmeans.fit(self.inputs, request, stage(progress, 0.7, 1)), keep_order=False
            )
        return replace(candidate, cost=fit.members["cost"], labels=fit.members["labels"]), fit


@dataclass(frozen=True, slots=True)
class MixtureSweep:
    """A mixture's cost is its negative log-likelihood."""

    inputs: Inputs
    parameters: "ChooseKParameters"
    span: "Span | None"

    @staticmethod
    def request(
        parameters: "ChooseKParameters", k: int
    ) -> gaussian_mixture.GaussianMixtureParameters:
        shared = parameters.model_dump(include={"effort", "covariance_type", "seed"})
        return gaussian_mixture.GaussianMixtureParameters.model_construct(k=k, **shared)

    def candidates(self, counts: range, progress: Progress) -> list[Candidate]:
        from service.core.choosing.sweep import sweep_centers
        from service.core.gaussian.expectation import place
        from service.core.gaussian.mixture import fit_mixture
        from service.core.spatial.duplicates import distinct_rows

        x, parameters, span = self.inputs.x, self.parameters, self.span
        starts = sweep_centers(
            span.rows if span else x,
            counts,
            parameters.effort,
            seed=parameters.seed,
            search=parameters.effort == "thorough",
        )
        points, advance = len(distinct_rows(x)[0]), tally(progress, sum(map(len, starts)))

        def climb(centers: Floats) -> Candidate:
            mixture = fit_mixture(
                x,
                k := len(centers),
                parameters.covariance_type or "full",
                effort="balanced" if parameters.effort == "thorough" else "fast",
                centers=span.lift(centers) if span else centers,
                seed=parameters.seed,
            )
            labels = _compact(place(x, mixture.subspace.columns, mixture.density).labels, k)
            judged = mixture_criteria(mixture, self.inputs)
            degenerate = bool(mixture.degenerate.any()) or len(mixture.degenerate) < k
            advance(k)
            cost = -judged["log_likelihood"]
            return Candidate(k, cost, labels, mixture, judged["bic"], degenerate, k == points)

        return [climb(centers) for centers in starts]

    def finish(self, candidate: Candidate, progress: Progress) -> tuple[Candidate, Fit]:
        fit = gaussian_mixture.fit(
            self.inputs, self.request(self.parameters, candidate.k), progress
        )
        own = fit.members
        cost, degenerate = -own["log_likelihood"], own["degenerate"]
        if degenerate or len(own["weights"]) < candidate.k or _is_worse(cost, candidate):
            return candidate, mixture_fit(candidate.model, self.inputs)
        return replace(
            candidate, cost=cost, labels=own["labels"], bic=own["bic"], degenerate=False
        ), fit


class MedoidSweep:
    """Every k is searched for in one matrix of distances."""

    def __init__(
        self,
        inputs: Inputs,
        parameters: "ChooseKParameters",
        measure: "Measure",
        progress: Progress,
    ) -> None:
        from service.core.medoids.kmedoids import MedoidSearch

        self._inputs, self._effort, self._measure = inputs, parameters.effort, measure
        self._space, self._rows = measure.space(inputs.x), parameters.matrix_rows or len(inputs.x)
        self._search = MedoidSearch(self._space, self._rows, parameters.seed, progress)

    def candidates(self, counts: range, progress: Progress) -> list[Candidate]:
        found: list[Candidate] = []
        effort = "balanced" if self._effort == "thorough" else "fast"
        for k in counts:
            start, cost = (found[-1].model, found[-1].cost) if found else (None, 0.0)
            medoids = self._search.solve(k, effort, start=start, start_cost=cost)
            if len(medoids.rows) < k and found:
                break
            labels = _compact(medoids.nearest.labels, k)
            found.append(Candidate(len(medoids.rows), medoids.cost, labels, medoids.rows))
            progress(len(found) / len(counts))
        return found

    def finish(self, candidate: Candidate, progress: Progress) -> tuple[Candidate, Fit]:
        start, cost = candidate.model, candidate.cost
        medoids = self._search.solve(candidate.k, self._effort, progress, start, cost)
        fit = medoid_fit(self._inputs, self._measure, self._space, medoids, self._rows)
        return replace(candidate, cost=medoids.cost, labels=medoids.nearest.labels), fit
