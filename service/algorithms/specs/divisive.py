"""`divisive`: start from one cluster and split."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from service.algorithms.common.center_trees import CENTER_TREE, tree_fit
from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    has_means,
    measure_of,
    measure_state,
    metric_encoding,
    pair_seconds,
    require_means,
    row_bytes,
    space_bytes,
    space_of,
)
from service.algorithms.common.row_trees import row_tree_fit
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial, no_centers
from service.contract.problem import ProblemError
from service.core.divisive import sizes
from service.core.progress import Progress


class DivisiveParameters(MetricParameters):
    """Split the rows from the top down."""

    method: Literal["bisecting", "diana"] | None = None
    """`bisecting` splits by 2-means, wherever the squared error falls most, until there are `k`
    clusters. `diana` splits off a splinter group from the widest cluster, down to single rows,
    under any metric. The default is `bisecting`, or `diana` where means do not exist."""
    k: int | None = Field(None, ge=1)
    """The number of clusters. `bisecting` needs it; `diana` cuts its tree there."""


def check(shape: Shape, parameters: DivisiveParameters) -> DivisiveParameters:
    check_metric(shape, parameters)
    method = parameters.method or ("bisecting" if has_means(shape, parameters) else "diana")
    if method == "bisecting":
        require_means(shape, parameters, "Bisecting", 'method "diana", or kmedoids')
        if parameters.k is None:
            raise ProblemError(
                "invalid_request",
                'Give k, the number of clusters, or set method to "diana" for a tree of all rows.',
            )
    elif parameters.match_job_id is not None:
        raise no_centers("diana gives none", 'set method to "bisecting"')
    return parameters.model_copy(update={"method": method})


def estimate(shape: Shape, parameters: DivisiveParameters) -> Estimate:
    n, d, k = shape.rows, shape.width, parameters.k or 1
    if parameters.method == "diana":
        return _diana_estimate(shape, parameters)
    memory = sizes.memory_bytes(n, d, 2, k)
    if parameters.metric == "mahalanobis":
        memory += space_bytes(shape, parameters, copies=0)
    return Estimate(memory, 2 * sizes.seconds(n, d, 2, k), "use a smaller k")


def _diana_estimate(shape: Shape, parameters: DivisiveParameters) -> Estimate:
    n, memory = shape.rows, space_bytes(shape, parameters, copies=2) + 300 * shape.rows
    if sizes.diana_keeps_matrix(n, row_bytes(shape) // 8, parameters.metric == "minkowski"):
        memory += 0 if shape.encoding == "distances" else 4 * n * n
    seconds = 3 * n * n * pair_seconds(shape, parameters) + 2e-5 * n
    return Estimate(memory, seconds, 'use method "bisecting", or fewer rows')


def fit(inputs: Inputs, parameters: DivisiveParameters, progress: Progress) -> Fit:
    return (_diana if parameters.method == "diana" else _bisect)(inputs, parameters, progress)


def _bisect(inputs: Inputs, parameters: DivisiveParameters, progress: Progress) -> Fit:
    from service.core.clusters import cluster_means
    from service.core.divisive.bisecting import bisect

    assert parameters.k is not None
    if parameters.metric != "mahalanobis":
        return tree_fit(bisect(inputs.x, parameters.k, parameters.seed, progress))
    measure = measure_of(inputs, parameters)
    tree = bisect(measure.space(inputs.x).rows, parameters.k, parameters.seed, progress)
    found = tree_fit(tree)
    centers = cluster_means(inputs.x, tree.labels, len(tree.centers))
    return replace(
        found,
        members=found.members | {"centers": centers},
        state=found.state | measure_state(measure),
    )


def _diana(inputs: Inputs, parameters: DivisiveParameters, progress: Progress) -> Fit:
    from service.core.divisive.diana import diana

    return row_tree_fit(diana(space_of(inputs, parameters), progress), parameters.k)


_POINTS = [[1.0, 1.1], [1.2, 0.9], [0.8, 1.0], [5.0, 5.2], [5.1, 4.8], [9.0, 1.0], [9.3, 1.2]]

SPEC = Spec(
    name="divisive",
    summary="Build a tree by splitting clusters",
    description=(
        "Starts from one cluster and splits. `bisecting` gives k nested clusters of large numeric "
        "data, quickly, and places new rows; its tree has those clusters as leaves. `diana` is "
        "Kaufman and Rousseeuw's splinter method: a tree of all rows under any metric, with its "
        "divisive coefficient. Choose it over `agglomerative` when the top few splits matter most."
    ),
    parameters=DivisiveParameters,
    examples={
        "three_nested_clusters": {"data": _POINTS, "k": 3},
        "splinter_tree": {"data": _POINTS, "method": "diana", "metric": "manhattan", "k": 3},
    },
    trials=(
        Trial({"k": 5}),
        Trial({"k": 3, "metric": "mahalanobis"}, rows=1200),
        Trial({"method": "diana", "k": 3}),
        Trial({"metric": "tanimoto"}, width=64, cells="bits"),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    encoding=metric_encoding,
    kinds=(CENTER_TREE,),
    has_centers=True,
)
