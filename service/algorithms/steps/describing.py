"""Describe each cluster: its size, spread, distinguishing features and typical rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from service.algorithms.spec import Fit, Inputs
from service.core.arrays import Floats, Ints
from service.tables.features.preparation import Preparation

MOST_DESCRIBED = 1000
_TRAITS = 3
_TYPICAL_ROWS = 3
_LEAST_DEVIATIONS = 0.1  # a smaller gap from the overall mean sets nothing apart


def describe_clusters(
    fit: Fit, inputs: Inputs, numbering: Ints, id_column: str | None
) -> list[dict[str, Any]]:
    """The `clusters` member, in the caller's order."""
    from service.core.clusters import cluster_means, distances_from
    from service.core.traits import pool_others, summarize_distances

    members, features = fit.members, inputs.features
    labels, sizes = members["labels"], members["sizes"]
    described = (
        np.argsort(numbering) if len(sizes) <= MOST_DESCRIBED else _largest(sizes, numbering)
    )
    described = described[sizes[described] > 0]

    distances = members.get("distances") if fit.distances_describe else None
    traits: list[list[dict[str, Any]]] = [[] for _ in described]
    if features.preparation.encoding in ("numeric", "mixed") and len(described):
        means = members["centers"] if fit.centers_are_means else fit.means
        groups, counts, shown = labels, sizes, described
        if means is None:
            if len(sizes) > MOST_DESCRIBED:  # All of their means could outweigh the data.
                groups, counts = pool_others(labels, sizes, described)
                shown = np.arange(len(described))
            means = cluster_means(inputs.x, groups, len(counts))
        traits = _traits(inputs.x, groups, means, counts, shown, features.preparation)
        if distances is None and features.preparation.encoding == "numeric":
            distances = distances_from(inputs.x, groups, means)

    spreads, typical = summarize_distances(labels, distances, described, sizes, _TYPICAL_ROWS)
    found = typical[typical >= 0]
    found = found if features.rows is None else features.rows[found]
    names, numbers = inputs.table.row_names(id_column, found), found.tolist()
    ends = np.minimum(sizes[described], _TYPICAL_ROWS).cumsum().tolist()
    clusters = [
        {
            "label": label,
            "size": size,
            "spread": None if distances is None else spread,
            "distinguishing_features": its_traits,
            "typical_rows": names[start:end],
            "typical_row_numbers": numbers[start:end],
        }
        for label, size, spread, its_traits, (start, end) in zip(
            numbering[described].tolist(),
            sizes[described].tolist(),
            spreads.tolist(),
            traits,
            pairwise([0, *ends]),
            strict=True,
        )
    ]
    for key, member in (("name", "cluster_names"), ("shift", "shift")):
        if member in members:
            for cluster, index in zip(clusters, described, strict=True):
                cluster[key] = members[member][index]
    return clusters


def _largest(sizes: Ints, numbering: Ints) -> Ints:
    """The clusters worth describing when there are too many, in the caller's order."""
    cutoff = np.partition(sizes, -MOST_DESCRIBED)[-MOST_DESCRIBED]
    candidates = np.flatnonzero(sizes >= cutoff)
    chosen = candidates[np.lexsort((numbering[candidates], -sizes[candidates]))[:MOST_DESCRIBED]]
    return chosen[np.argsort(numbering[chosen])]


def _traits(
    x: Floats, labels: Ints, means: Floats, sizes: Ints, described: Ints, preparation: Preparation
) -> list[list[dict[str, Any]]]:
    from service.core.traits import contrast

    overall, _, gaps = contrast(x, labels, means, sizes)
    means, gaps = means[described], gaps[described]
    if preparation.encoding == "mixed":
        gaps[:, preparation.categorical] = 0  # the mean of category codes says nothing

    each, strength = np.arange(len(means)), np.abs(gaps)
    strongest = np.empty((min(_TRAITS, len(overall)), len(means)), np.intp)
    for features in strongest:
        strength[each, strength.argmax(axis=1, out=features)] = -1
    is_telling = np.abs(gaps[each, strongest].T) >= _LEAST_DEVIATIONS
    clusters, features = np.nonzero(is_telling)[0], strongest.T[is_telling]
    scale, offset, names = preparation.scale, preparation.offset, preparation.features
    traits = [
        {"feature": names[feature], "mean": mean, "overall_mean": usual, "deviations": gap}
        for feature, mean, usual, gap in zip(
            features.tolist(),
            (means[clusters, features] * scale[features] + offset[features]).tolist(),
            (overall * scale + offset)[features].tolist(),
            gaps[clusters, features].tolist(),
            strict=True,
        )
    ]
    ends = is_telling.sum(axis=1).cumsum().tolist()
    return [traits[start:end] for start, end in pairwise([0, *ends])]
