"""Learn a preparation from a job's own rows.

Each step is learned from the outcome of those before it. The rows are then transformed like any
others, so a row always gives the same bits.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson

from service.contract.parameters import Scale
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.features.encoder import Encoder, Recipe
from service.tables.features.gaps import fill_values, sift_rows
from service.tables.features.plan import FeaturePlan
from service.tables.features.preparation import Features, Preparation, check_range
from service.tables.spelling import Markers
from service.tables.statistics import (
    LARGEST,
    Statistics,
    column_quantiles,
    column_statistics,
    weighted_statistics,
)
from service.tables.table import Table

_MOST_NAME_BYTES = 12_000_000  # Escaping may double them.


def prepare(table: Table, plan: FeaturePlan, scratch: Path | None) -> Features:
    """Carry out a plan. Given a folder `scratch`, large features live in a nameless file there."""
    levels = {name: table.levels(name) for name in plan.categories}
    preparation = _unfitted(table, plan, {name: names for name, (_, names) in levels.items()})
    if plan.encoding == "distances":
        return Features(table.matrix, None, preparation, [])
    codes = {name: its_codes for name, (its_codes, _) in levels.items()}
    encoder = Encoder(preparation.recipe, table, Markers(), codes)
    rows, dropped, warnings = sift_rows(encoder, plan.missing, plan.encoding, plan.id_column)
    if rows is not None and not len(rows):
        raise ProblemError(
            "missing_values",
            "No row is left once those with missing values are dropped. Leave the emptiest "
            "columns out of `columns`, or set `missing` to `mean` or `median`.",
        )
    x, weights = preparation.transform(encoder, rows, scratch), _frequencies(table, plan, rows)
    if plan.missing in ("mean", "median") and plan.encoding != "bits":
        statistics = _statistics(x, table, weights)
        fill = fill_values(x, statistics, plan.missing, encoder, preparation.categorical, weights)
        preparation = replace(preparation, fill=fill)
        if encoder.has_gaps:
            del x  # so that two copies are never held
            x = preparation.transform(encoder, rows, scratch)
    if plan.scale != "none":
        offset, scale = _fit_scaling(x, _statistics(x, table, weights), plan.scale, weights)
        preparation = replace(preparation, offset=offset, scale=scale)
        del x
        x = preparation.transform(encoder, rows, scratch)
        if plan.scale == "robust":
            check_range(x, preparation, table, rows)
    return Features(x, rows, preparation, warnings, dropped)


def _statistics(x: Array, table: Table, weights: Array | None) -> Statistics:
    plain = table.statistics if x is table.matrix else column_statistics(x)
    return plain if weights is None else weighted_statistics(x, plain, weights)


def _frequencies(table: Table, plan: FeaturePlan, rows: Array | None) -> Array | None:
    """How many copies each row counts as. Fractional weights are brought to a mean of 1.

    Invalid weights are ignored here: the algorithm that takes them refuses them.
    """
    if plan.weight_column is None:
        return None
    weights = table.numbers(plan.weight_column)[slice(None) if rows is None else rows]
    if not (weights.min() >= 0 and 0 < weights.max() < LARGEST):
        return None
    return weights / weights[weights > 0].mean() if (weights % 1).any() else weights


def _unfitted(table: Table, plan: FeaturePlan, categories: dict[str, list[str]]) -> Preparation:
    arrays = table.summary.arrays
    positions = arrays.find(plan.columns)
    special = table.summary.special_columns(positions)
    point, comma = arrays.has_point[positions].any(), arrays.has_comma[positions].any()
    in_feature_order = len(positions) == len(arrays.names) and (
        table.named or plan.columns == arrays.names
    )
    recipe = Recipe(
        columns=plan.columns,
        one_hot=plan.encoding != "mixed",
        sizes={
            column.name: column.size
            for column in special
            if column.size and (column.type == "vector" or column.name in plan.fingerprints)
        },
        categories=categories,
        ordinals=plan.ordinals,
        fingerprints=plan.fingerprints,
        decimal=None if point == comma else "." if point else ",",
        units={column.name: column.unit for column in special if column.unit},
        optional=arrays.names_at(positions[arrays.missing[positions] > 0]),
        table_width=len(arrays.names),
        positions=None if in_feature_order else positions.tolist(),
    )
    _check_name_lengths(recipe)
    width = int(recipe.widths.sum())
    categorical = np.zeros(width, bool)
    if plan.encoding == "mixed":
        unordered = arrays.is_boolean[positions] | recipe.among(recipe.categories)
        categorical = np.repeat(unordered, recipe.widths)
    return Preparation(
        encoding=plan.encoding,
        recipe=recipe,
        dtype="float32" if plan.itemsize == 4 else "float64",
        offset=np.zeros(width),
        scale=np.ones(width),
        categorical=categorical,
        missing=plan.missing,
        missing_values=table.markers.texts,
        id_column=plan.id_column,
    )


def _check_name_lengths(recipe: Recipe) -> None:
    """Every answer about the job repeats the names, and every use of its model parses them."""
    size = len(orjson.dumps([recipe.feature_names, recipe.categories]))
    if size > _MOST_NAME_BYTES:
        raise ProblemError(
            "features_too_large",
            f"The names of the columns and of their categories take {size:,} bytes, and a model "
            f"holds {_MOST_NAME_BYTES:,}. Leave free text out of `columns`, or shorten the names.",
        )


def _fit_scaling(
    x: Array, statistics: Statistics, method: Scale, weights: Array | None
) -> tuple[Array, Array]:
    """Offset and scale. A constant column is only shifted."""
    if method == "standard":
        offset, scale = statistics.mean, statistics.std
    elif method == "minmax":
        offset, scale = statistics.low, statistics.high - statistics.low
    else:
        lower, offset, upper = column_quantiles(x, [0.25, 0.5, 0.75], weights)
        scale = np.where(upper > lower, upper - lower, statistics.std)
    return offset, np.where(scale > 0, scale, 1.0)
