"""Which columns a job uses and how, decided from the table's summary alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import Column, FingerprintSpelling, TableSummary
from service.contract.parameters import JobParameters, MissingPolicy, Scale
from service.contract.problem import ProblemError
from service.tables.blocks import BLOCK_VALUES, Array
from service.tables.features.selection import Selection, select_columns
from service.tables.limits import MAX_COLUMNS
from service.tables.messages import name_columns, name_rows, quoted
from service.tables.statistics import LARGEST, SORTED_VALUES
from service.tables.suspicions import marker_notices
from service.tables.table import first_identifier

Encoding: TypeAlias = Literal["numeric", "bits", "mixed", "distances"]

LARGEST_FLOAT32 = 1e12  # as `LARGEST` is for float64
IN_MEMORY_BYTES = 16 << 20  # larger features go to a scratch file
MISSING_CHOICES = "Set `missing` to `drop`, `mean` or `median`, or choose other `columns`."
_LARGEST_SCALABLE = 1e300
_BLOCKS_IN_FLIGHT = 8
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
    """The private memory that `prepare` needs, besides `sorting_bytes`."""
    warnings: list[Notice]
    sorting_bytes: int = 0
    """What it takes, for a moment, to sort values for quantiles or sort out rows with gaps."""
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
    width = _checked_width(selection, summary.rows, encoding, max_columns)
    itemsize = 4 if encoding == "numeric" and _fits_float32(selection) else 8
    warnings += marker_notices(summary.special_columns(selection.numbers))
    if encoding == "numeric" and scale == "none":
        warnings += _dominance_notices(selection)
    return FeaturePlan(
        encoding=encoding,
        columns=summary.arrays.names_at(selection.columns),
        id_column=id_column,
        width=width,
        itemsize=itemsize,
        memory_bytes=_memory_bytes(selection, summary.rows, width, encoding, parameters, reserved),
        warnings=warnings,
        sorting_bytes=_sorting_bytes(selection, width, parameters, reserved),
        categories=[column.name for column in selection.categories],
        ordinals=selection.ordinals,
        fingerprints={c.name: c.fingerprint for c in selection.fingerprints if c.fingerprint},
        scale=scale,
        missing=parameters.missing,
        weight_column=reserved.get("weight_column"),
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


def _fits_float32(selection: Selection) -> bool:
    arrays, numbers = selection.summary.arrays, selection.numbers
    single = arrays.is_float32[numbers]
    is_exact = single.any() and (single | arrays.is_boolean[numbers]).all()
    return bool(is_exact) and not len(_out_of_range(selection, LARGEST_FLOAT32))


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


def _level_count(column: Column, rows: int) -> int:
    if column.distinct is not None:
        return column.distinct
    span = (column.max or 0.0) - (column.min or 0.0)
    return int(min(rows, span + 1)) if column.whole else rows


def _checked_width(selection: Selection, rows: int, encoding: Encoding, most: int) -> int:
    levels = {
        column.name: 1 if encoding == "mixed" else _level_count(column, rows)
        for column in selection.categories
    }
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


def working_bytes(
    rows: int, width: int, encoding: Encoding, whole_columns: int, gappy_rows: int
) -> int:
    """Blocks in flight, small features themselves, and what is held for each row.

    `whole_columns` are those that are not read from the stored matrix, such as categories.
    `gappy_rows` is the most rows that could be dropped.
    """
    may_be_small = encoding == "bits" or (rows - gappy_rows) * width * 4 <= IN_MEMORY_BYTES
    held = IN_MEMORY_BYTES if may_be_small else 0
    blocks = min(rows * width * 8 * 6, held + _BLOCKS_IN_FLIGHT * 8 * max(BLOCK_VALUES, width))
    per_row = (8 * whole_columns + 32 if whole_columns else 0) + (8 if gappy_rows else 0)
    return blocks + rows * per_row + 200 * width


def _memory_bytes(
    selection: Selection,
    rows: int,
    width: int,
    encoding: Encoding,
    parameters: JobParameters,
    reserved: Mapping[str, str],
) -> int:
    arrays, weighted = selection.summary.arrays, "weight_column" in reserved
    whole_columns = len(selection.categories) + len(selection.ordinals)
    whole_columns += int(np.count_nonzero(~arrays.is_default[selection.numbers]))
    needed = working_bytes(rows, width, encoding, whole_columns, _gappy_rows(selection))
    if weighted and learns_statistics(parameters.scale, parameters.missing):
        needed += 32 * rows
    return needed + 200 * sum(_level_count(column, rows) for column in selection.categories)


def _gappy_rows(selection: Selection) -> int:
    summary = selection.summary
    return min(summary.rows, int(summary.arrays.missing[selection.columns].sum()))


def _sorting_bytes(
    selection: Selection, width: int, parameters: JobParameters, reserved: Mapping[str, str]
) -> int:
    rows = selection.summary.rows
    for_gaps = 16 * rows if _gappy_rows(selection) else 0
    if parameters.scale != "robust" and parameters.missing != "median":
        return for_gaps
    per_value = 32 if "weight_column" in reserved else 10
    return max(for_gaps, per_value * min(rows * width, max(rows, SORTED_VALUES)))


def learns_statistics(scale: Scale, missing: MissingPolicy) -> bool:
    return scale != "none" or missing in ("mean", "median")
