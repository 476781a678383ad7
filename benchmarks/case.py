"""What one row of the benchmark table consists of."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.client import Client, FinishedJob
from benchmarks.inputs import Inputs


@dataclass(frozen=True)
class Peer:
    """A library call. It runs in a process of its own; import the library inside `call`."""

    name: str
    call: Callable[[Any, dict], Any]  # (converted data, our parameters); this alone is timed
    objective: Callable[[np.ndarray, Any], float] | None = None  # (data, what `call` returned)
    convert: Callable[[np.ndarray], Any] = lambda x: x  # to the library's own input type


def starts_for(request: dict) -> int:
    """How many random starts a library gets, to match our effort."""
    return 10 if request.get("effort") == "thorough" else 1


@dataclass(frozen=True)
class Case:
    """One job, or other request, timed over HTTP beside its peers."""

    name: str
    data: Callable[[Inputs], np.ndarray] | None  # None where the caller makes the table
    peers: list[Peer]
    target: float  # the least acceptable ratio of the fastest peer's time to ours
    route: str = ""
    parameters: dict | Callable[[np.ndarray], dict] = field(default_factory=dict)

    objective: Callable[[np.ndarray, FinishedJob], float] | None = None
    """Recomputed from the job's arrays. Lower is better, here and for the peers."""

    exact: bool = False  # there is one right answer, so the objectives must be equal

    request: Callable[[Client, np.ndarray], Callable[[], Any]] | None = None
    """For anything but a job on an uploaded matrix: sets up, and returns the call to time."""

    warm_rows: int = 2000  # peers first run once, untimed, on this many rows

    def parameters_for(self, x: np.ndarray) -> dict:
        return self.parameters(x) if callable(self.parameters) else self.parameters

    def our_call(self, client: Client, x: np.ndarray, dataset: Callable[[], str]) -> Callable:
        """The call to time. `dataset` gives the id of `x` as an upload, should that be needed."""
        if self.request:
            return self.request(client, x)
        return partial(client.run, self.route, {"dataset_id": dataset(), **self.parameters_for(x)})


def all_cases() -> dict[str, Case]:
    """Every case in `benchmarks/cases`, by name."""
    package = importlib.import_module("benchmarks.cases")
    modules = pkgutil.iter_modules(package.__path__, "benchmarks.cases.")
    return {
        case.name: case for found in modules for case in importlib.import_module(found.name).CASES
    }
