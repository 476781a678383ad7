"""A tree cut down to the merges that fit in a picture. Nothing here recurses."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.model import Model
from service.core.arrays import Bools, Floats, Ints

_MOST_WHOLE_LEAVES = 60
_FOLDED_TIPS = 32
_MOST_WALKED_MERGES = 1000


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
    dendrogram, order = model.array("dendrogram"), model.array("leaf_order")
    count, heights = len(order), dendrogram[:, 2]
    labels, sizes = (np.broadcast_to(value, count) for value in (-1, 1))  # both in leaf order
    if model.header.tree_of_clusters:
        labels, sizes = order, model.array("sizes")[order]
    elif model.has("labels"):
        labels = model.array("labels").take(order)

    is_large, has_noise = count > _MOST_WHOLE_LEAVES, labels.min() < 0 <= labels.max()
    if is_large and has_noise:
        shown = labels >= 0
        before = np.concatenate([[0], np.cumsum(shown)])
        first, splits, last = (before[places] for places in _merge_places(dendrogram))
        kept = (first < splits) & (splits < last)  # both children hold a clustered row
        splits, heights = splits[kept], heights[kept]
        labels, sizes, order = labels[shown], sizes[shown], order[shown]
    else:
        telling = _telling_splits(dendrogram, labels) if is_large else None
        splits = _merge_places(dendrogram)[1] if telling is None else telling

    earlier, heights = np.split(heights, [len(heights) - len(splits)])
    is_between = (labels[:-1] != labels[1:]).take(splits - 1)
    has_cut = not (has_noise or model.header.tree_of_clusters)
    cut = _cut(heights, is_between, earlier.max(initial=0.0)) if has_cut else None
    if is_large:
        # Merges between clusters come first, since a density method may make them low down.
        ranked = np.flatnonzero(is_between)
        if not (has_noise and len(ranked)):
            ranked = np.concatenate([np.flatnonzero(~is_between), ranked])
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


def _merge_places(dendrogram: Floats) -> tuple[Ints, Ints, Ints]:
    """In the leaf order: where each merge starts, where its second child starts, and its end."""
    from service.core.trees.dendrogram import leaf_spans

    (starts, spans), count = leaf_spans(dendrogram), len(dendrogram) + 1
    splits = starts.take(dendrogram[:, 1].astype(np.intp))
    return starts[count:], splits, starts[count:] + spans[count:]


def _telling_splits(dendrogram: Floats, labels: Ints) -> Ints | None:
    """The splits of the last few merges, if all earlier ones are within a cluster, as in a cut."""
    count, is_border = len(labels), labels[:-1] != labels[1:]
    if (borders := int(np.count_nonzero(is_border))) > _MOST_WALKED_MERGES:
        return None
    starts, splits = {2 * count - 2: 0}, []
    for merge in range(count - 2, max(-1, count - 2 - borders - _FOLDED_TIPS), -1):
        left, right = map(int, dendrogram[merge, :2])
        starts[left] = starts[count + merge]
        starts[right] = starts[left] + (int(dendrogram[left - count, 3]) if left >= count else 1)
        splits.append(starts[right])
    found = np.array(splits[::-1])
    return found if np.count_nonzero(is_border[found - 1]) == borders else None


def _cut(heights: Floats, is_between: Bools, highest_earlier: float) -> float | None:
    """Midway between the merges within clusters and those between them, unless they overlap."""
    if not is_between.any():
        return None
    low, high = heights[~is_between].max(initial=highest_earlier), heights[is_between].min()
    return float(low + (high - low) / 2) if low <= high else None
