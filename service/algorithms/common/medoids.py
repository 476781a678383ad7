"""What the routes that fit k-medoids share: the sample's size, the estimate and the model."""

import math
from typing import TYPE_CHECKING, Any

from service.algorithms.common.metrics import (
    MetricParameters,
    measure_state,
    pair_seconds,
    row_bytes,
    space_bytes,
    stored_measure,
)
from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape
from service.contract.base import Notice
from service.core.arrays import Floats, Ints
from service.core.medoids import budgets
from service.tables.features.preparation import Features

if TYPE_CHECKING:
    from service.core.distance.measure import Measure
    from service.core.distance.space import Space
    from service.core.medoids.kmedoids import Medoids

_WHOLE_MATRIX_ROWS = 32_768
_SAMPLE_ROWS = 16_384
_CELL_BYTES = 4


def matrix_rows_for(shape: Shape, k: int) -> int:
    """How many rows the search should hold a matrix of: all, if that is affordable."""
    fitting = math.isqrt(shape.memory_limit // _CELL_BYTES)
    if shape.rows <= min(_WHOLE_MATRIX_ROWS, fitting * 3 // 4):
        return shape.rows
    return min(shape.rows, max(min(_SAMPLE_ROWS, fitting // 2), 2 * k))


def search_estimate(
    shape: Shape, parameters: MetricParameters, k: int, sample_size: int, effort: str
) -> Estimate:
    """What one search takes, with its matrix."""
    walks, cells = budgets.BUDGETS[effort].walks, sample_size**2
    passes, extra = {"fast": 3, "balanced": 12, "thorough": 250}[effort], 0
    if k <= budgets.SCREENED_MEDOIDS:
        # Screening is done on copies: two shortlists a walk, and shared_fraction's distinct rows.
        extra = walks * 2 * sample_size * min(sample_size, budgets.shortlist_size(k))
        extra += cells if parameters.metric == "shared_fraction" else 0
    extra += min(3 * cells, (2**24 if effort == "thorough" else 2**20) + cells // 8)  # relaxation
    seconds = cells * (pair_seconds(shape, parameters) / 2 + passes * 1e-9)
    if sampled := sample_size < shape.rows:
        all_at_once = 3 * budgets.CANDIDATES_PER_CLUSTER * k * shape.rows
        extra = max(extra, min(max(cells, budgets.LEAST_REFINED_CELLS), all_at_once))
        seconds += shape.rows * (20 * k + 500) * 3 * pair_seconds(shape, parameters)
    return Estimate(
        memory_bytes=_CELL_BYTES * (cells + extra)
        + space_bytes(shape, parameters)
        + sampled * 2 * sample_size * row_bytes(shape)
        + (64 if sampled else 60 + 40 * walks) * shape.rows
        + k * (2 * row_bytes(shape) + 24 * shape.width),
        seconds=seconds + (1 if effort == "thorough" else 0.01),
        alternative="give a smaller sample_size, or use kmeans",
    )


def _central_rows(inputs: Inputs, rows: Ints) -> dict[str, Floats]:
    """The members `medoids` and, where rows are points, `centers`."""
    if inputs.features.preparation.encoding in ("numeric", "bits"):
        return {"medoids": rows, "centers": inputs.x[rows]}
    return {"medoids": rows}


def medoid_fit(
    inputs: Inputs, measure: "Measure", space: "Space", found: "Medoids", sample_size: int
) -> Fit:
    """A search's outcome as a fit, which can predict unless the distances were given."""
    members: dict[str, Any] = _central_rows(inputs, found.rows) | {
        "labels": found.nearest.labels,
        "distances": found.nearest.distances,
        "cost": found.cost,
        "sample_size": sample_size,
    }
    warnings = []
    if sample_size < space.size:
        message = (
            f"The medoids were searched for in a sample of {sample_size:,} of the {space.size:,} "
            "rows, then refined on all. Every row is labelled and counted in cost. A larger "
            "sample_size may lower the cost, and needs 4 × sample_size² bytes."
        )
        warnings.append(Notice(code="sampled", message=message))
    if measure.metric == "given":
        return Fit(members, warnings=warnings)
    state = measure_state(measure) | {"medoid_rows": space.rows[found.rows]}
    return Fit(members, MEDOIDS, state, warnings)


def _nearest_medoid(state: State, features: Features) -> dict[str, Floats]:
    from service.core.distance.nearest import nearest_rows

    # Negative numbers keep new rows from being taken for the medoids themselves.
    space = stored_measure(state).space(features.x, first_row=-len(features.x))
    nearest = nearest_rows(space._replace(rows=state["medoid_rows"]), space)
    return {"labels": nearest.labels, "distances": nearest.distances}


MEDOIDS = ModelKind("medoids", _nearest_medoid)
"""A row belongs to the nearest medoid under the fitted metric."""
