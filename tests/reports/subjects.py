"""Jobs run in this process, and ways to read what was drawn of them."""

from xml.etree import ElementTree

import numpy as np
from matplotlib.colors import to_hex

from service.reports.subject import Subject
from tests.algorithms.jobs import run_on_table, table_of


def blobs(rows, width, count=3, seed=0):
    random = np.random.default_rng(seed)
    centers = random.normal(0, 8, (count, width))
    return centers[random.integers(count, size=rows)] + random.normal(size=(rows, width))


def fitted(route, rows, **request):
    """Run a job on a matrix, a list of records or a table."""
    table = table_of(rows)
    return Subject(run_on_table(route, table, **request), table, request.get("height"))


def svg_texts(svg):
    """Every piece of text in a drawing. Parsing it also shows that it is well-formed."""
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def drawn_rows(chart):
    """The points of a scatter plot, by their colour."""
    found = {}
    for line in chart.figure.axes[0].lines:
        if line.get_alpha() is not None:
            found.setdefault(to_hex(line.get_color()), []).extend(map(tuple, line.get_xydata()))
    return found


def tip_names(chart):
    return [label.get_text() for label in chart.figure.axes[0].texts]
