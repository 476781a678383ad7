"""How the mean of each feature differs between the largest clusters."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.model import Model
from service.core.arrays import Floats, Ints
from service.reports.rows import Rows
from service.tables.features.preparation import Preparation

MOST_CLUSTERS = 20
_MOST_VALUES = 2**24
_MOST_LEVELS = 12  # of one category
_MOST_SAMPLED_VALUES = 2**22


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """Means in the upload's units; NaN where a cluster has no value."""

    clusters: Ints  # (c,) their labels
    features: list[str]
    shares: set[str]  # the features whose means are shares of rows
    means: Floats  # (c, d)
    overall: Floats  # (d,) over all clustered rows
    spread: Floats  # (d,) standard deviations
    deviations: Floats  # (c, d) the gaps from `overall`, in standard deviations
    notes: list[str]


def largest_clusters(model: Model, most: int) -> Ints:
    """The labels, ascending, of the `most` largest clusters that hold rows."""
    sizes = model.array("sizes")
    largest = np.argsort(-sizes, kind="stable")[:most]
    return np.sort(largest[sizes[largest] > 0])


def share_features(preparation: Preparation) -> set[str]:
    """The features that are 1 for yes and 0 for no."""
    if preparation.encoding == "bits":
        return set(preparation.features)
    categories = preparation.recipe.categories
    return {f"{name}={level}" for name, levels in categories.items() for level in levels}


def profile_of(rows: Rows) -> Profile:
    """The profile of the `MOST_CLUSTERS` largest clusters."""
    from service.core.clusters import cluster_means
    from service.core.traits import contrast, pool_others

    model, preparation = rows.model, rows.model.preparation
    sizes = model.array("sizes")
    is_plain = preparation.encoding == "numeric"
    fits = is_plain and sizes.sum() * len(preparation.offset) <= _MOST_VALUES
    budget = _MOST_VALUES if fits else _MOST_SAMPLED_VALUES
    sample = rows.sample(rows.most_rows(budget, budget), np.flatnonzero(sizes))
    x, features, shares = sample.x, preparation.features, share_features(preparation)
    if preparation.encoding == "bits":
        x = preparation.restore(x)
    elif preparation.encoding == "mixed":
        x, features, shares = _with_indicators(x, preparation)

    # The other clusters count as one, which is enough for the overall mean and spread.
    clusters = largest_clusters(model, MOST_CLUSTERS)
    groups, group_sizes = pool_others(sample.labels, sizes, clusters)
    means = cluster_means(x, groups, len(group_sizes))
    overall, spread, deviations = contrast(x, groups, means, group_sizes)
    means, deviations = means[:-1], deviations[:-1]
    if is_plain:
        means, overall = preparation.restore(means), preparation.restore(overall)
        spread = spread * preparation.scale
    return Profile(clusters, features, shares, means, overall, spread, deviations, sample.notes)


def _with_indicators(x: Floats, preparation: Preparation) -> tuple[Floats, list[str], set[str]]:
    """Replace each column of category codes by a yes/no column for each frequent level."""
    columns: dict[str, Floats] = {}
    shares = set()
    for name, values, is_code in zip(
        preparation.features, x.T, preparation.categorical, strict=True
    ):
        levels = preparation.recipe.categories.get(name)
        if levels is None:
            columns[name] = values
            shares |= {name} if is_code else set()
            continue
        gaps = np.isnan(values)
        counts = np.bincount(values[~gaps].astype(np.intp), minlength=len(levels))
        for code in np.sort(np.argsort(-counts[: len(levels)])[:_MOST_LEVELS]):
            columns[f"{name}={levels[code]}"] = np.where(gaps, np.nan, values == code)
            shares.add(f"{name}={levels[code]}")
    return np.column_stack(list(columns.values())), list(columns), shares
