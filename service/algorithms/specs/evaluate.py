"""`evaluate`: score a labelling, ours or the caller's."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from service.algorithms.common.groups import Groups, check_job_labels, expected_labels
from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    measure_of,
    metric_encoding,
    own_bytes,
    pair_seconds,
    rows_bytes,
    tiles_bytes,
)
from service.algorithms.common.scoring import MOST_CONFUSION_CELLS, MOST_SCATTER_COLUMNS, Scorecard
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Many
from service.contract.problem import ProblemError
from service.core.progress import Progress, stage
from service.core.scores.sampling import MOST_SUMS

_Label = Annotated[int, Field(ge=-1, lt=2**53)]
_UNLABELLED = "-1"


class EvaluateParameters(MetricParameters):
    """Score a labelling. Give exactly one of `job_id`, `labels` and `label_column`."""

    job_id: str | None = None
    """Score this job's labels. Its data, preparation and metric are the defaults."""
    labels: Many[_Label] | None = None
    """Each row's cluster. Rows labelled -1 are left out."""
    label_column: str | None = None
    """The column that holds each row's cluster. Rows with -1 or no value are left out."""
    reference_column: str | None = None
    """A column of known classes to compare the clusters with."""
    reference_labels: Many[_Label] | None = None
    """Each row's known class, instead of `reference_column`; -1 where it is not known."""
    sample_size: int = Field(50_000, ge=2)
    """The silhouette is exact up to this many rows, and beyond that is estimated from a
    stratified sample of this size."""

    @model_validator(mode="after")
    def _check_labellings(self) -> Self:
        if sum(given is not None for given in (self.job_id, self.labels, self.label_column)) != 1:
            raise ValueError("give exactly one of job_id, labels and label_column")
        if self.reference_column is not None and self.reference_labels is not None:
            raise ValueError("give reference_column or reference_labels, not both")
        return self

    def borrows_rows_from(self) -> str | None:
        return self.job_id


def check(shape: Shape, parameters: EvaluateParameters) -> EvaluateParameters:
    check_metric(shape, parameters)
    if parameters.job_id is not None:
        check_job_labels(shape)
    for name in ("labels", "reference_labels"):
        if (given := getattr(parameters, name)) is not None and len(given) != shape.summary.rows:
            raise ProblemError(
                "invalid_groups",
                f"{name} has {len(given):,} entries, but the data has {shape.summary.rows:,} "
                "rows. Give one for each row, and -1 to leave a row out.",
            )
    return parameters


def estimate(shape: Shape, parameters: EvaluateParameters) -> Estimate:
    if parameters.label_column is not None:
        k = expected_labels(shape, parameters.label_column)
    elif parameters.labels is not None:
        k = len(set(parameters.labels))
    else:
        k = shape.sources["job_id"].header.members["k"]
    sample = replace(shape, rows=min(shape.rows, parameters.sample_size))
    numeric_width = shape.width if shape.encoding == "numeric" else 0
    side = numeric_width + 16 if numeric_width <= MOST_SCATTER_COLUMNS else 0
    compared = parameters.reference_column is not None or parameters.reference_labels is not None
    # The scatter's working space is free again before the sample is drawn, but not its matrices.
    cells = side * min(side, shape.rows)  # Fewer rows than columns give roots of the matrices.
    scatter = 8 * (5 * cells + (shape.rows >= numeric_width) * min(32 * cells, 2**23))
    pairs = max(own_bytes(sample, parameters), rows_bytes(sample)) + tiles_bytes(sample)
    pairs += 8 * min(k * sample.rows, MOST_SUMS) + 120 * sample.rows
    return Estimate(
        memory_bytes=max(scatter, pairs)
        + (56 if compared else 28) * shape.rows
        + 8 * (3 * cells + k * (8 * shape.width + 200))
        + compared * 24 * min(k * shape.rows, MOST_CONFUSION_CELLS),
        seconds=sample.rows**2 * pair_seconds(shape, parameters) / 2
        + shape.rows * (1e-7 + side**2 * 3e-11)
        + side**3 * 1e-9,
        alternative="give a smaller sample_size, or use fewer columns",
    )


def fit(inputs: Inputs, parameters: EvaluateParameters, progress: Progress) -> Fit:
    groups = _groups(inputs, parameters.labels, parameters.label_column) or Groups.of_job(inputs)
    if not groups.count:
        raise ProblemError(
            "invalid_groups", "Every row is labelled -1 or dropped. Label at least one row."
        )
    card = Scorecard(inputs, groups)
    card.add_scatter()
    measure = measure_of(inputs, parameters)
    card.add_pairs(measure, parameters.sample_size, parameters.seed, stage(progress, 0.05, 1))
    if reference := _groups(inputs, parameters.reference_labels, parameters.reference_column):
        card.add_agreement(reference)
    scores, warnings = card.summary()
    members = card.members | {"labels": groups.labels, "scores": scores}
    if groups.names is not None:
        members["cluster_names"] = groups.names
    return Fit(members, warnings=warnings, keep_order=True, centers_are_means="centers" in members)


def _groups(inputs: Inputs, labels: list[int] | None, column: str | None) -> Groups | None:
    if labels is not None:
        return Groups.of_list(inputs, labels)
    return None if column is None else Groups.of_column(inputs, column, _UNLABELLED)


SPEC = Spec(
    name="evaluate",
    summary="Score a clustering, and compare it with known classes",
    description=(
        "Scores the labels of a job, a list or a column: the silhouette of the whole and of each "
        "row, Calinski-Harabasz, Davies-Bouldin, and the criteria of the scatter matrices. With a "
        "reference it adds the adjusted Rand index, normalised mutual information, the confusion "
        "table and each cluster's majority label. A score that is undefined is `null`, and a "
        "warning says why."
    ),
    parameters=EvaluateParameters,
    examples={
        "own_labels": {
            "data": [[1.0, 1.0], [1.5, 2.0], [2.0, 1.0], [8.0, 8.0], [9.0, 8.5], [9.0, 11.0]],
            "labels": [0, 0, 0, 1, 1, 1],
            "reference_labels": [0, 0, 1, 1, 1, 1],
        },
        "earlier_job": {"job_id": "JOB_ID"},
    },
    trials=(
        Trial({"job_id": "source"}),
        Trial(
            {"label_column": "x5", "reference_column": "x5", "metric": "cosine"}, cells="labelled"
        ),
        Trial({"labels": [row % 50 for row in range(400)], "metric": "hamming"}, 400, 70, "bits"),
        Trial({"label_column": "x3"}, rows=2000, width=2, cells="labelled"),
        Trial({"label_column": "x129"}, rows=300, width=128, cells="labelled"),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    encoding=metric_encoding,
)
