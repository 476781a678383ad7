"""`kmeans`: the centres with the least sum of squared distances."""

from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
from pydantic import Field, field_validator

from service.algorithms.common.starts import StartParameters, check_start, expected_k, given_start
from service.algorithms.kind import CENTERS, ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.algorithms.specs import kmeans_determinant as determinant
from service.contract.base import Notice
from service.contract.parameters import Metric
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.core.errors import UnusableDataError
from service.core.kmeans.budgets import BUDGETS, MAX_ITER, Effort, memory_bytes, seconds
from service.core.progress import Progress
from service.tables.features.preparation import Features

_MOST_HISTORY_VALUES = 2**24


class KMeansParameters(StartParameters):
    """Find the `k` centres with the least sum of squared distances from each row to its nearest."""

    effort: Effort | None = None
    """How hard to search. `balanced`, the default, usually finds the optimum of small data. `fast`
    suits codebooks and embeddings. `thorough` searches many times longer. `plain` is the textbook
    loop from one start, and the default when you give that start."""
    metric: Literal["euclidean", "cosine"] = "euclidean"
    """`cosine` clusters the rows' directions: rows and centres are scaled to length one."""
    init: Literal["kmeans++", "random"] = "kmeans++"
    """How the starting centres are drawn from the rows."""
    criterion: Literal["sse", "determinant"] = "sse"
    """`determinant` minimises the determinant of the scatter within clusters, whose logarithm is
    then the `cost`. It finds parallel, elongated clusters, whatever the columns' units."""
    weight_column: str | None = None
    """How many rows each row counts for. A row of weight zero is labelled but moves no centre."""
    max_iter: int | None = Field(None, ge=1, le=1_000_000)
    """The most Lloyd steps over all rows. The default follows `effort`: 300 for `plain`."""
    tol: float | None = Field(None, ge=0)
    """Stop once moving the centres to their means would save at most this share of the cost. The
    default follows `effort`: 0 for `plain`."""
    history: bool = False
    """Return the centres and the cost after each Lloyd step. Most telling with `plain`."""

    @field_validator("metric", mode="before")
    @classmethod
    def _needs_means(cls, metric: Any) -> Any:
        if metric in get_args(Metric) and metric not in ("euclidean", "cosine"):
            raise ValueError(
                f"k-means averages rows, which suits only euclidean and cosine. For {metric}, use "
                "kmedoids, or agglomerative with average linkage"
            )
        return metric


def check(shape: Shape, parameters: KMeansParameters) -> KMeansParameters:
    parameters = check_start(shape, parameters)
    if parameters.criterion == "determinant":
        determinant.check(parameters)
    if parameters.weight_column is not None:
        _check_weight_column(shape, parameters.weight_column)
    effort = parameters.effort or ("plain" if parameters.has_start else "balanced")
    budget = BUDGETS.get(effort)
    max_iter = parameters.max_iter or (budget.final_steps if budget else MAX_ITER)
    tol = parameters.tol if parameters.tol is not None else budget.tol if budget else 0.0
    per_step = expected_k(shape, parameters) * shape.width
    if parameters.history and per_step * max_iter > _MOST_HISTORY_VALUES:
        raise ProblemError(
            "history_too_large",
            f"history would hold {per_step:,} values for each of up to {max_iter:,} steps. "
            f"Give a max_iter of at most {_MOST_HISTORY_VALUES // per_step:,}, or no history.",
        )
    return parameters.model_copy(update={"effort": effort, "max_iter": max_iter, "tol": tol})


def _check_weight_column(shape: Shape, name: str) -> None:
    column = shape.column(name)
    if column.type not in ("number", "boolean"):
        fault = f"holds {column.type}"
    elif column.min is not None and column.min < 0:
        fault = f"goes down to {column.min:g}"
    elif column.max == 0:
        fault = "is zero throughout"
    else:
        return
    raise ProblemError(
        "invalid_weights",
        f"weight_column '{name}' {fault}. Weights are numbers of zero or more, not all zero.",
    )


def estimate(shape: Shape, parameters: KMeansParameters) -> Estimate:
    n, d, k = shape.rows, shape.width, expected_k(shape, parameters)
    effort = parameters.effort or "balanced"
    if parameters.criterion == "determinant":
        return determinant.estimate(shape, k, effort)
    memory = memory_bytes(n, d, shape.itemsize, k, effort)
    if parameters.metric == "cosine":
        memory += n * d * shape.itemsize
    if parameters.weight_column is not None:
        # The search copies the rows that have any weight.
        searched = BUDGETS[effort].searched_rows(n, k) if effort in BUDGETS else 0
        has_zeros = not shape.column(parameters.weight_column).min
        memory += 24 * n + has_zeros * searched * d * shape.itemsize
    if parameters.history:
        memory += 48 * k * d * (parameters.max_iter or MAX_ITER)
    return Estimate(memory, seconds(n, d, k, effort), "use a smaller k, or hierarchical-kmeans")


def fit(inputs: Inputs, parameters: KMeansParameters, progress: Progress) -> Fit:
    solve = determinant.fit if parameters.criterion == "determinant" else _least_squares
    found = solve(inputs, parameters, progress)
    if not found.members["converged"] and parameters.effort != "fast":
        found.warnings.append(_unfinished(found.members["iterations"]))
    return found


def _least_squares(inputs: Inputs, parameters: KMeansParameters, progress: Progress) -> Fit:
    from service.core.kmeans.fit import kmeans

    start, spherical = given_start(inputs, parameters), parameters.metric == "cosine"
    if start and spherical and not (has_direction := start.centers.any(axis=1)).all():
        raise ProblemError(
            "invalid_start",
            f"Starting centre {has_direction.argmin()} is all zeros, which has no direction under "
            "the cosine metric. Start it elsewhere, or use the euclidean metric.",
        )
    weights, unit = _weights(inputs, parameters.weight_column)
    found = kmeans(
        inputs.x,
        len(start.centers) if start else parameters.k or 0,
        effort=parameters.effort or "balanced",
        weights=weights,
        spherical=spherical,
        initial_centers=start.centers if start else None,
        init=parameters.init,
        max_iter=parameters.max_iter,
        tol=parameters.tol,
        history=parameters.history,
        seed=parameters.seed,
        progress=progress,
    )
    members: dict[str, Any] = {
        "labels": found.labels,
        "centers": found.centers,
        "distances": np.sqrt(found.squared_distances, out=found.squared_distances),
        "cost": found.cost * unit,
        "iterations": found.iterations,
        "converged": found.converged,
    }
    if parameters.history:
        members["history_centers"] = found.history_centers
        members["history_cost"] = found.history_cost * unit
    if start and start.names:
        members["cluster_names"] = [start.names[origin] for origin in found.origins]
    return Fit(
        members,
        kind=DIRECTIONS if spherical else CENTERS,
        state={"centers": found.centers},
        keep_order=parameters.initial_centers is not None,
        means=found.means if weights is None and not spherical else None,
        row_weights=weights,
    )


def _weights(inputs: Inputs, column: str | None) -> tuple[Floats | None, float]:
    """The weights in a unit that keeps their sums in range, and that unit, a power of two."""
    if column is None:
        return None, 1.0
    weights = inputs.numbers(column)
    if len(gaps := np.flatnonzero(~(weights >= 0))) or not weights.any():
        raise UnusableDataError(
            "invalid_weights",
            f"weight_column '{column}' needs a number of zero or more in every row that is "
            "clustered, and not zero in all of them.",
            gaps.tolist(),
        )
    unit = 2.0 ** (int(np.frexp(weights.max())[1]) - 1)
    return weights / unit, unit


def _unfinished(steps: int) -> Notice:
    message = f"The centres were still moving after {steps:,} steps. Raise max_iter to go on."
    return Notice(code="not_converged", message=message)


def _nearest_direction(state: State, features: Features) -> dict[str, Floats]:
    from service.core.directions import unit_rows

    return CENTERS.predict(state, replace(features, x=unit_rows(features.x)))


DIRECTIONS = ModelKind("directions", _nearest_direction)
"""A row, scaled to length one, belongs to the nearest of `state["centers"]`."""

_POINTS = [[1.0, 1.0], [1.5, 2.0], [1.0, 0.5], [8.0, 8.0], [9.0, 8.5], [8.5, 9.5]]

SPEC = Spec(
    name="kmeans",
    summary="Group rows around k centres",
    description=(
        "Minimises the sum of squared distances from each row to its nearest centre. The first "
        "choice for numeric data with compact groups, from a few rows to many millions. By default "
        "it searches well beyond one run of Lloyd's algorithm, and one column is solved exactly."
    ),
    parameters=KMeansParameters,
    examples={
        "two_groups": {"data": _POINTS, "k": 2},
        "from_given_centres": {
            "data": _POINTS,
            "initial_centers": [[1.0, 1.0], [1.5, 2.0]],
            "history": True,
        },
    },
    trials=(
        Trial({"k": 3}),
        Trial({"k": 260, "effort": "fast"}, rows=2000, width=48),
        Trial({"k": 8, "effort": "plain", "metric": "cosine"}, rows=2000, width=48),
        Trial({"k": 40}, rows=2000, width=48),
        Trial({"k": 5}, width=32),
        Trial({"k": 8}, rows=10_000, width=32, separation=0.3),
        Trial({"k": 3}, rows=10_000, width=1),
        Trial({"k": 3, "criterion": "determinant"}),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    ignores_units=lambda parameters: parameters.criterion == "determinant",
    kinds=(CENTERS, DIRECTIONS, determinant.WHITENED_CENTERS),
    has_centers=True,
)
