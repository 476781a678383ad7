"""A tree cut down to the merges that fit in a picture. Nothing here recurses."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.model import Model
from service.core.arrays import Floats, Ints

_MOST_WHOLE_LEAVES = 60
_FOLDED_TIPS = 32


@dataclass(frozen=True, slots=True, eq=False)
class FoldedTree:
    """m tips, each a run of the leaf order, and the m − 1 merges between neighbouring tips."""

    leaves: Ints  # (m,) the tip's one leaf, or -1 where it stands for several
    sizes: Ints  # (m,) its rows
    labels: Ints  # (m,) the cluster of all of them, or -1
    gaps: Ints  # (m − 1,) in the order of merging: the merge closes the gap after this tip
    heights: Floats  # (m − 1,)
    leaf_count: int
    hidden_noise: int  # rows in no cluster that were left out
    cut: float | None  # a height that parts the clusters, if there is one


def fold(model: Model) -> FoldedTree:
    """The whole of a small tree, or the last merges of a large one.

    Where there is noise, the last merges only add stray rows one by one. So a folded tree then
    leaves the noise out, and shows how the clusters join.
    """
    from service.core.trees.dendrogram import leaf_spans

    dendrogram, order = model.array("dendrogram"), model.array("leaf_order")
    starts, spans = leaf_spans(dendrogram)
    count = len(order)
    labels, sizes = np.full(count, -1), np.ones(count, np.int64)  # both in leaf order
    if model.header.tree_of_clusters:
        labels, sizes = order, model.array("sizes")[order]
    elif model.has("labels"):
        labels = model.array("labels")[order]

    is_large = count > _MOST_WHOLE_LEAVES
    shown = labels >= 0 if is_large and labels.max() >= 0 else np.ones(count, np.bool_)
    before = np.concatenate([[0], np.cumsum(shown)])
    splits = starts[dendrogram[:, 1].astype(np.intp)]  # where each merge's second child begins
    first, last = starts[count:], starts[count:] + spans[count:]
    merges = np.flatnonzero((before[first] < before[splits]) & (before[splits] < before[last]))
    if is_large:
        # Merges between clusters come first, since a density method may make them low down.
        borders = np.cumsum(np.diff(labels[shown], prepend=0) != 0)
        is_between = borders[before[first[merges]]] < borders[before[last[merges]] - 1]
        ranked = merges[is_between]
        if shown.all() or not len(ranked):
            ranked = np.concatenate([merges[~is_between], ranked])
        merges = np.sort(ranked[1 - _FOLDED_TIPS :])

    leaf_at = np.empty(count, np.intp)
    leaf_at[starts[:count]] = np.arange(count)
    bounds = np.sort(before[splits[merges]])
    tips = np.concatenate([[0], bounds])
    lowest = np.minimum.reduceat(labels[shown], tips)
    return FoldedTree(
        leaves=np.where(np.diff(tips, append=before[-1]) == 1, leaf_at[shown][tips], -1),
        sizes=np.add.reduceat(sizes[shown], tips),
        labels=np.where(lowest == np.maximum.reduceat(labels[shown], tips), lowest, -1),
        gaps=np.searchsorted(bounds, before[splits[merges]]),
        heights=dendrogram[merges, 2],
        leaf_count=count,
        hidden_noise=count - int(before[-1]),
        cut=None if model.header.tree_of_clusters else _cut(dendrogram[:, 2], splits, labels),
    )


def _cut(heights: Floats, splits: Ints, labels: Ints) -> float | None:
    """Midway between the merges within clusters and those between them, unless they overlap."""
    between = labels[splits - 1] != labels[splits]
    if labels.min() < 0 or not between.any():
        return None
    low, high = heights[~between].max(initial=0.0), heights[between].min()
    return float(low + (high - low) / 2) if low <= high else None
