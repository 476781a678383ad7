"""Clusters that the caller brings: an earlier job's, a column's, or a list."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from service.algorithms.spec import Inputs, Shape
from service.contract.problem import ProblemError
from service.core.arrays import Ints

_UNCOUNTED_LABELS = 1000  # What estimates assume of a label column whose values were not counted.


@dataclass(frozen=True, slots=True, eq=False)
class Groups:
    """Labels from 0 that leave no group empty, with -1 for rows in none."""

    labels: Ints
    count: int
    names: list[str] | None  # None where the labels are the caller's own numbers

    @classmethod
    def of_job(cls, inputs: Inputs) -> Self:
        source = inputs.sources["job_id"]
        names = source.header.members.get("cluster_names")
        return cls.without_gaps(inputs.kept(source.array("labels")), names)

    @classmethod
    def of_column(cls, inputs: Inputs, column: str, unlabelled: str | None = None) -> Self:
        """Rows with no value in the column, or the value `unlabelled`, are in no group."""
        labels, names = inputs.levels(column)
        if unlabelled in names:
            labels = np.where(labels == names.index(unlabelled), -1, labels)
        return cls.without_gaps(labels, names)

    @classmethod
    def of_list(cls, inputs: Inputs, labels: list[int]) -> Self:
        return cls.without_gaps(inputs.kept(np.array(labels, np.int64)), None)

    @classmethod
    def without_gaps(cls, labels: Ints, names: list[str] | None) -> Self:
        """From any labels; `names` are by label."""
        if labels.min(initial=0) >= -1 and labels.max(initial=0) < len(labels):
            held = np.flatnonzero(np.bincount(labels + 1)[1:])
        else:
            held = np.unique(labels[labels >= 0])
        if len(held) and held[-1] >= len(held):
            labels = np.where(labels < 0, -1, np.searchsorted(held, labels))
        elif names is None:
            return cls(labels.astype(np.int32, copy=False), len(held), None)
        kept_names = [names[number] if names else str(number) for number in held.tolist()]
        return cls(labels.astype(np.int32, copy=False), len(held), kept_names)


def expected_labels(shape: Shape, name: str) -> int:
    """The number of values in a column of labels, as far as its summary shows."""
    column = shape.column(name)
    return column.distinct or max(1, min(shape.rows - column.missing, _UNCOUNTED_LABELS))


def check_job_labels(shape: Shape) -> None:
    """Refuse a `job_id` whose job does not label these rows."""
    source = shape.sources["job_id"]
    if not source.has("labels"):
        detail = f"The {source.header.algorithm} job in job_id has no labels. Name one that does."
    elif source.header.row_count != shape.summary.rows:
        detail = (
            f"The job in job_id labels {source.header.row_count:,} rows, but this data has "
            f"{shape.summary.rows:,}. Leave out the data to use that job's own."
        )
    else:
        return
    raise ProblemError("invalid_groups", detail)
