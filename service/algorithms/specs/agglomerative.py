"""`agglomerative`: merge the nearest clusters until one is left."""

from dataclasses import replace
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    has_means,
    metric_encoding,
    require_means,
    space_of,
)
from service.algorithms.common.row_trees import (
    centers_estimate,
    matrix_estimate,
    row_tree_fit,
    spanning_estimate,
)
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.core.progress import Progress

Linkage: TypeAlias = Literal[
    "ward", "single", "complete", "average", "centroid", "weighted", "median"
]

_ON_CENTERS = ("ward", "centroid", "median")


class AgglomerativeParameters(MetricParameters):
    """Parameters of agglomerative clustering."""

    linkage: Linkage | None = None
    """What makes two clusters near: the rise in squared error (`ward`), their closest rows
    (`single`), their farthest (`complete`), the mean over pairs (`average`) or the distance between
    their means (`centroid`). `weighted` and `median` are `average` and `centroid` with both parts
    of a merge counting alike. The default is `ward`, or `average` where means do not exist."""
    k: int | None = Field(None, ge=1)
    """Also cut the tree into this many clusters."""
    height: float | None = Field(None, ge=0)
    """Also cut the tree at this height: merges up to and including it are kept."""

    @model_validator(mode="after")
    def _check_cut(self) -> Self:
        if self.k is not None and self.height is not None:
            raise ValueError("give k or height, not both")
        return self


def check(shape: Shape, parameters: AgglomerativeParameters) -> AgglomerativeParameters:
    check_metric(shape, parameters)
    linkage = parameters.linkage or ("ward" if has_means(shape, parameters) else "average")
    if linkage in _ON_CENTERS:
        instead = "average, complete, single or weighted linkage, or kmedoids"
        require_means(shape, parameters, f"{linkage.capitalize()} linkage", instead)
    return parameters.model_copy(update={"linkage": linkage})


def estimate(shape: Shape, parameters: AgglomerativeParameters) -> Estimate:
    if parameters.linkage == "single":
        return spanning_estimate(shape, parameters)
    if parameters.linkage in _ON_CENTERS:
        return centers_estimate(shape, parameters)
    linear = "ward or single" if has_means(shape, parameters) else "single"
    alternative = f"use {linear} linkage, which keeps no matrix of distances, or fewer rows"
    return replace(matrix_estimate(shape, parameters), alternative=alternative)


def fit(inputs: Inputs, parameters: AgglomerativeParameters, progress: Progress) -> Fit:
    from service.core.trees.agglomerative import agglomerate

    assert parameters.linkage is not None
    dendrogram = agglomerate(space_of(inputs, parameters), parameters.linkage, progress)
    return row_tree_fit(dendrogram, parameters.k, parameters.height)


SPEC = Spec(
    name="agglomerative",
    summary="Build a dendrogram by merging the nearest clusters",
    description=(
        "Starts from one cluster per row and merges the nearest two until one is left. Returns "
        "SciPy's linkage matrix, the leaf order and the agglomerative coefficient, and labels "
        "when `k` or `height` is given; `cut` gives others later, without refitting.\n\n"
        "Choose it to see structure at every scale, or when k is not known. `ward`, `single`, "
        "`centroid` and `median` take linear memory, and millions of rows in few dimensions. "
        "`average`, `complete` and `weighted` keep 4n² bytes of distances."
    ),
    parameters=AgglomerativeParameters,
    examples={
        "Two groups by Ward's linkage": {
            "data": [[1.0, 1.1], [1.2, 0.9], [0.8, 1.0], [5.0, 5.2], [5.1, 4.8], [4.7, 5.0]],
            "k": 2,
        },
        "Average linkage of directions, cut by height": {
            "data": [[1.0, 0.1], [3.0, 0.2], [0.1, 2.0], [0.3, 5.0]],
            "metric": "cosine",
            "height": 0.1,
        },
    },
    trials=(
        Trial({"k": 3}, rows=600),
        Trial({"linkage": "average", "height": 5.0}, rows=600),
        Trial({"linkage": "single", "k": 3}),
        Trial({"linkage": "centroid", "k": 3}),
        Trial({"linkage": "complete", "metric": "cosine", "k": 3}, rows=300, width=100),
        Trial({"k": 3}, width=100),
        Trial({"linkage": "single", "metric": "tanimoto", "k": 3}, width=64, cells="bits"),
        # Groups this far apart are screened in float64.
        Trial({"k": 3}, rows=600, separation=1e9),
        Trial({"linkage": "median", "k": 3}, rows=600, separation=1e9),
    ),
    fit=fit,
    estimate=estimate,
    check=check,
    encoding=metric_encoding,
)
