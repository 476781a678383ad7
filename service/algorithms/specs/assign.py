"""`assign`: predict for a whole dataset, as a job."""

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from service.algorithms.common.predicting import kind_name
from service.algorithms.kind import ModelKind
from service.algorithms.model import Model
from service.algorithms.spec import Estimate, Fit, Inputs, Settled, Shape, Spec, Trial
from service.contract.parameters import PREPARATION_FIELDS, JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.core.errors import UnusableDataError
from service.core.progress import Progress
from service.core.tally import tally

# Larger pieces leave the cache before they are added up, and keep the disk waiting for the first.
# Smaller ones make the threads queue for the interpreter.
_PIECE_VALUES, _PIECE_ROWS = 2**21, 2**17
_LEAST_SHARED_VALUES = 2**17
_QUICK_SECONDS_PER_VALUE = 1e-8  # Beside a slower rule, reading the rows again costs little.
_MOST_PIECES = 50
_SECONDS_PER_PIECE = 2.0

_FIXED_BY_THE_MODEL = [name for name in PREPARATION_FIELDS if name != "id_column"]


class AssignParameters(JobParameters):
    """Place a dataset's rows in the clusters of an earlier job."""

    job_id: str
    """The job whose model and preparation are applied."""


def check(shape: Shape, parameters: AssignParameters) -> AssignParameters:
    source = shape.sources["job_id"]
    kind_name(source)
    fixed = {name: source.header.parameters[name] for name in _FIXED_BY_THE_MODEL}
    for name, value in fixed.items():
        if getattr(parameters, name) not in (value, AssignParameters.model_fields[name].default):
            raise ProblemError(
                "fixed_by_model",
                f"assign prepares rows exactly as the job in job_id did. Leave out {name}.",
            )
    return parameters.model_copy(update={"scale": fixed["scale"], "missing": fixed["missing"]})


def estimate(kinds: Mapping[str, ModelKind], shape: Shape, _: AssignParameters) -> Estimate:
    source = shape.sources["job_id"]
    k = source.header.members.get("k", 1)
    per_row = 16 + (24 * k if kinds[kind_name(source)].gives_memberships else 0)
    if source.has("codes"):
        per_row += 8 * source.header.arrays["codes"]["shape"][1]
    return Estimate(
        memory_bytes=shape.rows * per_row + 2**25,
        seconds=_seconds(source, shape.rows, shape.width),
        alternative="split the rows over several datasets",
    )


def _seconds(source: Model, rows: int, width: int) -> float:
    has_matrices = source.has("covariances") or source.has("covariance")
    k: int = source.header.members.get("k", 1)
    if source.header.tree_of_clusters:  # A row meets only a few centres at each level.
        k = min(k, 8 * k.bit_length())
    work_per_value = k * (width if has_matrices else 1)
    return rows * width * (work_per_value * 1e-10 + 2e-9)


class _Collector:
    """Arrays for all rows, filled in by pieces from any thread.

    The distances go to the disk as they become final.
    """

    def __init__(self, rows: int, settled: Settled) -> None:
        self.arrays: dict[str, Floats] = {}
        self._rows, self._settled = rows, settled
        self._lock = threading.Lock()
        self._first_missing = 0
        self._stops: dict[int, int] = {}  # of the finished pieces after that row, by their start

    def add(self, piece: dict[str, Floats], start: int, stop: int) -> None:
        if stop - start == self._rows:
            self.arrays = piece
            return
        with self._lock:
            self.arrays = self.arrays or {
                name: np.empty((self._rows, *part.shape[1:]), part.dtype)
                for name, part in piece.items()
            }
        for name, part in piece.items():
            self.arrays[name][start:stop] = part
        with self._lock:
            self._stops[start] = stop
            while self._first_missing in self._stops:
                self._first_missing = self._stops.pop(self._first_missing)
            if "distances" in piece:
                self._settled(self.arrays["distances"][: self._first_missing])


def _joined(refusals: Mapping[int, UnusableDataError]) -> UnusableDataError:
    """The first of the pieces' refusals, by their start, with the rows of all that are like it."""
    first = refusals[min(refusals)]
    first.rows = [
        start + row
        for start, error in sorted(refusals.items())
        if error.code == first.code
        for row in error.rows
    ]
    return first


def fit(
    kinds: Mapping[str, ModelKind], inputs: Inputs, _: AssignParameters, progress: Progress
) -> Fit:
    from service.core.clusters import means_while_labelling

    source, (n, d) = inputs.sources["job_id"], inputs.x.shape
    predict = partial(kinds[kind_name(source)].predict, source.state)
    collector, advance = _Collector(n, inputs.settled), tally(progress, max(n, 1))
    refusals: dict[int, UnusableDataError] = {}

    def place(start: int, stop: int) -> dict[str, Floats]:
        """Some rows' part of each array. Refused rows are in no cluster until all are reported."""
        try:
            piece = predict(replace(inputs.features, x=inputs.x[start:stop], rows=None))
        except UnusableDataError as error:
            refusals[start] = error
            return {"labels": np.full(stop - start, -1, np.int32)}
        collector.add(piece, start, stop)
        advance(stop - start)
        return piece

    means = None
    is_quick = _seconds(source, n, d) < _QUICK_SECONDS_PER_VALUE * n * d
    if is_quick and source.numbering is not None and source.preparation.encoding == "numeric":
        pairs = math.ceil(max(n * d / _PIECE_VALUES, n / _PIECE_ROWS) / 2)
        pieces = 2 * pairs if n * d > _LEAST_SHARED_VALUES else 1
        k, rows = len(source.numbering), -(-n // pieces)
        means = means_while_labelling(inputs.x, k, lambda *span: place(*span)["labels"], rows)
    else:  # The rule uses all threads, and a long job is cut up only to tell its progress.
        pieces = int(np.clip(_seconds(source, n, d) / _SECONDS_PER_PIECE, 1, _MOST_PIECES))
        for start in range(0, max(n, 1), step := max(1, -(-n // pieces))):
            place(start, min(start + step, n))
    if refusals:
        raise _joined(refusals)
    return Fit(collector.arrays | _carried(source), means=means, numbering=source.numbering)


def _carried(source: Model) -> dict[str, Any]:
    """The source's members that hold for any rows, with the clusters in its fit's order."""
    members = source.header.members
    carried = {"k": members["k"]} if "k" in members else {}
    if (names := members.get("cluster_names")) and source.numbering is not None:
        carried["cluster_names"] = [names[number] for number in source.numbering]
    return carried


def spec_for(kinds: Mapping[str, ModelKind]) -> Spec[AssignParameters]:
    """The route, for the kinds of model that the other routes make."""
    return Spec(
        name="assign",
        summary="Place a dataset's rows with an earlier job's model",
        description=(
            "`predict` for a whole dataset. The rows are prepared as the earlier job prepared its "
            "own, matched by column name, and the clusters keep that job's numbers. Use it to "
            "cluster once and classify from then on."
        ),
        parameters=AssignParameters,
        examples={"new_rows": {"job_id": "JOB_ID", "data": [[1.0, 1.5], [8.5, 9.0]]}},
        trials=(Trial({"job_id": "source"}),),
        check=check,
        estimate=partial(estimate, kinds),
        fit=partial(fit, kinds),
        reuses_preparation=True,
    )
