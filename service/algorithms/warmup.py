"""Run a route's trials on generated data, which compiles its kernels into the disk cache."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from service.algorithms import usage
from service.algorithms.catalog import CATALOG
from service.algorithms.model import Model
from service.algorithms.spec import Spec, Trial
from service.algorithms.steps.admission import Limits
from service.algorithms.steps.running import run
from service.contract.parameters import InlineRows
from service.core.arrays import Floats
from service.tables.parsing.inline import matrix_table

TRIAL_BLOBS = 3


def warm_up(spec: Spec[Any]) -> None:
    """Compile everything that the route's jobs, and calls on their models, can need."""
    for dtype in (np.float64, np.float32):
        for trial in spec.trials:
            x = trial_data(trial, dtype)
            model = run_on_matrix(spec, dict(trial.parameters), x)
            if "predict" in model.abilities:
                usage.predict(model, InlineRows(data=x[:2, : trial.width].tolist()))
            if "cut" in model.abilities:
                usage.cut(model, k=1, height=None)
                usage.cut(model, k=None, height=1.0)
                next(usage.newick(model))


def trial_data(trial: Trial, dtype: DTypeLike = np.float64, seed: int = 0) -> Floats:
    """The matrix that a trial describes."""
    random = np.random.default_rng(seed)
    blobs = random.integers(TRIAL_BLOBS, size=trial.rows)
    x = random.normal(0, trial.separation, (TRIAL_BLOBS, trial.width))[blobs] + random.normal(
        size=(trial.rows, trial.width)
    )
    if trial.cells == "bits":
        x = (x > 0).astype(dtype)
    elif trial.cells == "labelled":
        x = np.column_stack([x, blobs + 1])
    return np.asarray(x, dtype)


def run_on_matrix(spec: Spec[Any], request: dict[str, Any], x: Floats) -> Model:
    """Run a request in this process. Any `job_id` stands for a k-means job on the same rows."""
    parameters = spec.parameters.model_validate({"dataset_id": "trial", **request})
    sources = {
        field: run_on_matrix(CATALOG["kmeans"], {"k": TRIAL_BLOBS}, x)
        for field in parameters.source_jobs()
    }
    with TemporaryDirectory() as scratch:
        return run(spec, parameters, matrix_table(x), sources, Path(scratch), Limits(sys.maxsize))
