"""The `profile` plot: each feature's mean in each cluster, coloured by how far it stands out."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from service.core.arrays import Ints
from service.reports.palette import INK, color_of
from service.reports.plots.chart import WIDTH, Chart
from service.reports.profiles import Profile
from service.reports.subject import Subject
from service.reports.wording import number, percent, shorten, width

# Purple and brown, so that no shade is taken for a cluster's own colour.
_SHADES = LinearSegmentedColormap.from_list(
    "profile", ["#54278f", "#a9a1cf", "#f7f7f7", "#e3b778", "#8c510a"]
)
_REACH = 2  # standard deviations, at which the shades end
_MOST_FEATURES = 20
_LINE_HEIGHT = 0.27  # inches
_LETTER_WIDTH = 0.072


def profile_chart(subject: Subject) -> Chart:
    """Features run down, those that differ most first, and clusters across."""
    profile = subject.profile
    strength = np.square(profile.deviations).sum(axis=0)
    features = np.argsort(-strength, kind="stable")[:_MOST_FEATURES]
    clusters = profile.clusters.tolist()
    chart = Chart("What sets each cluster apart", 1.25 + _LINE_HEIGHT * max(len(features), 3))
    chart.notes += profile.notes
    if len(features) < len(strength):
        chart.notes.append(f"The {len(features)} of {len(strength):,} features that differ most.")
    if len(clusters) < (held := np.count_nonzero(subject.model.array("sizes"))):
        chart.notes.append(f"The {len(clusters)} largest of {held:,} clusters.")

    axes = chart.figure.add_subplot()
    cells = profile.deviations[:, features].T
    mesh = axes.pcolormesh(cells, cmap=_SHADES, vmin=-_REACH, vmax=_REACH, ec="white", lw=1)
    names = [shorten(profile.features[feature], 26) for feature in features]
    axes.set_yticks(np.arange(len(features)) + 0.5, names, color=INK)
    room = (WIDTH - 0.3 - _LETTER_WIDTH * max(map(width, names))) / len(clusters) / _LETTER_WIDTH
    _head_columns(axes, subject, clusters, int(room))
    if _write_means(axes, profile, features, room):
        chart.notes.append("Numbers are the means, in the data's own units.")

    bar = chart.figure.colorbar(mesh, location="bottom", aspect=40, shrink=0.7, pad=0.03)
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["≤ −2", "−1", "0", "+1", "≥ +2"])
    bar.set_label("Standard deviations from the overall mean")
    bar.ax.spines[:].set_visible(False)
    return chart


def _head_columns(axes: Axes, subject: Subject, clusters: list[int], room: int) -> None:
    """Name each column, above a strip of its cluster's colour."""
    places = np.arange(len(clusters)) + 0.5
    names = [subject.cluster_name(label) for label in clusters]
    if room < 11:
        names = [str(label) for label in clusters]
        axes.set_xlabel("Cluster")
    size = min(9.0, 9.0 * room / max(len(str(label)) + 0.5 for label in clusters))
    axes.set_xticks(places, [shorten(name, max(room, 8)) for name in names], color=INK, size=size)
    colors = [color_of(label) for label in clusters]
    axes.bar(places, 0.16, 0.94, -0.24, color=colors, lw=0)
    axes.set(xlim=(0, len(clusters)), ylim=(len(axes.get_yticks()), -0.26))
    axes.xaxis.set(ticks_position="top", label_position="top")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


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
        axes.text(column + 0.5, line + 0.5, text, size=size, color=color, ha="center").set(
            va="center_baseline", in_layout=False
        )
    return True
