"""Choosing a job's columns, and the part that each one plays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from service.contract.base import Notice
from service.contract.dataset import Column, TableSummary
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.tables.messages import name_columns, quoted
from service.tables.spelling import names_an_identifier, tidy
from service.tables.table import is_default_feature, unknown_column

_LONG_FINGERPRINT = 64


@dataclass(slots=True)
class Selection:
    """The columns in use, in order, and the same columns by how they are encoded."""

    columns: list[Column] = field(default_factory=list)
    numbers: list[Column] = field(default_factory=list)
    categories: list[Column] = field(default_factory=list)
    ordinals: dict[str, list[str]] = field(default_factory=dict)
    fingerprints: list[Column] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def select_columns(
    summary: TableSummary, parameters: JobParameters, encoding: str, reserved: Mapping[str, str]
) -> Selection:
    """Resolve `columns`, `categories` and `ordinals` against the table."""
    known = {column.name: column for column in summary.columns}
    _check_names(known, parameters, reserved, encoding)
    selection = Selection()
    if encoding == "distances":
        return selection
    coded = {*(parameters.categories or ()), *(parameters.ordinals or ())}
    if parameters.columns is not None:
        selection.columns = [known[name] for name in parameters.columns]
    else:
        taken = {*reserved.values(), parameters.id_column}
        free = [column for column in summary.columns if column.name not in taken]
        selection.columns = _default_columns(free, summary.rows, coded, encoding)
        selection.warnings = _left_out_notices(free, selection.columns, summary.rows)
    if not selection.columns:
        raise ProblemError(
            "no_features",
            "No column holds numbers to cluster on. "
            + "".join(notice.message + " " for notice in selection.warnings[:2])
            + "If the file was misread, upload it with `delimiter`, `decimal` or `header`.",
        )
    for column in selection.columns:
        if parameters.ordinals and column.name in parameters.ordinals:
            selection.ordinals[column.name] = _checked_levels(column, parameters.ordinals)
        elif column.name in coded:
            selection.categories.append(column)
        elif encoding == "bits" and column.fingerprint:
            selection.fingerprints.append(column)
        elif column.type == "text":
            selection.categories.append(column)
        else:
            selection.numbers.append(column)
    return selection


def _check_names(
    known: Mapping[str, Column],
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
        for name in names:
            if name not in known:
                raise unknown_column(name, list(known), key)
            if key != "columns" and known[name].type == "vector":
                raise ProblemError(
                    "wrong_column_type",
                    f"`{key}`: column {quoted(name)} holds lists. Name a column of single values.",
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


def _default_columns(free: list[Column], rows: int, coded: set[str], encoding: str) -> list[Column]:
    def is_default(column: Column) -> bool:
        text = encoding == "mixed" and column.type == "text" and not column.identifier
        wanted = column.name in coded or (text and column.missing < rows)
        return wanted or is_default_feature(column, rows)

    chosen = [column for column in free if is_default(column)]
    if encoding == "bits":
        candidates = [column for column in free if column.name not in coded]
        if fingerprint := _default_fingerprint(candidates, alone=not chosen):
            return [fingerprint]
    return chosen


def _default_fingerprint(columns: list[Column], alone: bool) -> Column | None:
    """The only column of fingerprints. Ids and short codes can pass for hex, so they yield."""
    found = [c for c in columns if c.fingerprint and not names_an_identifier(c.name)]
    long = [column for column in found if (column.size or 0) >= _LONG_FINGERPRINT]
    binary = [column for column in found if column.fingerprint == "binary"]
    yes_no = any(
        column.min == 0 and column.max == 1 and not column.fingerprint for column in columns
    )
    found = long or binary or (found if alone or not yes_no else [])
    if len(found) > 1:
        raise ProblemError(
            "ambiguous_fingerprints",
            f"There are fingerprints in {name_columns([column.name for column in found])}. Name "
            "those to use in `columns`.",
        )
    return found[0] if found else None


def _left_out_notices(free: list[Column], chosen: list[Column], rows: int) -> list[Notice]:
    if len(chosen) == len(free):
        return []
    used = {column.name for column in chosen}
    left = [column for column in free if column.name not in used]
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
