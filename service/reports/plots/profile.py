"""The `profile` plot: each feature's mean in each cluster, coloured by how far it stands out."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.transforms import ScaledTranslation, Transform, blended_transform_factory

from service.core.arrays import Ints
from service.reports.palette import INK, MUTED, color_of
from service.reports.plots.chart import LINE_HEIGHT, WIDTH, Chart
from service.reports.profiles import Profile
from service.reports.subject import Subject
from service.reports.wording import number, percent, shorten

# Purple and brown, so that no shade is taken for a cluster's own colour.
_SHADES = LinearSegmentedColormap.from_list(
    "profile", ["#54278f", "#a9a1cf", "#f7f7f7", "#e3b778", "#8c510a"]
)
_REACH = 2  # standard deviations, at which the shades end
_BAR_LABELS = ("≤ −2", "−1", "0", "+1", "≥ +2")
_BAR_STEPS = 40
_MOST_FEATURES = 20
_CELL_HEIGHT = 0.27  # inches
_LETTER_WIDTH = 0.072


def profile_chart(subject: Subject) -> Chart:
    """Features run down, those that differ most first, and clusters across."""
    profile = subject.profile
    strength = np.square(profile.deviations).sum(axis=0)
    features = np.argsort(-strength, kind="stable")[:_MOST_FEATURES]
    clusters = profile.clusters.tolist()
    chart = Chart("What sets each cluster apart", 1.35 + _CELL_HEIGHT * max(len(features), 2))
    chart.notes += profile.notes
    if len(features) < len(strength):
        chart.notes.append(f"The {len(features)} of {len(strength):,} features that differ most.")
    if len(clusters) < (held := np.count_nonzero(subject.model.array("sizes"))):
        chart.notes.append(f"The {len(clusters)} largest of {held:,} clusters.")

    axes = chart.figure.add_subplot()
    axes.set(xlim=(0, len(clusters)), ylim=(len(features), 0))
    axes.set_axis_off()
    axes.xaxis.set_visible(False)
    cells = profile.deviations[:, features].T
    names = [shorten(profile.features[feature], 26) for feature in features]
    chart.write_beside(axes, "left", {line + 0.5: name for line, name in enumerate(names)})
    axes.pcolormesh(cells, cmap=_SHADES, vmin=-_REACH, vmax=_REACH, ec="white", lw=1)
    room = (WIDTH - chart.room["left"] - chart.room["right"]) / len(clusters) / _LETTER_WIDTH
    _head_columns(chart, axes, subject, clusters, int(room))
    if _write_means(axes, profile, features, room):
        chart.notes.append("Numbers are the means, in the data's own units.")
    _explain_shades(chart, axes)
    return chart


def _head_columns(
    chart: Chart, axes: Axes, subject: Subject, clusters: list[int], room: int
) -> None:
    """Name each column, above a strip of its cluster's colour."""
    above = blended_transform_factory(axes.transData, _inches_from(axes, 1))
    names = [subject.cluster_name(label) for label in clusters]
    chart.room["top"] += 0.1 + LINE_HEIGHT
    if room < 11:
        names = [str(label) for label in clusters]
        axes.text(len(clusters) / 2, 0.15 + LINE_HEIGHT, "Cluster", transform=above, ha="center")
        chart.room["top"] += LINE_HEIGHT
    size = min(9.0, 9.0 * room / max(len(str(label)) + 0.5 for label in clusters))
    for place, name in enumerate(names):
        text = shorten(name, max(room, 8))
        axes.text(place + 0.5, 0.15, text, transform=above, size=size, ha="center")
    strips = [[(place + 0.03, 0.05), (place + 0.97, 0.05)] for place in range(len(clusters))]
    colors = [color_of(label) for label in clusters]
    lines = LineCollection(strips, colors=colors, lw=3.2, transform=above, clip_on=False)
    axes.add_collection(lines, autolim=False)


def _explain_shades(chart: Chart, axes: Axes) -> None:
    """A bar of the shades, below the cells. Matplotlib's own would take as long as all the rest."""
    below = blended_transform_factory(axes.transAxes, _inches_from(axes, 0))
    chart.room["bottom"] += 0.3 + 2 * LINE_HEIGHT
    edges = np.linspace(0.15, 0.85, _BAR_STEPS + 1)
    steps = [[(start, -0.2), (end + 0.002, -0.2)] for start, end in pairwise(edges)]
    colors = _SHADES(np.linspace(0, 1, _BAR_STEPS))
    bar = LineCollection(steps, colors=colors, lw=8, transform=below, clip_on=False)
    axes.add_collection(bar, autolim=False)
    for place, text in zip(edges[:: _BAR_STEPS // 4], _BAR_LABELS, strict=True):
        axes.text(place, -0.42, text, transform=below, color=MUTED, ha="center")
    meaning = "Standard deviations from the overall mean"
    axes.text(0.5, -0.42 - LINE_HEIGHT, meaning, transform=below, ha="center")


def _inches_from(axes: Axes, height: float) -> Transform:
    """Inches upwards from the foot (0) or the top (1) of the axes."""
    return axes.figure.dpi_scale_trans + ScaledTranslation(0, height, axes.transAxes)  # type: ignore[arg-type]


def _write_means(axes: Axes, profile: Profile, features: Ints, room: float) -> bool:
    """Write each mean into its cell, if all of them fit in `room` letters."""
    texts = {}
    for line, feature in enumerate(features):
        is_share = profile.features[feature] in profile.shares
        for column, mean in enumerate(profile.means[:, feature].tolist()):
            if np.isfinite(mean):
                spread = float(profile.spread[feature])
                texts[line, column] = percent(mean) if is_share else number(mean, spread)
    size = min(8.5, 9 * room / (max(map(len, texts.values()), default=0) + 1.5))
    if size < 6.5:
        return False
    for (line, column), text in texts.items():
        color = "white" if abs(profile.deviations[column, features[line]]) > 1.45 else INK
        axes.text(
            column + 0.5,
            line + 0.5,
            text,
            size=size,
            color=color,
            ha="center",
            va="center_baseline",
        )
    return True
