"""The `silhouette` plot: how well each row fits its cluster, best first."""

import numpy as np
from matplotlib.collections import PolyCollection

from service.reports.palette import INK, color_of
from service.reports.plots.chart import Chart, name_axis
from service.reports.profiles import MOST_CLUSTERS, largest_clusters
from service.reports.subject import Subject
from service.reports.wording import shorten

_MOST_STEPS = 150  # of one cluster's outline
_LEAST_BAND = 0.16  # inches: room for a cluster's name
_GAP = 0.06


def silhouette_chart(subject: Subject) -> Chart:
    """One band for each of the largest clusters, thicker for more rows."""
    found, sizes = subject.silhouettes, subject.model.array("sizes")
    clusters = largest_clusters(subject.model, MOST_CLUSTERS)
    clusters = clusters[np.isin(clusters, found.labels)]
    bands = np.maximum(3.0 * sizes[clusters] / sizes[clusters].sum(), _LEAST_BAND)
    tops = np.cumsum(bands + _GAP) - bands
    height = float(tops[-1] + bands[-1] + _GAP)
    chart = Chart(f"Silhouette: {_score(found.mean)} on average", height + 0.6, list(found.notes))
    if len(clusters) < (held := np.count_nonzero(sizes)):
        chart.notes.append(f"The {len(clusters)} largest of {held:,} clusters.")
    chart.notes.append("The dashed line is the overall mean; each cluster's own is at the right.")

    axes = chart.figure.add_subplot()
    outlines, means, lowest = [], [], min(found.mean, 0.0)
    for label, top, band in zip(clusters.tolist(), tops, bands, strict=True):
        values = np.sort(found.values[found.labels == label])[::-1]
        means.append(_score(values.mean()))
        lowest = min(lowest, values[-1])
        steps = values[
            np.linspace(0, len(values) - 1, min(len(values), _MOST_STEPS)).round().astype(int)
        ]
        edges = np.linspace(top, top + band, len(steps) + 1)
        outlines.append(np.column_stack([np.r_[0, steps.repeat(2), 0], edges.repeat(2)]))
    colors = [color_of(label) for label in clusters.tolist()]
    axes.add_collection(PolyCollection(outlines, facecolors=colors, lw=0), autolim=False)
    axes.axvline(0, color=INK, lw=0.6)
    axes.axvline(found.mean, color=INK, lw=0.9, ls=(0, (4, 3)))
    axes.set(xlim=(lowest - 0.03, 1), ylim=(height, 0))
    axes.grid(axis="x")
    name_axis(axes.xaxis, "Silhouette of each row")

    names = [shorten(subject.cluster_name(label), 22) for label in clusters.tolist()]
    middles = (tops + bands / 2).tolist()
    chart.write_beside(axes, "left", dict(zip(middles, names, strict=True)))
    chart.write_beside(axes, "right", dict(zip(middles, means, strict=True)))
    return chart


def _score(value: float) -> str:
    return f"{value:z.2f}".replace("-", "−")
