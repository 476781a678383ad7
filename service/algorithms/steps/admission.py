"""Decide, from the parameters and the table's summary alone, whether a job may run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from service.algorithms.model import Model
from service.algorithms.spec import Estimate, Shape, Spec, no_centers
from service.contract.base import Notice
from service.contract.dataset import TableSummary
from service.contract.parameters import PREPARATION_FIELDS, JobParameters
from service.contract.problem import ProblemError
from service.tables.features.memory import IN_MEMORY_BYTES
from service.tables.features.plan import FeaturePlan, plan_features
from service.tables.limits import MAX_COLUMNS

_INHERITED_FIELDS = (*PREPARATION_FIELDS, "metric", "p")

# What the shared last step needs to hold, renumber, describe and save labels and distances.
_FINISHING_BYTES = 8 * 2**20
_FINISHING_BYTES_PER_ROW = 20
_SPREADING_BYTES_PER_ROW = 8  # to put results back among rows that were dropped
_FEATURES_SHARE = 1 / 4  # of a job's memory may hold its features, to spare them a scratch file
_PREPARING_SECONDS_PER_BYTE = 5e-9


@dataclass(frozen=True, slots=True)
class Limits:
    """What one job may use."""

    memory_bytes: int
    max_columns: int = MAX_COLUMNS


@dataclass(frozen=True, slots=True)
class Admission:
    """A job that may run."""

    parameters: JobParameters  # with every default filled in
    memory_bytes: int
    seconds: float  # roughly, on one core
    warnings: list[Notice]
    shape: Shape
    plan: FeaturePlan | None  # None where the job reuses its source's preparation
    holds_features: bool  # in memory, and counted; otherwise large ones go to a scratch file


def admit(
    spec: Spec[Any],
    parameters: JobParameters,
    summary: TableSummary,
    sources: Mapping[str, Model],
    limits: Limits,
) -> Admission:
    """Raise `ProblemError` if the job cannot succeed; otherwise say what it will take."""
    if spec.reuses_preparation:
        plan = None
        preparation = sources["job_id"].preparation
        width = len(preparation.offset)
        shape = Shape(summary.rows, width, 8, preparation.encoding, summary, sources)
        preparing_bytes = preparation.memory_bytes(summary.rows)
        copy_bytes = preparation.copy_bytes(summary)
    else:
        parameters = _inherit(parameters, sources)
        encoding = spec.encoding(summary, parameters)
        side_columns = _side_columns(parameters)
        plan = plan_features(
            summary, parameters, encoding, side_columns, max_columns=limits.max_columns
        )
        shape = Shape(summary.rows, plan.width, plan.itemsize, encoding, summary, sources)
        preparing_bytes, copy_bytes = plan.memory_bytes, plan.copy_bytes
    shape = replace(shape, memory_limit=limits.memory_bytes)
    _check_matching(spec, shape)
    parameters = check_against(spec, shape, parameters)

    estimate = spec.estimate(shape, parameters)
    memory_bytes = preparing_bytes + _peak_of_steps(estimate, shape, parameters, plan)
    if memory_bytes > limits.memory_bytes:
        raise ProblemError(
            "not_enough_memory",
            f"On {shape.rows:,} rows of {shape.width:,} features this job needs about "
            f"{_size(memory_bytes)} of memory, and a job may use {_size(limits.memory_bytes)}. "
            f"Instead, {estimate.alternative}.",
        )
    spare_bytes = min(_FEATURES_SHARE * limits.memory_bytes, limits.memory_bytes - memory_bytes)
    holds_features = IN_MEMORY_BYTES < copy_bytes <= spare_bytes
    memory_bytes += copy_bytes * holds_features
    prepared_bytes = preparing_bytes + (plan.passing_bytes if plan else 0)
    seconds = estimate.seconds + prepared_bytes * _PREPARING_SECONDS_PER_BYTE
    warnings = plan.warnings if plan else []
    if spec.ignores_units(parameters) or getattr(parameters, "metric", None) == "mahalanobis":
        warnings = [warning for warning in warnings if warning.code != "dominant_column"]
    return Admission(parameters, memory_bytes, seconds, warnings, shape, plan, holds_features)


def _peak_of_steps(
    estimate: Estimate, shape: Shape, parameters: JobParameters, plan: FeaturePlan | None
) -> int:
    """Preparing, fitting and finishing each run in the memory that the step before has freed."""
    rows = shape.rows if estimate.has_row_results else 0
    spreading = _SPREADING_BYTES_PER_ROW if parameters.missing == "drop" else 0
    finishing = (_FINISHING_BYTES_PER_ROW + spreading) * rows
    passing = plan.passing_bytes if plan else 0
    return max(passing, int(estimate.memory_bytes), finishing) + _FINISHING_BYTES


def check_against(spec: Spec[Any], shape: Shape, parameters: JobParameters) -> JobParameters:
    """Refuse what `shape` rules out, and fill in the defaults that depend on it."""
    checked: JobParameters = spec.check(shape, parameters)
    if (k := getattr(checked, "k", None)) is not None and k > shape.rows:
        raise ProblemError(
            "too_many_clusters",
            f"k is {k:,}, but there are only {shape.rows:,} rows to cluster. "
            f"Give a k of at most {shape.rows:,}.",
        )
    return checked


def inheritable_settings(parameters: JobParameters, plan: FeaturePlan) -> dict[str, Any]:
    """The settings that a later job takes as its defaults when it borrows this one's rows."""
    settings = parameters.model_dump(include=set(_INHERITED_FIELDS))
    return settings | {"columns": plan.columns or None, "id_column": plan.id_column}


def _inherit(parameters: JobParameters, sources: Mapping[str, Model]) -> JobParameters:
    if parameters.borrows_rows_from() is None:
        return parameters
    unset = type(parameters).model_fields.keys() - parameters.model_fields_set
    if "metric" in parameters.model_fields_set:
        unset.discard("p")
    settings = sources["job_id"].header.parameters
    return parameters.model_copy(update={name: settings[name] for name in unset & settings.keys()})


def _side_columns(parameters: JobParameters) -> dict[str, str]:
    return {
        field: column
        for field, column in parameters
        if field.endswith("_column") and field != "id_column" and column is not None
    }


def _check_matching(spec: Spec[Any], shape: Shape) -> None:
    if (earlier := shape.sources.get("match_job_id")) is None:
        return
    if not spec.has_centers or shape.encoding != "numeric":
        culprit = "this request gives none"
    elif not earlier.has("centers"):
        culprit = f"that {earlier.header.algorithm} job has none"
    else:
        return
    raise no_centers(culprit, "use a method with centres, such as kmeans, for both jobs")


def _size(byte_count: int) -> str:
    if byte_count < 2**30:
        return f"{byte_count / 2**20:,.0f} MiB"
    return f"{byte_count / 2**30:,.1f} GiB"
