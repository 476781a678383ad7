"""Put the report together: one HTML page that needs nothing else."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from service.contract.problem import ProblemError
from service.reports.catalog import PlotName, plots_of
from service.reports.page.findings import findings_of
from service.reports.page.origin import Origin, reproduction
from service.reports.page.tables import detail_grids
from service.reports.page.traits import portraits_of
from service.reports.plots.charts import CHARTS
from service.reports.subject import Subject
from service.reports.wording import count, percent

_READING_AIDS: dict[PlotName, str] = {
    "clusters": "",
    "profile": "Brown is above the overall mean, and purple below it.",
    "curve": "Each panel judges every number of clusters that was tried.",
    "dendrogram": "Similar rows join early, at the left. Long branches part distinct groups.",
    "silhouette": "A row near 1 lies deep in its cluster, one near 0 on a border, and one below 0 "
    "is closer to another cluster.",
}
"""In the order of the page."""

_templates = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
_templates.filters |= {
    "percent": percent,
    "count_of": count,
    "split_at_fields": re.compile(r"`([a-z_]+)`").split,  # Every second part names a field.
}


@dataclass(frozen=True, slots=True)
class _Picture:
    name: PlotName
    title: str
    caption: str
    svg: str  # in base 64


def write_report(subject: Subject, origin: Origin) -> bytes:
    """Without the rows, it leaves out what needs them and says so."""
    model = subject.model
    command, command_notes = reproduction(origin, model.header.algorithm)
    page = _templates.get_template("report.html").render(
        algorithm=model.header.algorithm,
        origin=origin,
        has_rows=subject.has_rows,
        findings=findings_of(subject),
        warnings=model.warnings,
        portraits=portraits_of(subject),
        cluster_count=subject.members.get("k"),
        pictures=list(_pictures(subject)),
        grids=detail_grids(subject),
        suggestion=subject.members.get("diagnosis", {}).get("suggested_request"),
        command=command,
        command_notes=command_notes,
    )
    return page.encode(errors="replace")


def _pictures(subject: Subject) -> Iterator[_Picture]:
    """Their headings go into the page, where they wrap on a phone and can be searched."""
    for name in sorted(plots_of(subject.model), key=list(_READING_AIDS).index):
        try:
            chart = CHARTS[name](subject)
        except ProblemError as error:
            if error is subject.table:  # The plot needs the rows, which are gone.
                continue
            raise
        caption = " ".join([_READING_AIDS[name], *chart.notes]).strip()
        yield _Picture(name, chart.title, caption, base64.b64encode(chart.save("svg")).decode())
