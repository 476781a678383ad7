"""`kmedoids`: clusters whose centres are rows."""

from typing import Literal

from pydantic import Field

from service.algorithms.common.medoids import MEDOIDS, matrix_rows_for, medoid_fit, search_estimate
from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    measure_of,
    metric_encoding,
)
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.problem import ProblemError
from service.core.progress import Progress, stage


class KMedoidsParameters(MetricParameters):
    """Choose k rows such that every row is near one of them."""

    k: int = Field(ge=1)
    """The number of clusters."""
    effort: Literal["balanced", "fast", "thorough"] = "balanced"
    """How hard to search. `fast` stops at the first medoids that no single swap improves."""
    sample_size: int | None = Field(None, ge=1)
    """How many rows the search holds a distance matrix of. By default all, up to 32,768 rows or
    what memory allows; beyond that, a sample of 16,384 or what memory allows."""


def check(shape: Shape, parameters: KMedoidsParameters) -> KMedoidsParameters:
    check_metric(shape, parameters)
    size = min(shape.rows, parameters.sample_size or matrix_rows_for(shape, parameters.k))
    if size < parameters.k <= shape.rows:
        raise ProblemError(
            "sample_too_small",
            f"sample_size is {size:,}, too few rows for {parameters.k:,} medoids. "
            "Make it several times k, or leave it out.",
        )
    return parameters.model_copy(update={"sample_size": size})


def estimate(shape: Shape, parameters: KMedoidsParameters) -> Estimate:
    assert parameters.sample_size is not None
    return search_estimate(
        shape, parameters, parameters.k, parameters.sample_size, parameters.effort
    )


def fit(inputs: Inputs, parameters: KMedoidsParameters, progress: Progress) -> Fit:
    from service.core.medoids.kmedoids import MedoidSearch

    assert parameters.sample_size is not None
    measure = measure_of(inputs, parameters)
    space = measure.space(inputs.x)
    search = MedoidSearch(space, parameters.sample_size, parameters.seed, stage(progress, 0, 0.3))
    found = search.solve(parameters.k, parameters.effort, stage(progress, 0.3, 1))
    return medoid_fit(inputs, measure, space, found, parameters.sample_size)


SPEC = Spec(
    name="kmedoids",
    summary="Cluster around k of the rows themselves, under any distance",
    description=(
        "Chooses k rows, the medoids, so that the sum of distances from every row to its nearest "
        "medoid is least.\n\n"
        "Choose it over k-means for data that cannot be averaged (categories, fingerprints, a "
        "distance matrix), when each cluster needs a real example, or when outliers would drag "
        "means away."
    ),
    parameters=KMedoidsParameters,
    examples={
        "numbers": {
            "data": [[1.0, 1.0], [1.5, 2.0], [2.0, 1.0], [8.0, 8.0], [9.0, 8.5], [9.0, 11.0]],
            "k": 2,
            "metric": "manhattan",
        },
        "mixed_columns": {
            "records": [
                {"age": 23, "plan": "free"},
                {"age": 27, "plan": "free"},
                {"age": None, "plan": "team"},
                {"age": 52, "plan": "team"},
                {"age": 58, "plan": "team"},
            ],
            "k": 2,
            "metric": "gower",
        },
    },
    trials=(
        Trial({"k": 3}),
        Trial({"k": 12}),
        Trial({"k": 3, "metric": "mahalanobis", "sample_size": 50}),
        Trial({"k": 3, "metric": "cosine"}, rows=300, width=128),
        Trial({"k": 3, "metric": "shared_fraction"}, width=70, cells="bits"),
        Trial({"k": 3, "metric": "gower"}),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    encoding=metric_encoding,
    kinds=(MEDOIDS,),
    has_centers=True,
)
