"""`threshold`: clusters defined by one distance."""

import math
from typing import Literal

from pydantic import Field

from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    metric_encoding,
    pair_seconds,
    space_bytes,
    space_of,
)
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.core.distance.space import BOXED_COLUMNS
from service.core.progress import Progress


class ThresholdParameters(MetricParameters):
    """Group the rows that lie within a distance of one another."""

    max_distance: float = Field(ge=0)
    """Rows this far apart, or nearer, are neighbours. It is in the scaled space."""
    method: Literal["connected", "butina"] = "connected"
    """`connected` joins neighbours, and their neighbours, without end. `butina` keeps every row
    within `max_distance` of its cluster's centre."""


def check(shape: Shape, parameters: ThresholdParameters) -> ThresholdParameters:
    check_metric(shape, parameters)
    return parameters


def estimate(shape: Shape, parameters: ThresholdParameters) -> Estimate:
    partners = shape.rows / 2
    copies, per_row = (3, 80) if parameters.method == "butina" else (2, 48)
    is_boxed = shape.encoding == "numeric" and shape.width <= BOXED_COLUMNS
    if parameters.method == "connected" and is_boxed:
        partners = min(partners, math.ldexp(30, shape.width))  # The index spares the rest.
        copies = 3 if shape.width <= 4 else 4
    return Estimate(
        memory_bytes=space_bytes(shape, parameters, copies) + per_row * shape.rows,
        seconds=shape.rows * (partners * pair_seconds(shape, parameters) + 2e-7),
    )


def fit(inputs: Inputs, parameters: ThresholdParameters, progress: Progress) -> Fit:
    space, reach = space_of(inputs, parameters), parameters.max_distance
    if parameters.method == "connected":
        from service.core.threshold.connected import connected

        return Fit({"labels": connected(space, reach, progress)})

    from service.core.threshold.butina import butina

    found = butina(space, reach, progress)
    return Fit({"labels": found.labels, "medoids": found.centers, "distances": found.distances})


SPEC = Spec(
    name="threshold",
    summary="Group rows that lie within a given distance",
    description=(
        "`connected` puts two rows in one cluster whenever they are at most `max_distance` apart, "
        "so clusters can chain. `butina` takes the row with most neighbours as a centre, removes "
        "it with its free neighbours, and repeats; the centres are returned as `medoids`.\n\n"
        "Choose it when you know what counts as near but not how many clusters there are: for "
        "near-duplicates, places, or chemical fingerprints."
    ),
    parameters=ThresholdParameters,
    examples={
        "connected": {"data": [[0.0], [1.0], [2.0], [7.0], [7.5], [20.0]], "max_distance": 1.0},
        "fingerprints": {
            "records": [
                {"name": "a", "fingerprint": "11110000"},
                {"name": "b", "fingerprint": "11100000"},
                {"name": "c", "fingerprint": "00001111"},
                {"name": "d", "fingerprint": "00011111"},
            ],
            "max_distance": 0.3,
            "method": "butina",
            "metric": "tanimoto",
        },
    },
    trials=(
        Trial({"max_distance": 0.5}, rows=1100, width=2),
        Trial(
            {"max_distance": 0.3, "method": "butina", "metric": "tanimoto"}, width=128, cells="bits"
        ),
        Trial({"max_distance": 0.1, "metric": "cosine"}, rows=300, width=128),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    encoding=metric_encoding,
)
