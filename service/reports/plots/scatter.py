"""The `clusters` plot on two axes: rows, centres, Voronoi cells and covariance ellipses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from service.core.arrays import Bools, Floats, Ints
from service.reports.coloring import Coloring
from service.reports.palette import COLORS, INK, MUTED
from service.reports.plots.chart import Chart, Key, name_axis
from service.reports.subject import Subject
from service.reports.views import View
from service.reports.wording import shorten, width

_MARKERS = "os^Dv<>ph*o"  # by colour, so that small plots also work in grey
_MOST_SHAPED = 600  # rows; more are drawn as dots, into a bitmap
_MOST_NAMED = 30
_STRIDE = 2_500  # rows drawn in one call, which holds the GIL
_MOST_NUMBERED = 40
_MOST_OUTLINED = 150  # cells or ellipses; more go into the bitmap
_MOST_CELLS = 5_000
_ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))  # holds 95% of a normal in two dimensions


def draw_scatter(
    chart: Chart, subject: Subject, view: View, coloring: Coloring, inside: Bools, colored: bool
) -> None:
    """The frame holds the rows `inside`. `colored` says whether colours stand for clusters."""
    axes = chart.figure.add_subplot()
    name_axis(axes.xaxis, view.axis_names[0])
    name_axis(axes.yaxis, view.axis_names[1])
    outlines = None
    if view.centers is not None and view.covariances is not None:
        outlines = _ellipses(view.centers, view.covariances)
    k = subject.members.get("k", 1)
    numbered: dict[int, Floats] = {}
    if subject.model.has("labels") and k <= _MOST_NUMBERED:
        numbered = _middle_rows(view) if view.centers is None else dict(enumerate(view.centers))
    framed = np.unique(view.sample.labels[inside])
    places = [place for label, place in numbered.items() if label in framed]
    shapes = outlines if outlines is None or len(outlines) == 1 else outlines[framed[framed >= 0]]
    low, high = _frame(view.points[inside], places, shapes)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    numbered = {label: _drawn_in(place, low, high) for label, place in numbered.items()}

    if k > _MOST_OUTLINED:
        chart.bitmap_dpi = 100  # So fine a mosaic hardly compresses.
    palette = to_rgba_array(COLORS if colored else [MUTED])
    colors = palette[np.arange(k) % len(palette)]
    if view.cell_scale is not None and view.centers is not None and 1 < k <= _MOST_CELLS:
        _draw_cells(axes, _voronoi_cells(view.centers, view.cell_scale, low, high), colors)
        chart.notes.append("Each cell holds the points nearest to its centre.")
    is_shaped = len(view.points) <= _MOST_SHAPED
    _draw_rows(axes, view.points[inside], coloring.codes[inside], coloring.colors, is_shaped)
    if len(view.points) <= _MOST_NAMED:
        _name_rows(axes, subject, view, inside, low, high)
    if outlines is not None:
        lines = LineCollection(list(outlines), colors=colors * [0.7, 0.7, 0.7, 1], linewidths=1.2)
        lines.set(zorder=3, rasterized=k > _MOST_OUTLINED)
        axes.add_collection(lines, autolim=False)
        chart.notes.append(f"{'Each' if k > 1 else 'The'} ellipse holds 95% of its normal.")
    if numbered:
        _number_clusters(axes, view, numbered, colors, reach=(high - low) / 50)
        chart.notes += [] if view.centers is None else ["Numbers mark the centres."]
    elif view.centers is not None and k <= _MOST_CELLS:
        chart.notes.append(_mark_centers(axes, view.centers))

    def key(code: int) -> Key:
        marker = _MARKERS[code] if is_shaped else "o"
        return {"ls": "", "marker": marker, "ms": 6.5, "mew": 0, "color": coloring.colors[code]}

    chart.add_legend([(key(code), name) for code, name in coloring.legend])


def _frame(points: Floats, centers: list[Floats], outlines: Floats | None) -> tuple[Floats, Floats]:
    """The corners of a plot that holds these, and as much of the outlines as is near."""
    known = points if len(points) else np.zeros((1, 2))
    low, high = known.min(axis=0), known.max(axis=0)
    low, high = np.fmin.reduce([low, *centers]), np.fmax.reduce([high, *centers])
    if outlines is not None and len(outlines):
        reach = (high - low) / 3
        low = np.clip(outlines.min(axis=(0, 1)), low - reach, low)
        high = np.clip(outlines.max(axis=(0, 1)), high, high + reach)
    margin = np.maximum(np.where(high > low, (high - low) / 20, 0.5), np.abs(high) * 1e-12)
    return low - margin, high + margin


def _drawn_in(place: Floats, low: Floats, high: Floats) -> Floats:
    """The place itself or, if it is outside the frame, the point of the edge that faces it."""
    middle = (low + high) / 2
    beyond = np.abs((place - middle) / (high - middle)).max() / 0.96
    return place if beyond <= 1 else middle + (place - middle) / beyond


def _draw_rows(
    axes: Axes, points: Floats, codes: Ints, colors: tuple[str, ...], is_shaped: bool
) -> None:
    size = float(np.interp(len(points), [30, 600, 3_000, 20_000], [7.5, 4.8, 2.8, 1.7]))
    style: dict[str, Any] = {"ms": size, "mew": 0, "alpha": 0.7, "rasterized": True}
    if is_shaped:
        style = {"ms": size, "mew": 0.4, "mec": "white", "alpha": 0.9}
    # Colours take turns, so that none buries the others. Rows in no group lie beneath.
    order = np.random.default_rng(0).permutation(len(points))
    for turn in np.array_split(order, len(order) // _STRIDE + 1):
        for code in np.unique(codes[turn]):
            x, y = points[turn[codes[turn] == code]].T
            marker, layer = _MARKERS[code] if is_shaped else "o", 1.5 if code < 0 else 2
            axes.add_line(
                Line2D(x, y, ls="", marker=marker, color=colors[code], zorder=layer, **style)
            )


def _name_rows(
    axes: Axes, subject: Subject, view: View, inside: Bools, low: Floats, high: Floats
) -> None:
    """Write each row's id beside it, if it has one and no earlier id is in the way."""
    table, id_column = subject.rows.table, subject.model.header.parameters["id_column"]
    if id_column is None:
        return
    middle, room = (low + high) / 2, (high - low) * [0.011, 0.033]  # that of one letter
    taken: list[tuple[Floats, float]] = []  # the centre and half the width of each id
    names = table.row_names(id_column, view.sample.rows[inside])
    for name, point in zip(names, view.points[inside], strict=True):
        text, side = shorten(name, 16), 1 if point[0] < middle[0] else -1
        half = width(text) / 2 + 0.5
        center = point / room + [side * half, 0]
        if not any((np.abs(center - at) < [half + reach, 1]).all() for at, reach in taken):
            taken.append((center, half))
            label = axes.annotate(text, tuple(point), (5 * side, 0), textcoords="offset points")
            label.set(ha="left" if side > 0 else "right", va="center_baseline")
            label.set(size=7, color=MUTED)


def _voronoi_cells(centers: Floats, scale: Floats, low: Floats, high: Floats) -> list[Floats]:
    """Each centre's polygon, true within the frame."""
    from scipy.spatial import Voronoi

    middle = (low + high) / 2
    sites = (centers - middle) / scale
    unit = max(np.abs(sites).max(), ((high - low) / scale).max())
    # Four far sites close every cell, and are nearest to no point of the frame.
    fence = 8 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    diagram = Voronoi(np.concatenate([sites / unit, fence]), qhull_options="Qbb Qc Qz Q12")
    cells = []
    for region in diagram.point_region[: len(centers)]:
        corners = diagram.vertices[diagram.regions[region]]
        around = corners - corners.mean(axis=0)
        corners = corners[np.argsort(np.arctan2(around[:, 1], around[:, 0]))]
        cells.append(corners * unit * scale + middle)
    return cells


def _draw_cells(axes: Axes, cells: list[Floats], colors: Floats) -> None:
    many = len(cells) > _MOST_OUTLINED
    tints = "none" if many else 1 - (1 - colors) * 0.09
    polygons = PolyCollection(cells, facecolors=tints, edgecolors="#9aa5ae", zorder=1)
    polygons.set(linewidth=0.25 if many else 0.6, rasterized=many)
    axes.add_collection(polygons, autolim=False)


def _ellipses(centers: Floats, covariances: Floats) -> Floats:
    """(k, corners, 2). Written in correlations, which holds for axes of any two sizes."""
    spreads = np.sqrt(np.maximum(covariances.diagonal(axis1=1, axis2=2), 0))
    both = spreads.prod(axis=1)
    correlations = np.divide(covariances[:, 0, 1], both, out=np.zeros(len(both)), where=both > 0)
    angles = np.linspace(0, 2 * np.pi, 73)
    lagged = angles - np.arccos(np.clip(correlations, -1, 1))[:, None]
    turn = np.stack(np.broadcast_arrays(np.cos(angles), np.cos(lagged)), axis=-1)
    return np.asarray(centers[:, None] + _ELLIPSE_RADIUS * spreads[:, None] * turn)


def _mark_centers(axes: Axes, centers: Floats) -> str:
    """Mark one mean, or more centres than can be numbered. Returns the note that says so."""
    if len(centers) == 1:
        axes.plot(*centers.T, marker="+", ms=11, mew=1.6, color=INK, zorder=4)
        return "The cross marks the mean."
    many = len(centers) > _MOST_OUTLINED
    (dots,) = axes.plot(*centers.T, "o", ms=1.2 if many else 3, mew=0, color=INK)
    dots.set(zorder=2.5, rasterized=many)
    return "Black dots mark the centres."


def _number_clusters(
    axes: Axes, view: View, places: dict[int, Floats], colors: Floats, reach: Floats
) -> None:
    """A number covers what lies within `reach` of it."""
    font = {"size": 8 if len(places) <= len(COLORS) else 6.5, "weight": "bold"}
    for label, place in places.items():
        # It steps aside where it would hide a whole cluster, or one row of few.
        own = view.points[view.sample.labels == label]
        is_tight = 2 * np.count_nonzero((np.abs(own - place) < reach).all(axis=1)) > len(own)
        is_on_row = len(own) < 20 and (own == place).all(axis=1).any()
        offset = (0, 11) if is_tight or is_on_row else (0, 0)
        ring = {"boxstyle": "circle,pad=0.22", "fc": "white", "ec": colors[label], "lw": 1.3}
        badge = axes.annotate(str(label), tuple(place), offset, textcoords="offset points")
        badge.set(bbox=ring | {"alpha": 0.9}, ha="center", va="center_baseline", zorder=4, **font)


def _middle_rows(view: View) -> dict[int, Floats]:
    """For each cluster the row nearest its median, which lies in it whatever its shape."""
    known = np.isfinite(view.points).all(axis=1) & (view.sample.labels >= 0)
    points, labels = view.points[known], view.sample.labels[known]
    middles = {}
    for label in np.unique(labels).tolist():
        own = points[labels == label]
        gaps = np.abs(own - np.median(own, axis=0))
        middles[label] = own[(gaps / np.maximum(gaps.max(axis=0), 1e-300)).sum(axis=1).argmin()]
    return middles
