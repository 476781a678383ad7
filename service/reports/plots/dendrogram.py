"""The `dendrogram` plot. It lies on its side, so that long names can be read."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from service.algorithms.usage import leaf_namer
from service.reports.coloring import by_cluster
from service.reports.folding import FoldedTree, fold
from service.reports.palette import INK, MUTED, color_of
from service.reports.plots.chart import Chart, name_axis
from service.reports.subject import Subject
from service.reports.wording import count, number, shorten

_TIP_HEIGHT = 0.145  # inches


def dendrogram_chart(subject: Subject) -> Chart:
    """The tree, coloured by cluster, with the cut that gave the clusters."""
    tree = fold(subject.model)
    tips = len(tree.sizes)
    noun = "cluster" if subject.model.header.tree_of_clusters else "row"
    chart = Chart(f"Dendrogram of {count(tree.leaf_count, noun)}", 1.2 + _TIP_HEIGHT * max(tips, 8))
    if tips < tree.leaf_count - tree.hidden_noise:
        chart.notes.append(f"Folded to its top {count(tips - 1, 'merge')}.")
    if tree.hidden_noise:
        chart.notes.append(f"Left out: {count(tree.hidden_noise, 'row')} in no cluster.")
    axes = chart.figure.add_subplot()
    _draw_branches(axes, tree)

    coloring = by_cluster(subject, tree.labels)
    legend = [(code, name) for code, name in coloring.legend if code >= 0 and noun == "row"]
    chart.notes += coloring.notes
    chart.add_legend([({"color": coloring.colors[c], "lw": 2.5}, n) for c, n in legend])
    chart.write_beside(axes, "left", dict(enumerate(_tip_names(subject, tree, not legend))), 8)

    top = float(tree.heights.max(initial=0.0))
    cut = tree.cut if subject.cut_height is None else subject.cut_height
    if cut is not None and cut <= 2 * top:
        axes.axvline(cut, color=INK, lw=0.9, ls=(0, (4, 3)))
        clusters = count(subject.members["k"], "cluster")
        chart.notes.append(f"The dashed line, at {number(cut)}, cuts it into {clusters}.")
        top = max(top, cut)
    axes.set(xlim=(-top / 100, top * 1.03) if top else (-0.01, 1), ylim=(tips - 0.3, -0.7))
    axes.grid(axis="x")
    name_axis(axes.xaxis, "Height at which two groups merge")
    return chart


def _draw_branches(axes: Axes, tree: FoldedTree) -> None:
    """Replay the merges. Each joins the group that ends at a gap to the one that starts there."""
    # A group is its first and last tip, the place and height of its stem, and its cluster.
    groups = [(tip, tip, float(tip), 0.0, label) for tip, label in enumerate(tree.labels.tolist())]
    lines, labels = [], []
    for gap, height in zip(tree.gaps.tolist(), tree.heights.tolist(), strict=True):
        upper, lower = groups[gap], groups[gap + 1]
        label = upper[4] if upper[4] == lower[4] else -1
        for _, _, place, start, own_label in (upper, lower):
            lines.append([(start, place), (height, place)])
            labels.append(own_label)
        lines.append([(height, upper[2]), (height, lower[2])])
        labels.append(label)
        merged = (upper[0], lower[1], (upper[2] + lower[2]) / 2, height, label)
        groups[upper[0]] = groups[lower[1]] = merged

    def colors(of: list[int]) -> list[str]:
        return [MUTED if label < 0 else color_of(label) for label in of]

    axes.add_collection(
        LineCollection(lines, colors=colors(labels), linewidths=1.3, capstyle="projecting")
    )
    areas = 9 + 60 * np.sqrt((tree.sizes - 1).clip(0) / max(tree.sizes.max(), 30))
    places = np.arange(len(areas))
    axes.scatter(
        0 * places, places, areas, colors(tree.labels.tolist()), lw=0, zorder=3, clip_on=False
    )


def _tip_names(subject: Subject, tree: FoldedTree, with_cluster: bool) -> list[str]:
    model, names = subject.model, []
    of_rows = not model.header.tree_of_clusters
    ids = iter(leaf_namer(model)(tree.leaves[tree.leaves >= 0]))
    prefix = "" if "leaf_names" in model.tensors else "row "
    for leaf, size, label in zip(tree.leaves, tree.sizes, tree.labels.tolist(), strict=True):
        name = prefix + shorten(next(ids), 28) if of_rows and leaf >= 0 else count(size, "row")
        if with_cluster and label >= 0:
            name = f"{shorten(subject.cluster_name(label), 20)} · {name}"
        names.append(name)
    return names
