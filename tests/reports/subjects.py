"""Jobs run in this process, and ways to read what was drawn of them."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
from matplotlib.colors import to_hex

from service.algorithms.catalog import CATALOG
from service.algorithms.steps.admission import Limits
from service.algorithms.steps.running import run
from service.contract.parameters import InlineRows
from service.reports.subject import Subject
from service.tables.parsing.inline import inline_table, matrix_table


def blobs(rows, width, count=3, seed=0):
    random = np.random.default_rng(seed)
    centers = random.normal(0, 8, (count, width))
    return centers[random.integers(count, size=rows)] + random.normal(size=(rows, width))


def fitted(route, rows, **request):
    """Run a job on a matrix, a list of records or a table."""
    table = rows
    if isinstance(rows, np.ndarray):
        table = matrix_table(rows)
    elif isinstance(rows, list):
        table = inline_table(InlineRows(records=rows))
    spec = CATALOG[route]
    parameters = spec.parameters.model_validate({"dataset_id": "rows", **request})
    with TemporaryDirectory() as scratch:
        model = run(spec, parameters, table, {}, Path(scratch), Limits(sys.maxsize))
    return Subject(model, table, request.get("height"))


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
