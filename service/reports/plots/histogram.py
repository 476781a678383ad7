"""The `clusters` plot on one axis: a histogram, with the centres and the fitted density."""

import numpy as np
from matplotlib.axes import Axes

from service.core.arrays import Bools, Floats
from service.reports.coloring import Coloring
from service.reports.palette import INK
from service.reports.plots.chart import LINE_HEIGHT, Chart, Key, name_axis
from service.reports.subject import Subject
from service.reports.views import View

_MOST_BINS = 100
_MOST_MARKED = 40  # clusters whose own centres and curves are drawn
_CURVE_POINTS = 400
_DENSITY: Key = {"color": INK, "lw": 1.4}


def draw_histogram(
    chart: Chart, subject: Subject, view: View, coloring: Coloring, inside: Bools
) -> None:
    """Bars of the rows that are `inside`, stacked by colour."""
    axes = chart.figure.add_subplot()
    values, weights = view.points[inside, 0], view.sample.weights[inside]
    codes = coloring.codes[inside]
    edges = _bin_edges(values)
    bins, step = len(edges) - 1, edges[1] - edges[0]
    places = np.clip(((values - edges[0]) / step).astype(np.intp), 0, bins - 1)
    layers = len(coloring.colors)
    counts = np.bincount(codes % layers * bins + places, weights, layers * bins)
    stack = np.zeros(bins)
    for color, layer in zip(coloring.colors, counts.reshape(layers, bins), strict=True):
        if layer.any():
            axes.stairs(stack + layer, edges, baseline=stack, fill=True, color=color, lw=0)
            stack = stack + layer
    axes.vlines(edges[1:-1], 0, np.minimum(stack[1:], stack[:-1]), colors="white", lw=0.5)

    legend: list[tuple[Key, str]] = [
        ({"color": coloring.colors[code], "lw": 6, "solid_capstyle": "butt"}, name)
        for code, name in coloring.legend
    ]
    tallest = max(stack.max(), 1.0)
    if view.centers is not None and view.covariances is not None:
        model = subject.model
        shares = model.array("weights") if model.has("weights") else np.ones(1)
        spreads = np.sqrt(np.maximum(view.covariances[:, 0, 0], 0)) / step
        means = (view.centers[:, 0] - edges[0]) / step
        if spreads.any():
            peak = _draw_density(axes, edges, means, spreads, shares * weights.sum())
            legend.append((_DENSITY, "Fitted density"))
            tallest = np.clip(peak, tallest, 1.5 * tallest)
    if view.centers is not None and len(view.centers) <= _MOST_MARKED:
        _mark_centers(
            axes,
            view.centers[:, 0].clip(edges[0] - step / 2, edges[-1] + step / 2),
            numbered=subject.model.has("labels"),
        )
        chart.room["top"] += LINE_HEIGHT / 2
        chart.notes.append(
            "Dotted lines mark the centres." if len(view.centers) > 1 else "The mean is dotted."
        )
    axes.set(xlim=(edges[0] - step, edges[-1] + step), ylim=(0, 1.06 * tallest))
    axes.grid(axis="y")
    name_axis(axes.xaxis, view.axis_names[0])
    name_axis(axes.yaxis, "Rows", whole=True)
    chart.add_legend(legend)


def _bin_edges(values: Floats) -> Floats:
    """Equal bins. For whole numbers each holds equally many of them, or the bars would comb."""
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    bins = int(np.clip(2.5 * np.sqrt(len(values)), 10, _MOST_BINS))
    step = (high - low) / bins
    if high == low or (high - low < 1e6 and np.abs(values - values.round()).max() < 1e-6):
        step, low = max(1.0, np.ceil(step)), low - 0.5
        bins = int((high - low) // step) + 1
    return np.asarray(low + max(step, abs(low) * 1e-12) * np.arange(bins + 1))


def _draw_density(axes: Axes, edges: Floats, means: Floats, spreads: Floats, rows: Floats) -> float:
    """Draw the expected rows per bin, and return its peak. The unit is one bin."""
    means, rows, spreads = means[spreads > 0], rows[spreads > 0], spreads[spreads > 0]
    grid = np.linspace(-1, len(edges), _CURVE_POINTS)
    is_few = len(means) <= _MOST_MARKED
    if is_few:  # A narrow normal must not slip between the points.
        grid = np.union1d(grid, means + np.linspace(-4, 4, 33)[:, None] * spreads)
    gaps = np.minimum(np.abs(grid[:, None] - means) / spreads, 40)
    parts = rows * np.exp(-(gaps**2) / 2) / (spreads * np.sqrt(2 * np.pi))
    x = edges[0] + grid * (edges[1] - edges[0])
    if is_few and len(means) > 1:
        axes.plot(x, parts, color=INK, lw=0.7, ls="--")
    axes.plot(x, parts.sum(axis=1), **_DENSITY)
    return float(parts.sum(axis=1).max())


def _mark_centers(axes: Axes, centers: Floats, numbered: bool) -> None:
    along_top = axes.get_xaxis_transform()
    axes.vlines(centers, 0, 1, transform=along_top, colors=INK, lw=0.8, linestyles=":")
    if numbered:
        for label, center in enumerate(centers):
            axes.annotate(str(label), (center, 1), xycoords=along_top, ha="center", va="bottom")
