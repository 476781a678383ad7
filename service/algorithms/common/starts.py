"""Starts that the caller chooses: given centres, or the means of the rows that have a label."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydantic import Field

from service.algorithms.common.groups import expected_labels
from service.algorithms.spec import Inputs, Shape
from service.contract.base import Many
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError, listing
from service.core.arrays import Floats
from service.tables.statistics import LARGEST


class StartParameters(JobParameters):
    """The number of clusters, and where they start."""

    k: int | None = Field(None, ge=1)
    """The number of clusters. `initial_centers` and `initial_label_column` imply it."""
    initial_centers: Many[Many[float]] | None = Field(None, min_length=1)
    """Start from these centres, in the upload's units and in the order of `features`. The clusters
    keep their order."""
    initial_label_column: str | None = None
    """Start from the means of the rows that have a label in this column, and fit all rows. The
    labels become `cluster_names`."""

    @property
    def has_start(self) -> bool:
        return self.initial_centers is not None or self.initial_label_column is not None


Parameters = TypeVar("Parameters", bound=StartParameters)


@dataclass(frozen=True, slots=True, eq=False)
class Start:
    centers: Floats  # (k, d) in the scaled space
    names: list[str] | None


def check_start(shape: Shape, parameters: Parameters) -> Parameters:
    """Refuse a start that does not fit the data, and fill in the `k` that it implies."""
    centers, k = parameters.initial_centers, parameters.k
    if centers is None:
        if k is None and parameters.initial_label_column is None:
            raise ProblemError(
                "invalid_request",
                "Give k, the number of clusters, or initial_centers or initial_label_column. "
                "The choose-k route can find a k for you.",
            )
        return parameters
    if parameters.initial_label_column is not None:
        raise ProblemError(
            "invalid_start", "Give initial_centers or initial_label_column, not both."
        )
    if k is not None and k != len(centers):
        raise ProblemError(
            "invalid_start",
            f"k is {k:,}, but initial_centers has {len(centers):,} rows. Leave out k.",
        )
    for row, center in enumerate(centers):
        if len(center) != shape.width:
            raise ProblemError(
                "invalid_start",
                f"initial_centers[{row}] has {len(center):,} values, but the data has "
                f"{shape.width:,} features. Give one value for each, in the order of `features`.",
            )
    return parameters.model_copy(update={"k": len(centers)})


def expected_k(shape: Shape, parameters: StartParameters) -> int:
    """The number of clusters, as far as it is known before the rows are read."""
    if parameters.k is not None:
        return parameters.k
    assert parameters.initial_label_column is not None
    return expected_labels(shape, parameters.initial_label_column)


def given_start(inputs: Inputs, parameters: StartParameters) -> Start | None:
    """The start that the request names, if any."""
    if parameters.initial_label_column is not None:
        return _labelled_means(inputs, parameters.initial_label_column, parameters.k)
    if parameters.initial_centers is None:
        return None
    with np.errstate(over="ignore"):
        centers = inputs.features.preparation.scaled(np.array(parameters.initial_centers))
    if len(huge := np.argwhere(np.abs(centers) > LARGEST)):
        raise ProblemError(
            "invalid_start",
            f"initial_centers[{huge[0, 0]}][{huge[0, 1]}] is too far from the data for floating "
            "point to hold its square. Give centres in the upload's own units.",
        )
    return Start(centers, None)


def _labelled_means(inputs: Inputs, column: str, k: int | None) -> Start:
    from service.core.clusters import cluster_means

    codes, names = inputs.levels(column)
    present = np.flatnonzero(np.bincount(codes + 1, minlength=len(names) + 1)[1:])
    names_present = [names[code] for code in present]
    if not len(present):
        raise ProblemError(
            "invalid_start",
            f"No row has a label in initial_label_column '{column}'. "
            "Label at least one row of each cluster, or give k instead.",
        )
    if k is not None and k != len(present):
        raise ProblemError(
            "invalid_start",
            f"k is {k:,}, but initial_label_column '{column}' has {len(present):,} labels: "
            f"{listing(names_present)}. Leave out k, or label at least one row of each cluster.",
        )
    return Start(cluster_means(inputs.x, codes, len(names))[present], names_present)
