"""The `curve` plot: the cost and each criterion against k, with the choice marked."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from service.reports.palette import COLORS, MUTED
from service.reports.plots.chart import Chart, name_axis
from service.reports.subject import Subject

CRITERIA = {
    "cost": ("Cost", "look for the bend"),
    "knee": ("Bend of the cost", "higher is better"),
    "silhouette": ("Silhouette", "higher is better"),
    "calinski_harabasz": ("Calinski–Harabasz", "higher is better"),
    "gap": ("Gap statistic", "higher is better"),
    "bic": ("BIC", "lower is better"),
}
"""For each member of a point of the curve, its name and how to read it."""

_LINE, _CHOICE = COLORS[0], COLORS[5]
_MOST_DOTS = 40


def curve_chart(subject: Subject) -> Chart:
    """One panel for each criterion that was computed."""
    members = subject.members
    curve, chosen = members["curve"], members["k"]
    shown = [name for name in CRITERIA if any(point.get(name) is not None for point in curve)]
    columns = min(2, max(1, len(shown)))
    lines = max(1, -(-len(shown) // columns))
    verdict = "is chosen" if members.get("clear", True) else "is chosen, but not clearly"
    chart = Chart(f"How many clusters? k = {chosen:,} {verdict}", 0.5 + 1.8 * lines)
    if members.get("criterion") in shown:
        chart.notes.append("The dashed line marks the choice. The deciding criterion is in bold.")
    if any(point.get("degenerate") for point in curve):
        chart.notes.append("Crosses are fits that collapsed, and could not be chosen.")
    for place, name in enumerate(shown, 1):
        axes = chart.figure.add_subplot(lines, columns, place)
        _draw_panel(axes, curve, name, chosen)
        weight = "bold" if name == members.get("criterion") else "normal"
        axes.set_title("{} ({})".format(*CRITERIA[name]), weight=weight, size=8.5)
        is_lowest = place > len(shown) - columns
        name_axis(axes.xaxis, "Number of clusters, k" if is_lowest else "", whole=True)
    return chart


def _draw_panel(axes: Axes, curve: list[dict[str, Any]], name: str, chosen: int) -> None:
    def column(member: str) -> Any:
        return np.array([point.get(member) for point in curve], np.float64)

    ks, values, collapsed = column("k"), column(name), column("degenerate") == 1
    sound = np.where(collapsed, np.nan, values)
    axes.plot(ks, sound, color=_LINE, lw=1.3, marker="o", ms=3.5 if len(ks) <= _MOST_DOTS else 1)
    axes.plot(ks[collapsed], values[collapsed], color=MUTED, ls="", marker="x", ms=4)
    if np.isfinite(errors := column(f"{name}_error")).any():
        axes.fill_between(ks, sound - errors, sound + errors, color=_LINE, alpha=0.15, lw=0)
    axes.axvline(chosen, color=_CHOICE, lw=0.9, ls=(0, (4, 3)))
    axes.plot(ks[ks == chosen], values[ks == chosen], color=_CHOICE, marker="o", ms=6.5)
    axes.set_xlim(ks.min() - 0.5, ks.max() + 0.5)
    name_axis(axes.yaxis, "")
    axes.locator_params(axis="y", nbins=4)
    axes.grid(axis="y")
