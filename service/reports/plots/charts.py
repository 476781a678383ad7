"""Each plot by its name."""

from collections.abc import Callable

from service.reports.catalog import ImageFormat, PlotName
from service.reports.plots.chart import Chart
from service.reports.plots.clusters import clusters_chart
from service.reports.plots.curve import curve_chart
from service.reports.plots.dendrogram import dendrogram_chart
from service.reports.plots.profile import profile_chart
from service.reports.plots.silhouette import silhouette_chart
from service.reports.subject import Subject

CHARTS: dict[PlotName, Callable[..., Chart]] = {
    "clusters": clusters_chart,
    "dendrogram": dendrogram_chart,
    "curve": curve_chart,
    "silhouette": silhouette_chart,
    "profile": profile_chart,
}


def draw_plot(subject: Subject, name: PlotName, image_format: ImageFormat, **columns: str) -> bytes:
    """One of the subject's plots, as a file. `columns` are the options of the `clusters` plot."""
    chart = CHARTS[name](subject, **columns)
    chart.add_heading()
    return chart.save(image_format)
