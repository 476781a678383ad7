"""`hierarchical-kmeans`: k-means again inside each cluster."""

import math

from pydantic import Field

from service.algorithms.common.center_trees import CENTER_TREE, tree_fit
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.divisive import sizes
from service.core.progress import Progress

_USUAL_BRANCHING = 8
_MOST_DEFAULT_LEAVES = 4096
_LEAST_ROWS_PER_LEAF = 30


class HierarchicalKMeansParameters(JobParameters):
    """Grow a tree by running k-means inside each cluster of the level above."""

    branching: int | None = Field(None, ge=2)
    """The centres of each k-means. The default is 8."""
    depth: int | None = Field(None, ge=1, le=64)
    """The number of levels, which gives up to `branching` to this power of leaves. By default, the
    most that make at most 4,096 leaves of 30 rows or more on average."""
    sample_size: int | None = Field(None, ge=2)
    """The most rows of a cluster to which its centres are fitted. All rows are then assigned. By
    default each level samples about a quarter of a large table, and 128 rows or more per centre."""


def check(shape: Shape, parameters: HierarchicalKMeansParameters) -> HierarchicalKMeansParameters:
    branching = parameters.branching or max(2, min(_USUAL_BRANCHING, shape.rows))
    if branching > shape.rows:
        raise ProblemError(
            "too_many_clusters",
            f"branching is {branching:,}, but there are only {shape.rows:,} rows to cluster. "
            "Give a smaller branching, or more rows.",
        )
    if (sample_size := parameters.sample_size) and sample_size < branching:
        raise ProblemError(
            "invalid_request",
            f"A sample_size of {sample_size:,} cannot give {branching:,} centres. "
            "Give many times branching, or leave it out.",
        )
    leaves = min(_MOST_DEFAULT_LEAVES, shape.rows / _LEAST_ROWS_PER_LEAF)
    depth = parameters.depth or max(1, int(math.log(leaves, branching) + 1e-9))
    return parameters.model_copy(update={"branching": branching, "depth": depth})


def _layout(parameters: HierarchicalKMeansParameters) -> tuple[int, int, int | None]:
    assert parameters.branching and parameters.depth
    return parameters.branching, parameters.depth, parameters.sample_size


def estimate(shape: Shape, parameters: HierarchicalKMeansParameters) -> Estimate:
    branching, depth, sample_size = _layout(parameters)
    leaves = min(shape.rows, branching**depth)
    realigning = sizes.realigns(shape.width, branching, depth)
    return Estimate(
        sizes.memory_bytes(shape.rows, shape.width, branching, leaves, sample_size, realigning),
        sizes.seconds(shape.rows, shape.width, branching, leaves),
        "use a smaller depth or sample_size",
    )


def fit(inputs: Inputs, parameters: HierarchicalKMeansParameters, progress: Progress) -> Fit:
    from service.core.divisive.hierarchical import hierarchical_kmeans

    branching, depth, sample_size = _layout(parameters)
    tree = hierarchical_kmeans(inputs.x, branching, depth, sample_size, parameters.seed, progress)
    found = tree_fit(tree)
    if len(tree.centers) < branching**depth:
        message = (
            f"The tree has {len(tree.centers):,} leaves, fewer than {branching:,} to the power "
            f"{depth}: some clusters have too few distinct rows to split {branching:,} ways."
        )
        found.warnings.append(Notice(code="fewer_clusters", message=message))
    return found


SPEC = Spec(
    name="hierarchical-kmeans",
    summary="Grow a tree of k-means clusters",
    description=(
        "Runs k-means with `branching` centres on a sample, assigns all rows, and repeats inside "
        "each cluster down to `depth`. The leaves are the clusters, and `cut` gives the coarser "
        "levels. Choose it for thousands of clusters on very large data: fitting and predicting "
        "take time in proportion to the depth, not the number of leaves. Its cost is somewhat "
        "higher than that of `kmeans`."
    ),
    parameters=HierarchicalKMeansParameters,
    examples={
        "two_levels": {
            "data": [[0, 0], [0, 1], [3, 0], [3, 1], [20, 9], [20, 10], [24, 9], [24, 10]],
            "branching": 2,
            "depth": 2,
        }
    },
    trials=(
        Trial({"branching": 3, "depth": 2}),
        Trial({"branching": 40, "depth": 2}, rows=3000, width=32),
        Trial({"branching": 2, "depth": 3}, rows=1200, width=1),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    kinds=(CENTER_TREE,),
    has_centers=True,
)
