"""`gaussian-mixture`: a weighted sum of normals, by maximum likelihood."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from service.algorithms.common.normals import (
    MIXTURE,
    mixture_fit,
    with_fetching,
)
from service.algorithms.common.starts import StartParameters, check_start, expected_k, given_start
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Many, Notice
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.core.gaussian.costs import mixture_bytes, step_seconds
from service.core.gaussian.covariances import CovarianceType, is_diagonal
from service.core.kmeans.budgets import Effort
from service.core.progress import Progress, stage

_WEIGHT_SUM_SLACK = 0.011  # lets thirds be written as 0.33
_ASYMMETRY = 1e-6
_USUAL_STEPS = 40


class GaussianMixtureParameters(StartParameters):
    """Fit a mixture of k normal distributions."""

    covariance_type: CovarianceType = "full"
    """Any covariance for each component (`full`), one for all (`tied`), independent columns
    (`diagonal`), or one variance for each component (`spherical`)."""
    known_weights: Many[float] | None = Field(None, min_length=1)
    """Hold the components' weights at these, which add up to 1. The clusters keep this order."""
    known_covariances: Many[Many[Many[float]]] | None = Field(None, min_length=1)
    """Hold the covariances at these k×d×d matrices, in the upload's units, whatever
    `covariance_type` says. The clusters keep this order."""
    optimizer: Literal["em", "gradient"] = "em"
    """Climb the likelihood by expectation-maximisation, or along its gradient with L-BFGS."""
    effort: Effort | None = None
    """`balanced`, the default, and `thorough` try further starts and split-and-merge moves. `fast`
    climbs from one start. `plain`, the default when a start is given, does so by textbook steps."""
    max_iter: int = Field(1000, ge=1, le=10**6)
    """The most steps of one climb."""
    tol: float | None = Field(None, ge=0)
    """Stop once a step gains less log-likelihood than this, per row. By default from 1e-9 for
    small data to 2e-4 for large; looser beyond 16 columns, and once a climb has taken 30 steps."""
    history: bool = False
    """Return the means and the log-likelihood after each step."""


def check(shape: Shape, parameters: GaussianMixtureParameters) -> GaussianMixtureParameters:
    known = parameters.known_weights or parameters.known_covariances
    if known and parameters.k is None and parameters.initial_centers is None:
        parameters = parameters.model_copy(update={"k": len(known)})
    parameters = check_start(shape, parameters)
    for field in ("known_weights", "known_covariances"):
        if (values := getattr(parameters, field)) and len(values) != parameters.k:
            raise _invalid(f"{field} has {len(values):,} entries, but k is {parameters.k:,}.")
    weights = parameters.known_weights
    if weights and (min(weights) <= 0 or abs(sum(weights) - 1) > _WEIGHT_SUM_SLACK):
        raise _invalid("known_weights must all be above 0 and add up to 1.")
    for index, matrix in enumerate(parameters.known_covariances or ()):
        _check_covariance(f"known_covariances[{index}]", matrix, shape.width)
    effort = parameters.effort or ("plain" if parameters.has_start else "balanced")
    return parameters.model_copy(update={"effort": effort})


def _check_covariance(place: str, rows: list[list[float]], width: int) -> None:
    from service.core.covariance.rank import RANK_TOLERANCE, correlations, eigenvalues_exceed

    if len(rows) != width or any(len(row) != width for row in rows):
        raise _invalid(f"{place} must be {width:,}×{width:,}: a row and a column for each feature.")
    with np.errstate(over="ignore", invalid="ignore"):
        correlation = correlations(np.array(rows))[2]
        if not np.abs(correlation - correlation.T).max() <= _ASYMMETRY:
            raise _invalid(f"{place} must be symmetric.")
    if not eigenvalues_exceed(correlation, RANK_TOLERANCE):
        raise _invalid(f"{place} must be positive definite: it has a direction with no variance.")


def _invalid(detail: str) -> ProblemError:
    return ProblemError("invalid_known_parameters", detail)


def estimate(shape: Shape, parameters: GaussianMixtureParameters) -> Estimate:
    k = expected_k(shape, parameters)
    kind = "full" if parameters.known_covariances else parameters.covariance_type
    memory = mixture_bytes(shape.rows, shape.width, k, kind)
    if parameters.optimizer == "gradient":
        memory += (
            450 * k * (2 * shape.width if is_diagonal(kind) else min(shape.width, shape.rows) ** 2)
        )
    if parameters.history:
        memory += 32 * parameters.max_iter * k * shape.width
    step = step_seconds(shape.rows, shape.width, k, kind)
    steps = parameters.max_iter if parameters.tol == 0 else min(parameters.max_iter, _USUAL_STEPS)
    searching = 0.3 + 200 * step if parameters.effort == "thorough" else 0.01
    simpler = "" if is_diagonal(kind) else 'covariance_type "diagonal", '
    alternative = f"use {simpler}a smaller k, fewer columns, or kmeans"
    fitting = Estimate(memory, searching + steps * step, alternative)
    return with_fetching(fitting, k, shape.width)


def fit(inputs: Inputs, parameters: GaussianMixtureParameters, progress: Progress) -> Fit:
    from service.core.gaussian.mixture import fit_mixture

    start, known_weights = given_start(inputs, parameters), parameters.known_weights
    names, effort = start and start.names, parameters.effort or "balanced"
    mixture = fit_mixture(
        inputs.x,
        len(start.centers) if start else parameters.k or 0,
        parameters.covariance_type,
        # A search would move the components away from the rows that named them.
        effort="fast" if names and effort != "plain" else effort,
        gradient=parameters.optimizer == "gradient",
        centers=start.centers if start else None,
        known_weights=np.array(known_weights) / sum(known_weights) if known_weights else None,
        known_covariances=_scaled_covariances(inputs, parameters),
        max_iter=parameters.max_iter,
        tol=parameters.tol,
        history=parameters.history,
        seed=parameters.seed,
        progress=stage(progress, 0, 0.95),
    )
    found = mixture_fit(mixture, inputs)
    if not mixture.converged and parameters.tol != 0:
        message = f"The likelihood was still rising after {mixture.iterations:,} steps. "
        found.warnings.append(Notice(code="not_converged", message=message + "Raise max_iter."))
    if names:
        found.members["cluster_names"] = [names[origin] for origin in mixture.origins]
    return replace(
        found,
        keep_order=bool(
            parameters.initial_centers or known_weights or parameters.known_covariances
        ),
    )


def _scaled_covariances(inputs: Inputs, parameters: GaussianMixtureParameters) -> Floats | None:
    if parameters.known_covariances is None:
        return None
    scale = inputs.features.preparation.scale
    with np.errstate(over="ignore"):
        scaled: Floats = np.array(parameters.known_covariances) / scale / scale[:, None]
    variances = scaled.diagonal(axis1=1, axis2=2)
    if not 1e-290 < variances.min() <= variances.max() < 1e290:
        raise _invalid("known_covariances are too far from the data's scale for floating point.")
    return np.asarray((scaled + scaled.mT) / 2, order="C")


_ROWS = [
    *([1.0, 2.0], [1.4, 1.7], [0.8, 2.4], [1.3, 2.3], [0.9, 1.6], [1.1, 2.1]),
    *([8.0, 8.5], [9.1, 9.4], [7.2, 8.1], [8.6, 8.4], [7.9, 9.2]),
]

SPEC = Spec(
    name="gaussian-mixture",
    summary="Fit a mixture of normal distributions",
    description=(
        "Models the rows as drawn from k normals, by maximum likelihood. Choose it over k-means "
        "when clusters overlap or differ in size, spread or shape. It returns each row's "
        "memberships and log-density, and BIC and AIC for comparing models. Likelihoods are in "
        "the upload's units, whatever the scaling."
    ),
    parameters=GaussianMixtureParameters,
    examples={
        "two_components": {"data": _ROWS, "k": 2},
        "means_only": {
            "data": _ROWS,
            "known_weights": [0.5, 0.5],
            "known_covariances": [[[0.1, 0.0], [0.0, 0.1]], [[0.5, 0.2], [0.2, 0.5]]],
            "optimizer": "gradient",
        },
    },
    trials=(
        Trial({"k": 3}),
        Trial({"k": 3, "covariance_type": "diagonal", "optimizer": "gradient"}),
        Trial({"k": 3, "covariance_type": "tied", "effort": "plain", "history": True}),
        Trial({"initial_label_column": "x5", "covariance_type": "spherical"}, cells="labelled"),
        Trial({"k": 3}, width=1),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    kinds=(MIXTURE,),
    has_centers=True,
)
