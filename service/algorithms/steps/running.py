"""Run one job: prepare the rows, fit, and put the answer in the caller's terms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from service.algorithms.model import Model
from service.algorithms.spec import Inputs, Settled, Spec, unheeded
from service.algorithms.steps.admission import Limits, admit, check_against, inheritable_settings
from service.algorithms.steps.finishing import finish
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Ints
from service.core.errors import UnusableDataError
from service.core.progress import Progress, stage, unwatched
from service.tables.features.fitting import prepare
from service.tables.table import Table


def run(
    spec: Spec[Any],
    parameters: JobParameters,
    table: Table,
    sources: Mapping[str, Model],
    scratch: Path,
    limits: Limits,
    progress: Progress = unwatched,
    settled: Settled = unheeded,
) -> Model:
    """Return the job's model, or raise `ProblemError`. `scratch` is a folder for large files."""
    admission = admit(spec, parameters, table.summary, sources, limits)
    parameters, plan = admission.parameters, admission.plan
    folder = None if admission.holds_features else scratch
    if plan is None:
        source = sources["job_id"]
        features = source.preparation.apply(table, folder)
        settings = source.header.parameters | {"id_column": table.id_column(parameters.id_column)}
    else:
        features = prepare(table, plan, folder)
        settings = inheritable_settings(parameters, plan)
    if features.rows is not None:
        parameters = check_against(
            spec, replace(admission.shape, rows=len(features.rows)), parameters
        )

    inputs = Inputs(features, table, sources, settled if features.rows is None else unheeded)
    with naming_rows(table, settings["id_column"], features.rows):
        fit = spec.fit(inputs, parameters, stage(progress, 0.02, 0.98))
    if "distances" in fit.members:
        inputs.settled(fit.members["distances"])
    fit = replace(fit, warnings=[*admission.warnings, *features.warnings, *fit.warnings])
    return finish(spec.name, fit, inputs, settings, getattr(parameters, "k", None))


@contextmanager
def naming_rows(table: Table, id_column: str | None, kept_rows: Ints | None) -> Iterator[None]:
    """Turn the core's refusal into a problem that names the caller's own rows."""
    try:
        yield
    except UnusableDataError as error:
        detail = str(error)
        if len(error.rows):
            rows = np.asarray(error.rows) if kept_rows is None else kept_rows[list(error.rows)]
            detail += f" This concerns {table.describe_rows(id_column, rows)}."
        raise ProblemError(error.code, detail) from error
