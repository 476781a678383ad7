"""What the routes that fit normals share: their members, their warnings and how they predict.

Likelihoods and densities are those of the data in the upload's own units, so fits under different
`scale` settings can be compared.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs
from service.contract.base import Notice
from service.core.arrays import Floats, Ints
from service.core.gaussian.covariances import (
    variances_of,
)
from service.tables.features.preparation import Features, Preparation
from service.tables.messages import quoted

if TYPE_CHECKING:
    from service.core.gaussian.components import Density
    from service.core.gaussian.expectation import Placement
    from service.core.gaussian.mixture import Mixture

_LARGEST_DEVIATION = 1e154
_FETCHED_BYTES = 12  # for each value of a matrix that is written out, and then turned into text


def density_state(density: "Density", columns: Ints, log_stretch: float = 0.0) -> dict[str, Floats]:
    """The state from which `place_rows` works. Densities are divided by the stretch."""
    return density._replace(offsets=density.offsets - log_stretch)._asdict() | {"columns": columns}


def place_rows(state: State, features: Features) -> "Placement":
    """Place prepared rows under a stored mixture."""
    from service.core.gaussian.components import Density
    from service.core.gaussian.expectation import place

    stored, columns = Density(*(state[name] for name in Density._fields)), state["columns"]
    return place(features.x, columns, stored.repadded(len(columns)))


MIXTURE = ModelKind(
    "mixture", lambda state, features: place_rows(state, features)._asdict(), gives_memberships=True
)
"""A row belongs to the component under which it is likeliest, weights included."""


def criteria(log_likelihood: float, free_parameters: int, rows: int) -> dict[str, Any]:
    """The members that say how well a model fits."""
    return {
        "log_likelihood": log_likelihood,
        "free_parameters": free_parameters,
        "bic": free_parameters * math.log(rows) - 2 * log_likelihood,
        "aic": 2 * free_parameters - 2 * log_likelihood,
    }


def mixture_criteria(mixture: "Mixture", inputs: Inputs) -> dict[str, Any]:
    """The `criteria` of a mixture that was fitted to `inputs.x`."""
    rows = len(inputs.x)
    log_stretch = mixture.subspace.log_stretch(inputs.features.preparation.scale)
    return criteria(mixture.log_likelihood - rows * log_stretch, mixture.free_parameters, rows)


def writable_covariances(
    covariances: Floats, preparation: Preparation
) -> tuple[Floats | None, list[Notice]]:
    """The covariances; or none, and why, if they cannot be given in the upload's units."""
    deviations = np.sqrt(np.maximum(variances_of(covariances).max(axis=0), 0.0))
    too_large = deviations > _LARGEST_DEVIATION / np.maximum(preparation.scale, 1.0)
    if not too_large.any():
        return covariances, []
    column = quoted(preparation.features[too_large.argmax()])
    message = (
        f"Covariances are left out: the variance of column {column} is too large for a "
        "floating-point number. Divide that column by a power of ten."
    )
    return None, [Notice(code="covariance_too_large", message=message)]


def rank_notices(rank: int, width: int) -> list[Notice]:
    """The warning for data that spans fewer dimensions than it has features."""
    if rank == width:
        return []
    message = (
        f"The covariance is singular, with rank {rank:,} of {width:,}: some features are constant "
        "or follow from the others, or the rows are too few. Densities are taken on the subspace "
        "that the rows span. The diagnose route names the columns that can be left out."
    )
    return [Notice(code="singular_covariance", message=message)]


def mixture_fit(mixture: "Mixture", inputs: Inputs) -> Fit:
    """Place the rows under a mixture that was fitted to them, and say all that it found."""
    preparation, columns = inputs.features.preparation, mixture.subspace.columns
    log_stretch = mixture.subspace.log_stretch(preparation.scale)
    state = density_state(mixture.density, columns, log_stretch)
    placement = place_rows(state, inputs.features)
    members = {
        **placement._asdict(),
        **mixture_criteria(mixture, inputs),
        "centers": mixture.components.means,
        "weights": mixture.components.weights,
        "rank": len(columns),
        "degenerate": bool(mixture.degenerate.any()),
        "iterations": mixture.iterations,
        "converged": mixture.converged,
    }
    if len(trace := mixture.history_log_likelihood):
        members["history_centers"] = mixture.history_means
        members["history_log_likelihood"] = trace - len(inputs.x) * log_stretch
    covariances, warnings = writable_covariances(mixture.components.covariances, preparation)
    if covariances is not None:
        members["covariances"] = covariances
    warnings += rank_notices(len(columns), inputs.x.shape[1])
    warnings += _component_notices(mixture, placement.labels)
    return Fit(members, MIXTURE, state, warnings, distances_describe=False)


def with_fetching(estimate: Estimate, k: int, width: int) -> Estimate:
    """Count the fetching of k covariance matrices, however small they are while stored."""
    if (fetching := _FETCHED_BYTES * k * width * width) <= estimate.memory_bytes:
        return estimate
    alternative = "use fewer columns, or kmeans or soft-kmeans, which return no covariance matrices"
    return replace(estimate, memory_bytes=fetching, alternative=alternative)


def _component_notices(mixture: "Mixture", labels: Ints) -> list[Notice]:
    k, notices = len(mixture.degenerate), []
    if degenerate := int(mixture.degenerate.sum()):
        message = (
            f"{degenerate:,} of the {k:,} components are singular or hold too few rows to be "
            "relied on. The likelihood, BIC and AIC may then overstate the fit. Try a smaller k, "
            "a simpler covariance_type, or fewer discrete columns."
        )
        notices.append(Notice(code="degenerate_components", message=message))
    if empty := k - np.count_nonzero(np.bincount(labels)):
        message = (
            f"{empty:,} of the {k:,} components are the likeliest for no row, so their size is 0. "
            "They only shape the density of other clusters. Try a smaller k."
        )
        notices.append(Notice(code="empty_components", message=message))
    if mixture.moved_start:
        message = (
            "Some starting centres were the nearest to no row: identical means are a saddle point "
            "of the likelihood, and distant ones die out. Each was moved onto half of a cluster."
        )
        notices.append(Notice(code="saddle_point", message=message))
    return notices
