"""The jobs to time. They follow from the catalog, so a new route or option is timed unasked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args, get_origin

import numpy as np

from benchmarks.metrics import BIT_METRICS
from benchmarks.wide import embeddings
from benchmarks.wide.tables import FLAVOURS, SIDE_COLUMN, TABLES
from service.algorithms.catalog import CATALOG
from service.algorithms.spec import Spec, Trial
from service.algorithms.warmup import trial_data
from service.contract.parameters import JobParameters

SMALL_ROWS = 200
_USUAL_ROWS = {"kmeans": 1_000_000, "mvn": 1_000_000, "gaussian-mixture": 200_000}
_USUAL_ROWS |= {"soft-kmeans": 200_000, "hierarchical-kmeans": 1_000_000, "quantize": 200_000}
_USUAL_ROWS |= {"assign": 1_000_000, "kmedoids": 10_000}
_OTHER_USUAL_ROWS = 20_000
_MOST_USUAL_ROWS = {"5,000 columns": 1000, "embeddings": embeddings.ROWS, "bits": 10_000}
_MANY_CLUSTERS = 5000
_FROM_THE_TABLE = ("labels", "max_distance")


@dataclass(frozen=True)
class Job:
    route: str
    request: dict
    table: str  # jobs with the same table and rows share one upload
    rows: int
    make: Callable[[np.random.Generator, int], np.ndarray]

    @property
    def title(self) -> str:
        settings = [
            f"{name}={value}" for name, value in self.request.items() if name not in _FROM_THE_TABLE
        ]
        return f"{' '.join([self.route, *settings])} on {self.table}"


def rows_at(size: float | None, usual: int) -> int:
    """`size` times the usual rows, or a small table's if that is None."""
    return SMALL_ROWS if size is None else int(size * usual)


def jobs(route: str, size: float | None) -> list[Job]:
    """A route's trials; then its usual request on every flavour, and with each option changed."""
    spec, usual_rows = CATALOG[route], _USUAL_ROWS.get(route, _OTHER_USUAL_ROWS)
    found = [_trial(route, trial, rows_at(size, usual_rows)) for trial in spec.trials]
    usual = dict(spec.trials[0].parameters)
    usual |= {"k": 8} if "k" in usual else {}
    for table, changes in [*((name, {}) for name in FLAVOURS), *_options(spec, usual)]:
        rows = rows_at(size, min(usual_rows, _MOST_USUAL_ROWS.get(table, usual_rows)))
        if table != "embeddings" or rows <= embeddings.ROWS:
            found.append(Job(route, usual | changes, table, rows, TABLES[table]))
    if "k" in usual and spec.has_centers:
        most_rows = min(usual_rows, 10 * _MANY_CLUSTERS)
        k = min(most_rows, rows_at(size, most_rows)) // 10
        found.append(
            Job(route, usual | {"k": k}, "noise", rows_at(size, most_rows), TABLES["noise"])
        )
    return found


def _trial(route: str, trial: Trial, rows: int) -> Job:
    request = dict(trial.parameters)
    if request.get("k", 0) > rows:
        rows = trial.rows
    if "labels" in request:
        request["labels"] = np.resize(request["labels"], rows).tolist()

    def make(random, rows):
        return trial_data(replace(trial, rows=rows), seed=random.integers(2**31))

    table = f"{trial.width} columns of {trial.cells} {trial.separation:g} apart"
    return Job(route, request, table, rows, make)


def _options(spec: Spec, usual: dict) -> Iterator[tuple[str, dict]]:
    """Each change to the usual request that takes another code path, with a table that suits it."""
    fields = spec.parameters.model_fields
    for name in [name for name in fields if name not in JobParameters.model_fields]:
        for choice in _choices(fields[name].annotation)[1:]:  # the first is the default
            changes = {name: choice} | ({"p": 3} if choice == "minkowski" else {})
            if name == "covariance_type" and "model" in fields:
                changes["model"] = "gaussian-mixture"
            yield "bits" if choice in BIT_METRICS else "blobs", changes
    if "k" in usual:
        yield "blobs", {"k": 2}
    if "weight_column" in fields:
        yield "side column", {"weight_column": SIDE_COLUMN}
    if not spec.reuses_preparation and "job_id" not in usual:
        yield from (("blobs", {"scale": scale}) for scale in ("standard", "robust"))
        yield from (("gaps", {"missing": missing}) for missing in ("drop", "median"))
        yield "side column", {"categories": [SIDE_COLUMN]}


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]
