"""The policies for missing values: which rows stay, and what fills their gaps."""

import numpy as np

from service.contract.base import Notice
from service.contract.parameters import MissingPolicy
from service.contract.problem import ProblemError
from service.tables.blocks import Array
from service.tables.features.encoder import Encoder
from service.tables.features.plan import MISSING_CHOICES, Encoding
from service.tables.messages import name_columns, quoted
from service.tables.statistics import Statistics, column_quantiles


def kept_rows(
    encoder: Encoder, policy: MissingPolicy, encoding: Encoding, id_column: str | None
) -> tuple[Array | None, Array | None, list[Notice]]:
    """The rows that the policy keeps and drops, or None if it keeps all, and what to tell."""
    if not encoder.has_gaps:
        return None, None, []
    gaps, features, columns = _count_gaps(encoder)
    if not columns:
        return None, None, []
    table, fills = encoder.table, policy in ("mean", "median") and encoding != "bits"
    if fills:
        dropped, reason = gaps * 2 > features, "over half of the features are missing"
    elif policy == "drop":
        dropped, reason = gaps > 0, f"values are missing in {name_columns(columns)}"
    elif encoding == "mixed":
        dropped, reason = gaps == features, "every feature is missing"
    else:
        raise ProblemError(
            "missing_values",
            f"Values are missing in {name_columns(columns)}, in "
            f"{table.describe_rows(id_column, np.flatnonzero(gaps))}. Fill them in, or fit again: "
            + MISSING_CHOICES,
        )
    warnings = []
    if len(dropped_rows := np.flatnonzero(dropped)):
        place = table.describe_rows(id_column, dropped_rows)
        message = f"Left out and labelled -1, because {reason}: {place}."
        warnings.append(Notice(code="rows_dropped", message=message))
    if fills and len(filled := np.flatnonzero((gaps > 0) & ~dropped)):
        place = table.describe_rows(id_column, filled)
        message = f"Missing values were filled in with their column's {policy} in {place}."
        warnings.append(Notice(code="values_filled", message=message))
    if not len(dropped_rows):
        return None, None, warnings
    return np.flatnonzero(~dropped), dropped_rows, warnings


def _count_gaps(encoder: Encoder) -> tuple[Array, int, list[str]]:
    """Each row's missing features, out of how many, and the columns with any.

    A category counts once, however many one-hot features it has.
    """
    recipe, owners = encoder.recipe, encoder.recipe.owners
    is_category = recipe.among(recipe.categories)[owners]
    counted = ~is_category | np.append(True, owners[1:] != owners[:-1])

    def count(block: Array) -> Array:
        rows, features = np.divmod(np.flatnonzero(np.isnan(block)), block.shape[1])
        anywhere[features] = True
        return np.bincount(rows[counted[features]], minlength=len(block)).astype(np.int32)

    anywhere = np.zeros(encoder.width, bool)
    counts = list(encoder.map_blocks(count, encoder.table.matrix.dtype, None))
    columns = [recipe.columns[owner] for owner in np.unique(owners[anywhere]).tolist()]
    return np.concatenate(counts), int(counted.sum()), columns


def fill_values(
    x: Array,
    statistics: Statistics,
    policy: MissingPolicy,
    encoder: Encoder,
    categorical: Array,
    weights: Array | None,
) -> Array:
    """Each feature's mean or median. A category's median is its most frequent level."""
    if not statistics.count.all():
        name = encoder.recipe.columns[encoder.recipe.owners[statistics.count.argmin()]]
        raise ProblemError(
            "empty_column",
            f"Column {quoted(name)} has no values in the rows that are kept. Leave it out of "
            "`columns`.",
        )
    fill, recipe = statistics.mean.copy(), encoder.recipe
    if policy == "median":
        fill = column_quantiles(x, [0.5], weights)[0]
        for owner in np.flatnonzero(recipe.among(recipe.categories if recipe.one_hot else ())):
            levels = np.flatnonzero(recipe.owners == owner)
            fill[levels] = levels == levels[statistics.mean[levels].argmax()]
    for feature in np.flatnonzero(categorical):
        codes = x[:, feature]
        fill[feature] = np.bincount(codes[codes == codes].astype(np.intp)).argmax()
    return fill
