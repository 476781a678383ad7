"""`kmeans` with `criterion: determinant`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from service.algorithms.common.metrics import measure_state, stored_measure
from service.algorithms.common.starts import given_start
from service.algorithms.kind import CENTERS, ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape
from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.core.kmeans import budgets
from service.core.progress import Progress
from service.tables.features.preparation import Features

if TYPE_CHECKING:
    from service.algorithms.specs.kmeans import KMeansParameters


def check(parameters: "KMeansParameters") -> None:
    """Refuse what has no meaning under this criterion."""
    for name in ("metric", "init", "weight_column", "history"):
        if getattr(parameters, name) != type(parameters).model_fields[name].default:
            raise ProblemError(
                "invalid_request",
                f"The determinant criterion does not take {name}. Leave it out, or set criterion "
                'to "sse".',
            )


def estimate(shape: Shape, k: int, effort: budgets.Effort) -> Estimate:
    n, d = shape.rows, shape.width
    sampled = min(n, budgets.determinant_sample_size(d, k))
    memory = budgets.memory_bytes(n, d, 8, k, effort) + 8 * (n + 8 * sampled) * (d + 2) + 200 * d**2
    seconds = 3 * budgets.seconds(n, d, k, effort) + 2e-9 * (n + 10 * sampled) * d * (d + k)
    return Estimate(memory, seconds, 'set criterion to "sse", or use fewer columns')


def fit(inputs: Inputs, parameters: "KMeansParameters", progress: Progress) -> Fit:
    from service.core.covariance.rank import whiten
    from service.core.kmeans.determinant import least_determinant

    start = given_start(inputs, parameters)
    found = least_determinant(
        inputs.x,
        len(start.centers) if start else parameters.k or 0,
        parameters.effort or "balanced",
        start.centers if start else None,
        parameters.max_iter or budgets.MAX_ITER,
        parameters.tol or 0.0,
        parameters.seed,
        progress,
    )
    within = whiten(found.groups.scatters[0])
    members: dict[str, Any] = {
        "labels": found.partition.labels,
        "centers": found.groups.means,
        "distances": np.sqrt(found.partition.squared_distances),
        "cost": None if within.singular else within.log_determinant(),
        "iterations": found.rounds,
        "converged": found.converged,
    }
    if start and start.names:
        members["cluster_names"] = [start.names[origin] for origin in found.origins]
    return Fit(
        members,
        kind=WHITENED_CENTERS,
        state={"centers": found.partition.centers, **measure_state(found.measure)},
        warnings=[_singular(within.rank, inputs.x.shape[1])] if within.singular else [],
        keep_order=parameters.initial_centers is not None,
        centers_are_means=True,
        distances_describe=False,
    )


def _singular(rank: int, width: int) -> Notice:
    message = (
        f"The scatter within clusters has rank {rank:,} of {width:,}, so its determinant is zero "
        "and cost is null. A feature follows from the others, or is constant inside each cluster, "
        "as a yes/no column can be. Leave such columns out."
    )
    return Notice(code="singular_scatter", message=message)


def _nearest_whitened(state: State, features: Features) -> dict[str, Floats]:
    rows = stored_measure(state).space(features.x).rows
    return CENTERS.predict(state, replace(features, x=rows))


WHITENED_CENTERS = ModelKind("whitened_centers", _nearest_whitened)
"""A row belongs to the nearest of `state["centers"]` under the stored Mahalanobis metric."""
