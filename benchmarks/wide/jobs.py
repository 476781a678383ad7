"""The jobs to time. They follow from the catalog, so a new route or trial is timed unasked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.wide.flavours import FLAVOURS, blobs
from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import trial_data

SMALL_ROWS = 200
_USUAL_WIDTH = 16
_USUAL_ROWS = {"kmeans": 1_000_000, "mvn": 1_000_000, "gaussian-mixture": 200_000}
_USUAL_ROWS |= {"soft-kmeans": 200_000, "hierarchical-kmeans": 1_000_000, "quantize": 200_000}
_USUAL_ROWS |= {"assign": 1_000_000, "kmedoids": 10_000}
_OTHER_USUAL_ROWS = 20_000
_MANY_CLUSTERS = 5000


@dataclass(frozen=True)
class Job:
    route: str
    note: str  # what sets this job apart from the route's usual one
    request: dict
    x: np.ndarray


def jobs(route: str, size: float | None, seed: int) -> Iterator[Job]:
    """A route's jobs at `size` times its usual rows, or on small tables if that is None."""
    spec, random = CATALOG[route], np.random.default_rng(seed)
    usual_rows = _USUAL_ROWS.get(route, _OTHER_USUAL_ROWS)
    rows = SMALL_ROWS if size is None else int(size * usual_rows)
    for trial in spec.trials:
        request = dict(trial.parameters)
        if "labels" in request:
            request["labels"] = np.resize(request["labels"], rows).tolist()
        yield Job(route, "", request, trial_data(replace(trial, rows=rows), seed=seed))

    request = dict(spec.trials[0].parameters)
    request |= {"k": 8} if "k" in request else {}
    x = blobs(random, rows, _USUAL_WIDTH)
    yield Job(route, "blobs", request, x)
    for name, make in FLAVOURS.items():
        yield Job(route, name, request, make(random, rows, _USUAL_WIDTH))
    if "k" in request:
        yield Job(route, "few clusters", request | {"k": 2}, x)
        if spec.has_centers and route != "gaussian-mixture":
            many = x[: 10 * _MANY_CLUSTERS]
            yield Job(route, "many clusters", request | {"k": len(many) // 10}, many)
    if not spec.reuses_preparation and "job_id" not in request:
        for scale in ("standard", "robust"):
            yield Job(route, "prepared", request | {"scale": scale}, x)
        gaps = np.where(random.random(x.shape) < 0.01, np.nan, x)
        yield Job(route, "prepared", request | {"missing": "median"}, gaps)
        coded = np.column_stack([x, random.integers(5, size=rows)])
        yield Job(route, "prepared", request | {"categories": [f"x{_USUAL_WIDTH + 1}"]}, coded)
