"""Jobs run in this process, with no service around them."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from service.algorithms import usage
from service.algorithms.catalog import CATALOG
from service.algorithms.steps import running
from service.algorithms.steps.admission import Limits
from service.algorithms.warmup import run_on_matrix
from service.contract.parameters import InlineRows
from service.tables.parsing.inline import inline_table, matrix_table


def run(route, x, **request):
    """The model of a route on a matrix. Any `job_id` stands for a k-means job on the same rows."""
    return run_on_matrix(CATALOG[route], request, np.ascontiguousarray(x))


def table_of(rows):
    """A matrix, a list of records or a table, as a table."""
    if isinstance(rows, np.ndarray):
        return matrix_table(rows)
    return inline_table(InlineRows(records=rows)) if isinstance(rows, list) else rows


def run_on_table(route, rows, source=None, memory=sys.maxsize, **request):
    """Like `run`, for whatever `table_of` takes. `source` is the model behind `job_id`."""
    spec, sources = CATALOG[route], {"job_id": source} if source else {}
    origin = {"job_id": "source"} if source else {"dataset_id": "rows"}
    parameters = spec.parameters.model_validate(origin | request)
    with TemporaryDirectory() as scratch:
        return running.run(spec, parameters, table_of(rows), sources, Path(scratch), Limits(memory))


def predict(model, x):
    return usage.predict(model, InlineRows(data=np.asarray(x).tolist()))


def warning_codes(model):
    return [warning.code for warning in model.warnings]
