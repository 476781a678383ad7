"""`hdbscan`: dense groups of any shape, and noise."""

from pydantic import Field

from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    metric_encoding,
    space_of,
)
from service.algorithms.common.row_trees import spanning_estimate
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.core.progress import Progress


class HdbscanParameters(MetricParameters):
    """Parameters of HDBSCAN."""

    min_cluster_size: int = Field(5, ge=2, lt=2**31)
    """The fewest rows that make a cluster."""
    min_samples: int | None = Field(None, ge=1)
    """How many rows, counting the row itself, must lie near a row for it to be dense. More gives
    more noise. By default, `min_cluster_size`."""


def check(shape: Shape, parameters: HdbscanParameters) -> HdbscanParameters:
    check_metric(shape, parameters)
    min_samples = parameters.min_samples or parameters.min_cluster_size
    if min_samples > shape.rows:
        field = "min_samples" if parameters.min_samples else "min_cluster_size"
        raise ProblemError(
            "too_few_rows",
            f"{field} is {min_samples:,}, but there are only {shape.rows:,} rows. "
            "Give a smaller value, or more rows.",
        )
    return parameters.model_copy(update={"min_samples": min_samples})


def estimate(shape: Shape, parameters: HdbscanParameters) -> Estimate:
    assert parameters.min_samples is not None
    return spanning_estimate(shape, parameters, parameters.min_samples)


def fit(inputs: Inputs, parameters: HdbscanParameters, progress: Progress) -> Fit:
    from service.core.trees.dendrogram import leaf_order
    from service.core.trees.hdbscan import hdbscan

    assert parameters.min_samples is not None
    space = space_of(inputs, parameters)
    found = hdbscan(space, parameters.min_cluster_size, parameters.min_samples, progress)
    warnings = []
    if found.labels.max() < 0:
        message = (
            "Every row is noise: the data does not split into two dense groups of "
            f"{parameters.min_cluster_size:,} rows. It may be one group; otherwise lower "
            "min_cluster_size or min_samples."
        )
        warnings.append(Notice(code="only_noise", message=message))
    members = {
        "labels": found.labels,
        "dendrogram": found.dendrogram,
        "leaf_order": leaf_order(found.dendrogram),
    }
    return Fit(members, warnings=warnings)


SPEC = Spec(
    name="hdbscan",
    summary="Find dense groups of any shape, and mark the rest as noise",
    description=(
        "Finds the dense groups that persist over the widest range of densities. Rows in none of "
        "them are noise, labelled -1. `dendrogram` is the single-linkage tree of mutual "
        "reachability distances from which the groups are chosen.\n\n"
        "Choose it when k is not known, the groups are not round, or many rows belong to no group."
    ),
    parameters=HdbscanParameters,
    examples={
        "Two groups and an outlier": {
            "data": [[0.0], [0.1], [0.3], [0.4], [5.0], [5.2], [5.3], [5.5], [40.0]],
            "min_cluster_size": 3,
        },
    },
    trials=(
        Trial({"min_cluster_size": 15}),
        Trial({"min_cluster_size": 15, "metric": "manhattan"}),
        Trial({"min_cluster_size": 40}, width=2),
        Trial({"min_cluster_size": 15}, width=100),
    ),
    fit=fit,
    estimate=estimate,
    check=check,
    encoding=metric_encoding,
)
