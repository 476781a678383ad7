"""Which columns a job uses and how, decided from the table's summary alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import FingerprintSpelling, TableSummary
from service.contract.parameters import JobParameters, MissingPolicy, Scale
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.features.memory import is_surely_copied, lasting_bytes, passing_bytes
from service.tables.features.selection import Selection, select_columns
from service.tables.limits import MAX_COLUMNS
from service.tables.messages import name_columns, name_rows, quoted
from service.tables.statistics import LARGEST
from service.tables.suspicions import marker_notices
from service.tables.table import first_identifier

Encoding: TypeAlias = Literal["numeric", "bits", "mixed", "distances"]

LARGEST_FLOAT32 = 1e12  # as `LARGEST` is for float64
MISSING_CHOICES = "Set `missing` to `drop`, `mean` or `median`, or choose other `columns`."
_LARGEST_SCALABLE = 1e300
_DEAD_SHARE = 1 / 32  # of the columns may be all but zero, as some units of embedding models are
_DOMINANT_SHARE = 0.9
_WHOLE_TABLE_WARNINGS = ("looks_like_distances", "totals_row", "header_guessed")


@dataclass(frozen=True, slots=True)
class FeaturePlan:
    """What `prepare` will do."""

    encoding: Encoding
    columns: list[str]
    id_column: str | None
    width: int
    """Features after encoding; bits under `bits`. An upper bound if a column of `categories`
    has too many values to have been counted."""
    itemsize: int
    memory_bytes: int
    """The private memory that `prepare` needs, besides `passing_bytes`."""
    warnings: list[Notice]
    passing_bytes: int = 0
    """What it frees again before the fit, such as the room to sort values in."""
    copy_bytes: int = 0
    """The size of the features, where they surely are not the stored matrix."""
    categories: list[str] = field(default_factory=list)
    ordinals: dict[str, list[str]] = field(default_factory=dict)
    fingerprints: dict[str, FingerprintSpelling] = field(default_factory=dict)
    scale: Scale = "none"
    missing: MissingPolicy = "error"
    weight_column: str | None = None
    """Weights the statistics behind `scale` and `missing`."""


def plan_features(
    summary: TableSummary,
    parameters: JobParameters,
    encoding: Encoding,
    reserved: Mapping[str, str],
    *,
    max_columns: int = MAX_COLUMNS,
) -> FeaturePlan:
    """Plan a job's features, or refuse it for whatever the summary shows.

    `reserved` maps each `*_column` field of the request to the column that it names.
    """
    if (summary.kind == "distances") != (encoding == "distances"):
        raise ProblemError(
            "needs_coordinates",
            "This needs the rows' values, and the dataset holds only distances between them. Use "
            "`kmedoids`, `agglomerative`, `threshold` or `hdbscan`, or upload the table itself.",
        )
    selection = select_columns(summary, parameters, encoding, reserved)
    id_column = parameters.id_column or first_identifier(summary)
    warnings = [notice for notice in summary.warnings if notice.code in _WHOLE_TABLE_WARNINGS]
    warnings += selection.warnings
    scale = parameters.scale if encoding == "numeric" else "none"
    if scale != parameters.scale:
        message = "`scale` does not apply to this metric or to given distances, and was ignored."
        warnings.append(Notice(code="scale_ignored", message=message))
    if encoding == "distances":
        return FeaturePlan(encoding, [], id_column, 0, 8, 0, warnings)

    _check_values(selection, encoding, scale)
    _check_gaps(selection, encoding, parameters.missing)
    width = _checked_width(selection, encoding, max_columns)
    itemsize = 4 if encoding == "numeric" and _fits_float32(selection, scale) else 8
    learns = scale != "none" or parameters.missing in ("mean", "median")
    weight_column = reserved.get("weight_column") if learns else None
    warnings += marker_notices(summary.special_columns(selection.numbers))
    if encoding == "numeric" and scale == "none":
        warnings += _dominance_notices(selection)
    is_changed = scale != "none" or bool(selection.categories or selection.ordinals)
    is_copied = encoding == "numeric" and is_surely_copied(summary, width, is_changed)
    return FeaturePlan(
        encoding=encoding,
        columns=summary.arrays.names_at(selection.columns),
        id_column=id_column,
        width=width,
        itemsize=itemsize,
        memory_bytes=lasting_bytes(selection, width, encoding == "bits", parameters),
        warnings=warnings,
        passing_bytes=passing_bytes(selection, width, parameters, weight_column is not None),
        copy_bytes=summary.rows * width * itemsize * is_copied,
        categories=[column.name for column in selection.categories],
        ordinals=selection.ordinals,
        fingerprints={c.name: c.fingerprint for c in selection.fingerprints if c.fingerprint},
        scale=scale,
        missing=parameters.missing,
        weight_column=weight_column,
    )


def _check_values(selection: Selection, encoding: Encoding, scale: Scale) -> None:
    arrays, numbers = selection.summary.arrays, selection.numbers
    for column in selection.summary.special_columns(numbers):
        if column.unreadable:
            raise ProblemError("unreadable_cell", column.unreadable)
    if encoding == "bits":
        is_yes_no = arrays.is_whole & (arrays.low >= 0) & (arrays.high <= 1)
        if graded := arrays.names_at(numbers[~is_yes_no[numbers]]) + list(selection.ordinals):
            raise not_yes_no(name_columns(graded))
        return
    cured = scale != "none" or encoding == "mixed"
    limit = _LARGEST_SCALABLE if cured else LARGEST
    for column in selection.summary.columns_at(_out_of_range(selection, limit)[:1]):
        low, high = column.min or 0.0, column.max or 0.0
        finding = f"values that differ by only {high - low:.3g}"
        if max(high, -low) > limit:
            finding = f"values as large as {max(high, -low):.3g}"
        remedy = "Change its unit" if cured else "Set `scale` to `standard`, or change its unit"
        raise ProblemError(
            "out_of_range",
            f"Column {quoted(column.name)} has {finding}, whose squares floating point cannot "
            f"hold. {remedy}.",
        )


def not_yes_no(place: str) -> ProblemError:
    return ProblemError(
        "not_binary",
        "`tanimoto`, `shared_fraction` and `hamming` need yes/no values (0 and 1, booleans or "
        f"fingerprints), and there are others in {place}. Choose other `columns`, list codes in "
        "`categories`, or use the metric `gower`, which compares any values.",
    )


def _out_of_range(selection: Selection, limit: float) -> Array:
    """The columns of numbers that go beyond `limit`, or vary by less than its inverse."""
    arrays, numbers = selection.summary.arrays, selection.numbers
    low, high = arrays.low[numbers], arrays.high[numbers]
    half_range = high / 2 - low / 2  # the whole may overflow
    is_narrow = (low < high) & (half_range < 0.5 / limit)
    beyond: Array = numbers[(high > limit) | (low < -limit) | is_narrow]
    return beyond


def _fits_float32(selection: Selection, scale: Scale) -> bool:
    arrays, numbers = selection.summary.arrays, selection.numbers
    single = arrays.is_float32[numbers]
    if not (single.any() and (single | arrays.is_boolean[numbers]).all()):
        return False
    unsafe = _out_of_range(selection, LARGEST_FLOAT32)
    if scale == "none" and len(unsafe) <= _DEAD_SHARE * len(numbers):
        unsafe = unsafe[np.maximum(arrays.high[unsafe], -arrays.low[unsafe]) > 1]
    return not len(unsafe)


def _check_gaps(selection: Selection, encoding: Encoding, policy: MissingPolicy) -> None:
    summary, arrays = selection.summary, selection.summary.arrays
    gappy = selection.columns[arrays.missing[selection.columns] > 0]
    if not len(gappy):
        return
    if empty := arrays.names_at(gappy[arrays.missing[gappy] == summary.rows]):
        raise ProblemError(
            "empty_column", f"There are no values in {name_columns(empty)}. Choose other `columns`."
        )
    if encoding == "bits" and policy in ("mean", "median"):
        raise ProblemError(
            "missing_values",
            f"Yes/no values cannot be filled in, and {name_columns(arrays.names_at(gappy))} has "
            "gaps. Set `missing` to `drop`, or use the metric `gower`, which skips them.",
        )
    if encoding != "mixed" and policy == "error":
        places = "; ".join(
            f"column {quoted(column.name)} in "
            + name_rows(column.first_missing or [], column.missing)
            for column in summary.columns_at(gappy[:5])
        )
        more = f"; and {len(gappy) - 5:,} more columns" if len(gappy) > 5 else ""
        raise ProblemError(
            "missing_values", f"Values are missing: {places}{more}. {MISSING_CHOICES}"
        )


def _checked_width(selection: Selection, encoding: Encoding, most: int) -> int:
    levels = selection.level_counts
    if encoding == "mixed":
        levels = dict.fromkeys(levels, 1)
    width = int(selection.summary.arrays.width[selection.numbers].sum()) + len(selection.ordinals)
    width += sum(levels.values()) + sum(column.size or 0 for column in selection.fingerprints)
    if width > most:
        widest = max(levels, key=levels.__getitem__, default=None)
        cause = f" Column {quoted(widest)} alone makes up to {levels[widest]:,}." if widest else ""
        raise ProblemError(
            "too_many_columns",
            f"Encoded, the columns make {width:,} features, and the limit is {most:,}.{cause} "
            "Choose fewer `columns`, or use the metric `gower`, which needs no one-hot encoding.",
        )
    return width


def _dominance_notices(selection: Selection) -> list[Notice]:
    """Warn when one column holds nearly all of the variance."""
    arrays, numbers = selection.summary.arrays, selection.numbers
    variances = arrays.std[numbers] ** 2 * arrays.width[numbers]
    # The summary does not have the spread of encoded columns, so take the most it can be.
    others = len(selection.categories) + sum(
        (len(levels) - 1) ** 2 / 4 for levels in selection.ordinals.values()
    )
    if np.count_nonzero(variances) + bool(others) < 2:
        return []
    name = arrays.names[numbers[variances.argmax()]]
    share = variances.max() / (variances.sum() + others)
    if share < _DOMINANT_SHARE:
        return []
    message = (
        f"Column {quoted(name)} holds {math.floor(share * 1000) / 10:g}% of the variance, so the "
        "other columns hardly count. If the columns have different units, set `scale` to "
        "`standard`."
    )
    return [Notice(code="dominant_column", message=message)]
