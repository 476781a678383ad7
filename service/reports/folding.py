"""A tree cut down to the merges that fit in a picture. Nothing here recurses."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.model import Model
from service.core.arrays import Bools, Floats, Ints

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
    count, heights = len(order), dendrogram[:, 2]
    labels, sizes = np.full(count, -1), np.ones(count, np.int32)  # both in leaf order
    if model.header.tree_of_clusters:
        labels, sizes = order, model.array("sizes")[order]
    elif model.has("labels"):
        labels = model.array("labels").take(order)
    splits = starts.take(dendrogram[:, 1].astype(np.intp))  # where each second child begins

    is_large, has_noise = count > _MOST_WHOLE_LEAVES, labels.min() < 0 <= labels.max()
    if is_large and has_noise:
        shown = labels >= 0
        before = np.concatenate([[0], np.cumsum(shown)])
        first, last = before[starts[count:]], before[starts[count:] + spans[count:]]
        splits = before[splits]
        kept = (first < splits) & (splits < last)  # both children hold a clustered row
        splits, heights = splits[kept], heights[kept]
        labels, sizes, order = labels[shown], sizes[shown], order[shown]

    is_between = (labels[:-1] != labels[1:]).take(splits - 1)
    cut = None if has_noise or model.header.tree_of_clusters else _cut(heights, is_between)
    if is_large:
        # Merges between clusters come first, since a density method may make them low down.
        ranked = np.flatnonzero(is_between)
        if not (has_noise and len(ranked)):
            late = max(0, len(splits) - len(ranked) - _FOLDED_TIPS)
            ranked = np.concatenate([late + np.flatnonzero(~is_between[late:]), ranked])
        merges = np.sort(ranked[1 - _FOLDED_TIPS :])
        splits, heights = splits[merges], heights[merges]

    tips = np.concatenate([[0], np.sort(splits)])
    lowest = np.minimum.reduceat(labels, tips)
    leaves = order[tips]
    if model.has("leaf_rows"):
        leaves = model.array("leaf_rows").searchsorted(leaves)
    return FoldedTree(
        leaves=np.where(np.diff(tips, append=len(order)) == 1, leaves, -1),
        sizes=np.add.reduceat(sizes, tips),
        labels=np.where(lowest == np.maximum.reduceat(labels, tips), lowest, -1),
        gaps=np.searchsorted(tips, splits) - 1,
        heights=heights,
        leaf_count=count,
        hidden_noise=count - len(order),
        cut=cut,
    )


def _cut(heights: Floats, is_between: Bools) -> float | None:
    """Midway between the merges within clusters and those between them, unless they overlap."""
    if not is_between.any():
        return None
    low, high = heights[~is_between].max(initial=0.0), heights[is_between].min()
    return float(low + (high - low) / 2) if low <= high else None
