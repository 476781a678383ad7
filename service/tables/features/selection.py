"""Choosing a job's columns, and the part that each one plays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from service.contract.base import Notice
from service.contract.dataset import Column, TableSummary
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.messages import name_columns, quoted
from service.tables.spelling import names_an_identifier, tidy
from service.tables.table import unknown_column

_LONG_FINGERPRINT = 64


@dataclass(frozen=True, slots=True, eq=False)
class Selection:
    """The columns in use, in order, and the same columns by how they are encoded."""

    summary: TableSummary
    columns: Array  # positions in the summary
    numbers: Array  # likewise
    categories: list[Column]
    ordinals: dict[str, list[str]]
    fingerprints: list[Column]
    warnings: list[Notice]

    @property
    def level_counts(self) -> dict[str, int]:
        """How many values each category has; at most, where they were too many to count."""
        return {column.name: _level_count(column, self.summary.rows) for column in self.categories}


def _level_count(column: Column, rows: int) -> int:
    if column.distinct is not None:
        return column.distinct
    span = (column.max or 0.0) - (column.min or 0.0)
    return int(min(rows, span + 1)) if column.whole else rows


def select_columns(
    summary: TableSummary, parameters: JobParameters, encoding: str, reserved: Mapping[str, str]
) -> Selection:
    """Resolve `columns`, `categories` and `ordinals` against the table."""
    _check_names(summary, parameters, reserved, encoding)
    arrays, ordinals = summary.arrays, parameters.ordinals or {}
    if encoding == "distances":
        return Selection(summary, np.arange(0), np.arange(0), [], {}, [], [])
    coded, warnings = _named(summary, [*(parameters.categories or ()), *ordinals]), []
    if parameters.columns is not None:
        columns = arrays.find(parameters.columns)
    else:
        taken = [name for name in (*reserved.values(), parameters.id_column) if name is not None]
        free = ~_named(summary, taken)
        columns = _default_columns(summary, free, coded, encoding)
        free[columns] = False
        warnings = _left_out_notices(summary.columns_at(np.flatnonzero(free)), summary.rows)
    if not len(columns):
        raise ProblemError(
            "no_features",
            "No column holds numbers to cluster on. "
            + "".join(notice.message + " " for notice in warnings[:2])
            + "If the file was misread, upload it with `delimiter`, `decimal` or `header`.",
        )
    fingerprints = []
    if encoding == "bits":
        candidates = summary.special_columns(columns[~coded[columns]])
        fingerprints = [column for column in candidates if column.fingerprint]
    rest = columns[~_named(summary, [column.name for column in fingerprints])[columns]]
    has_levels = (coded | arrays.is_text)[rest]
    levelled = summary.columns_at(rest[has_levels])
    return Selection(
        summary=summary,
        columns=columns,
        numbers=rest[~has_levels],
        categories=[column for column in levelled if column.name not in ordinals],
        ordinals={c.name: _checked_levels(c, ordinals) for c in levelled if c.name in ordinals},
        fingerprints=fingerprints,
        warnings=warnings,
    )


def _named(summary: TableSummary, names: list[str]) -> Array:
    """Whether each column is among these."""
    is_named = np.zeros(len(summary.columns), bool)
    if names:
        is_named[summary.arrays.find(names)] = True
    return is_named


def _check_names(
    summary: TableSummary,
    parameters: JobParameters,
    reserved: Mapping[str, str],
    encoding: str,
) -> None:
    lists = {
        "columns": parameters.columns or [],
        "categories": parameters.categories or [],
        "ordinals": list(parameters.ordinals or ()),
    }
    if encoding == "distances" and (given := [name for name in lists if lists[name]]):
        raise ProblemError(
            "invalid_columns", f"A matrix of distances has no columns to use. Remove `{given[0]}`."
        )
    singles = {"id_column": parameters.id_column, **reserved}
    fields = lists | {key: [name] for key, name in singles.items() if name is not None}
    for key, names in fields.items():
        if not names:
            continue
        positions = summary.arrays.find(names)
        if positions.min() < 0:
            raise unknown_column(names[positions.argmin()], summary.arrays.names, key)
        for column in [] if key == "columns" else summary.special_columns(positions):
            if column.type == "vector":
                raise ProblemError(
                    "wrong_column_type",
                    f"`{key}`: column {quoted(column.name)} holds lists. Name a column of single "
                    "values.",
                )
    for names in (lists["columns"], lists["categories"] + lists["ordinals"]):
        if len(set(names)) < len(names):
            raise ProblemError(
                "invalid_columns",
                f"Column {quoted(Counter(names).most_common(1)[0][0])} is named twice. Name it "
                "once in `columns`, and once at most in `categories` and `ordinals` together.",
            )


def _checked_levels(column: Column, ordinals: Mapping[str, list[str]]) -> list[str]:
    levels = [tidy(level) for level in ordinals[column.name]]
    if not levels or len(set(levels)) < len(levels):
        raise ProblemError(
            "invalid_columns",
            f"`ordinals`: list each level of column {quoted(column.name)} once, lowest first.",
        )
    return levels


def _default_columns(summary: TableSummary, free: Array, coded: Array, encoding: str) -> Array:
    arrays = summary.arrays
    wanted = coded | arrays.is_default
    if encoding == "mixed":
        wanted |= arrays.is_text & ~arrays.is_identifier & (arrays.missing < summary.rows)
    chosen = np.flatnonzero(wanted & free)
    if encoding == "bits":
        candidates = np.flatnonzero(free & ~coded)
        if fingerprint := _default_fingerprint(summary, candidates, alone=not len(chosen)):
            return arrays.find([fingerprint.name])
    return chosen


def _default_fingerprint(summary: TableSummary, candidates: Array, alone: bool) -> Column | None:
    """The only column of fingerprints. Ids and short codes can pass for hex, so they yield."""
    spelled = [column for column in summary.special_columns(candidates) if column.fingerprint]
    found = [column for column in spelled if not names_an_identifier(column.name)]
    long = [column for column in found if (column.size or 0) >= _LONG_FINGERPRINT]
    binary = [column for column in found if column.fingerprint == "binary"]
    yes_no = (summary.arrays.low == 0) & (summary.arrays.high == 1)
    yes_no &= ~_named(summary, [column.name for column in spelled])
    found = long or binary or (found if alone or not yes_no[candidates].any() else [])
    if len(found) > 1:
        raise ProblemError(
            "ambiguous_fingerprints",
            f"There are fingerprints in {name_columns([column.name for column in found])}. Name "
            "those to use in `columns`.",
        )
    return found[0] if found else None


def _left_out_notices(left: list[Column], rows: int) -> list[Notice]:
    if not left:
        return []
    reasons: dict[str, list[str]] = {}
    for column in left:
        reason = "identifier" if column.identifier else column.type
        reasons.setdefault("empty" if column.missing == rows else reason, []).append(column.name)
    listed = "; ".join(f"{name_columns(names)} ({reason})" for reason, names in reasons.items())
    message = f"Left out: {listed}. To use a column, name it in `columns`."
    faults = [column.unreadable for column in left if column.unreadable]
    return [
        Notice(code="columns_left_out", message=message),
        *(Notice(code="unreadable_cell", message=fault) for fault in faults[:5]),
    ]
