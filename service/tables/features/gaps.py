"""The policies for missing values: which rows stay, and what fills their gaps."""

from typing import NamedTuple

import numpy as np

from service.contract.base import Notice
from service.contract.parameters import MissingPolicy
from service.contract.problem import ProblemError
from service.tables.blocks import STRIPE_VALUES, Array, map_ahead, row_blocks
from service.tables.features.encoder import Encoder, Recipe
from service.tables.features.plan import MISSING_CHOICES, Encoding
from service.tables.messages import name_columns, quoted
from service.tables.statistics import Statistics, column_quantiles


class Sifted(NamedTuple):
    """What a policy makes of a table's rows."""

    kept: Array | None  # None for all
    dropped: Array | None
    warnings: list[Notice]


def sift_rows(
    encoder: Encoder, policy: MissingPolicy, encoding: Encoding, id_column: str | None
) -> Sifted:
    """Keep or drop each row that has gaps, or refuse them."""
    if not encoder.has_gaps:
        return Sifted(None, None, [])
    table, counted = encoder.table, _counted_features(encoder.recipe)
    features, fills = int(counted.sum()), policy in ("mean", "median") and encoding != "bits"
    skips = not fills and policy != "drop" and encoding == "mixed"
    most_gaps = features // 2 if fills else features - 1 if skips else 0
    kept, dropped, gappy, columns = _split_rows(encoder, counted, most_gaps)
    if columns and not (fills or skips or policy == "drop"):
        raise ProblemError(
            "missing_values",
            f"Values are missing in {name_columns(columns)}, in "
            f"{table.describe_rows(id_column, dropped)}. Fill them in, or fit again: "
            + MISSING_CHOICES,
        )
    warnings = []
    if len(dropped):
        reason = f"values are missing in {name_columns(columns)}"
        if fills or skips:
            reason = (
                "over half of the features are missing" if fills else "every feature is missing"
            )
        place = table.describe_rows(id_column, dropped)
        message = f"Left out and labelled -1, because {reason}: {place}."
        warnings.append(Notice(code="rows_dropped", message=message))
    if fills and len(gappy):
        place = table.describe_rows(id_column, gappy)
        message = f"Missing values were filled in with their column's {policy} in {place}."
        warnings.append(Notice(code="values_filled", message=message))
    return Sifted(kept, dropped, warnings) if len(dropped) else Sifted(None, None, warnings)


def _counted_features(recipe: Recipe) -> Array:
    """Whether a gap in each feature counts. A category counts once, however wide it is."""
    owners = recipe.owners
    is_category = recipe.among(recipe.categories)[owners]
    counted: Array = ~is_category | np.append(True, owners[1:] != owners[:-1])
    return counted


def _split_rows(
    encoder: Encoder, counted: Array, most_gaps: int
) -> tuple[Array, Array, Array, list[str]]:
    """The rows kept for having at most so many gaps, those dropped, those kept with gaps, and the
    columns that have any."""
    recipe, dtype = encoder.recipe, encoder.table.matrix.dtype
    anywhere, all_count = np.zeros(encoder.width, bool), counted.all()

    def split(part: slice) -> tuple[Array, Array, Array]:
        count = part.stop - part.start
        cells = np.flatnonzero(np.isnan(encoder.block(part, count, dtype)))
        rows = cells // encoder.width
        cells -= rows * encoder.width
        anywhere[cells] = True
        gaps = np.bincount(rows if all_count else rows[counted[cells]], minlength=count)
        is_kept = gaps <= most_gaps
        groups = is_kept, ~is_kept, is_kept & (gaps > 0)
        kept, dropped, gappy = (np.flatnonzero(group) + part.start for group in groups)
        return kept, dropped, gappy

    stripes = row_blocks(encoder.table.summary.rows, encoder.width + 4, STRIPE_VALUES)
    kept, dropped, gappy = map(np.concatenate, zip(*map_ahead(split, stripes), strict=True))
    columns = [recipe.columns[owner] for owner in np.unique(recipe.owners[anywhere]).tolist()]
    return kept, dropped, gappy, columns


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
