"""The `clusters` plot: the rows themselves."""

import numpy as np

from service.core.arrays import Bools, Ints
from service.reports.coloring import by_cluster, by_column
from service.reports.framing import far_rows
from service.reports.plots.chart import Chart
from service.reports.plots.histogram import draw_histogram
from service.reports.plots.scatter import draw_scatter
from service.reports.subject import Subject
from service.reports.views import view_of
from service.reports.wording import count, series

_MOST_NAMED = 5


def clusters_chart(
    subject: Subject, x: str | None = None, y: str | None = None, color: str | None = None
) -> Chart:
    """`x` and `y` name the columns on the axes, and `color` one with known classes."""
    columns = [name for name in (x, y) if name is not None]
    view = view_of(subject.rows, columns, reads_cells=color is not None)
    if color is None:
        coloring = by_cluster(subject, view.sample.labels)
    else:
        coloring = by_column(subject, view.sample, color)
    k = subject.members.get("k") if subject.model.has("labels") else None
    shown = count(k, "cluster") if k else count(view.sample.total, "row")
    is_line = view.points.shape[1] == 1
    chart = Chart(f"{shown} {view.description}", 3.4 if is_line else 4.4, list(view.sample.notes))
    gaps, far = np.isnan(view.points).any(axis=1), far_rows(view.points, view.sample)
    if gaps.any():
        chart.notes.append(f"Not shown, for lack of a value: {count(int(gaps.sum()), 'row')}.")
    if far.any():
        chart.notes.append(_far_note(view.sample.labels, far))
    chart.notes += [*view.notes, *coloring.notes]
    if is_line:
        draw_histogram(chart, subject, view, coloring, ~(gaps | far))
    else:
        draw_scatter(chart, subject, view, coloring, ~(gaps | far), colored=color is None)
    return chart


def _far_note(labels: Ints, far: Bools) -> str:
    note = f"Far outside the frame: {count(int(far.sum()), 'row')}"
    if not (clusters := np.setdiff1d(labels[far & (labels >= 0)], labels[~far]).tolist()):
        return f"{note}."
    if len(clusters) > _MOST_NAMED:
        return f"{note}, among them {count(len(clusters), 'whole cluster')}."
    named = series([str(label) for label in clusters])
    return f"{note}, among them all of cluster{'s' * (len(clusters) > 1)} {named} (see the edge)."
