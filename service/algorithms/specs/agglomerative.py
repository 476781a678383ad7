"""The `agglomerative` route."""

import math
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from service.algorithms.metrics import (
    MetricParameters,
    check_metric,
    has_means,
    metric_encoding,
    pair_seconds,
    require_means,
    row_bytes,
    space_bytes,
    space_of,
)
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.core.arrays import Floats
from service.core.progress import Progress

Linkage: TypeAlias = Literal[
    "ward", "single", "complete", "average", "centroid", "weighted", "median"
]

_ON_CENTERS = ("ward", "centroid", "median")
_ON_COORDINATES = ("euclidean", "mahalanobis", "cosine", "correlation")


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


def _check(shape: Shape, parameters: AgglomerativeParameters) -> AgglomerativeParameters:
    check_metric(shape, parameters)
    linkage = parameters.linkage or ("ward" if has_means(shape, parameters) else "average")
    if linkage in _ON_CENTERS:
        instead = "average, complete, single or weighted linkage, or kmedoids"
        require_means(shape, parameters, f"{linkage.capitalize()} linkage", instead)
    return parameters.model_copy(update={"linkage": linkage})


def spanning_estimate(shape: Shape, parameters: MetricParameters) -> Estimate:
    """What a spanning tree and its dendrogram take."""
    rows = shape.rows
    euclidean = parameters.metric in _ON_COORDINATES or parameters.p == 2
    if shape.encoding == "numeric" and euclidean:
        neighbor_bytes = 24 * min(16, max(3, shape.width))
        return _searching_estimate(shape, parameters, 3.5, 190 + neighbor_bytes)
    memory = space_bytes(shape, parameters, copies=4) + 200 * rows
    return Estimate(memory, rows**2 / 2 * pair_seconds(shape, parameters))


def _searching_estimate(
    shape: Shape, parameters: MetricParameters, copies: float, bytes_per_row: int
) -> Estimate:
    rows = shape.rows
    compared = min(rows, 200 * 2 ** min(shape.width, 30))
    seconds = rows * (2e-6 + 1.5 * compared * pair_seconds(shape, parameters))
    memory = rows * int(copies * row_bytes(shape) + bytes_per_row)
    return Estimate(space_bytes(shape, parameters, copies=0) + memory, seconds)


def _estimate(shape: Shape, parameters: AgglomerativeParameters) -> Estimate:
    if parameters.linkage == "single":
        return spanning_estimate(shape, parameters)
    if parameters.linkage in _ON_CENTERS:
        return _searching_estimate(shape, parameters, copies=6.5, bytes_per_row=240)
    pairs = math.comb(shape.rows, 2)
    linear = "ward or single" if has_means(shape, parameters) else "single"
    return Estimate(
        8 * pairs + space_bytes(shape, parameters, copies=2) + 300 * shape.rows,
        pairs * (pair_seconds(shape, parameters) + 1e-8),
        f"use {linear} linkage, which keeps no matrix of distances, or fewer rows",
    )


def _fit(inputs: Inputs, parameters: AgglomerativeParameters, progress: Progress) -> Fit:
    from service.core.trees.agglomerative import agglomerate

    assert parameters.linkage is not None
    dendrogram = agglomerate(space_of(inputs, parameters), parameters.linkage, progress)
    return row_tree_fit(dendrogram, parameters.k, parameters.height)


def row_tree_fit(dendrogram: Floats, k: int | None, height: float | None = None) -> Fit:
    """A tree whose leaves are the rows, cut where asked."""
    from service.core.trees import dendrogram as trees

    members: dict[str, Any] = {
        "dendrogram": dendrogram,
        "leaf_order": trees.leaf_order(dendrogram),
        "coefficient": trees.coefficient(dendrogram),
    }
    if k is not None:
        members["labels"] = trees.cut_by_count(dendrogram, k)
    elif height is not None:
        members["labels"] = trees.cut_by_height(dendrogram, height)
    return Fit(members, warnings=_warnings(dendrogram[:, 2], k))


def _warnings(heights: Floats, k: int | None) -> list[Notice]:
    warnings = []
    if (heights[1:] < heights[:-1]).any():
        message = (
            "Some merges lie below earlier ones, as centroid and median linkage allow. The tree "
            "has no coefficient, and a cut by k follows the order of the merges."
        )
        warnings.append(Notice(code="inversions", message=message))
    if k is not None and 1 < k <= len(heights) and heights[-k] == heights[1 - k]:
        message = (
            f"The cut into {k:,} clusters falls between merges of equal height, so another "
            "answer is as good. Cut by height to keep equal merges together."
        )
        warnings.append(Notice(code="tied_cut", message=message))
    return warnings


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
        Trial({"linkage": "single", "metric": "tanimoto", "k": 3}, width=64, cells="bits"),
        # Groups this far apart are screened in float64.
        Trial({"k": 3}, rows=600, separation=1e9),
        Trial({"linkage": "median", "k": 3}, rows=600, separation=1e9),
    ),
    fit=_fit,
    estimate=_estimate,
    check=_check,
    encoding=metric_encoding,
)
