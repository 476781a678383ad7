"""`assign`: predict for a whole dataset, as a job."""

from dataclasses import replace

import numpy as np

from service.algorithms.model import Model
from service.algorithms.roles import Frame
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.parameters import PREPARATION_FIELDS, JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.core.errors import UnusableDataError
from service.core.progress import Progress
from service.tables.features.preparation import Features

_MOST_PIECES = 50
_SECONDS_PER_PIECE = 2.0

_FIXED_BY_THE_MODEL = [name for name in PREPARATION_FIELDS if name != "id_column"]


class AssignParameters(JobParameters):
    """Place a dataset's rows in the clusters of an earlier job."""

    job_id: str
    """The job whose model and preparation are applied."""


def check(shape: Shape, parameters: AssignParameters) -> AssignParameters:
    from service.algorithms.usage import kind_of

    source = shape.sources["job_id"]
    kind_of(source)
    fixed = {name: source.header.parameters[name] for name in _FIXED_BY_THE_MODEL}
    for name, value in fixed.items():
        if getattr(parameters, name) not in (value, AssignParameters.model_fields[name].default):
            raise ProblemError(
                "fixed_by_model",
                f"assign prepares rows exactly as the job in job_id did. Leave out {name}.",
            )
    return parameters.model_copy(update={"scale": fixed["scale"], "missing": fixed["missing"]})


def estimate(shape: Shape, _: AssignParameters) -> Estimate:
    source = shape.sources["job_id"]
    k = source.header.members.get("k", 1)
    per_row = 32 + (24 * k if source.has("memberships") else 0)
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


def fit(inputs: Inputs, _: AssignParameters, progress: Progress) -> Fit:
    source = inputs.sources["job_id"]
    placed = _place_in_pieces(source, inputs.features, progress)
    numbered = Frame(source.preparation, len(inputs.x), None, source.numbering).present(placed)
    carried = source.header.members.keys() & {"k", "cluster_names"}
    return Fit(numbered | {name: source.header.members[name] for name in carried}, keep_order=True)


def _place_in_pieces(source: Model, features: Features, progress: Progress) -> dict[str, Floats]:
    """A long job is cut up, so that its progress can be told."""
    from service.algorithms.usage import kind_of

    predict, rows = kind_of(source).predict, len(features.x)
    pieces = min(_MOST_PIECES, int(_seconds(source, *features.x.shape) / _SECONDS_PER_PIECE))
    if pieces < 2:
        return predict(source.state, features)
    placed: dict[str, Floats] = {}
    for start in range(0, rows, step := -(-rows // pieces)):
        piece = replace(features, x=features.x[start : start + step], rows=None)
        try:
            found = predict(source.state, piece)
        except UnusableDataError as error:
            error.rows = [start + row for row in error.rows]
            raise
        placed = placed or {n: np.empty((rows, *a.shape[1:]), a.dtype) for n, a in found.items()}
        for name, array in found.items():
            placed[name][start : start + step] = array
        progress(min(1, (start + step) / rows))
    return placed


SPEC = Spec(
    name="assign",
    summary="Place a dataset's rows with an earlier job's model",
    description=(
        "`predict` for a whole dataset. The rows are prepared as the earlier job prepared its own, "
        "matched by column name, and the clusters keep that job's numbers. Use it to cluster once "
        "and classify from then on."
    ),
    parameters=AssignParameters,
    examples={"new_rows": {"job_id": "JOB_ID", "data": [[1.0, 1.5], [8.5, 9.0]]}},
    trials=(Trial({"job_id": "source"}),),
    check=check,
    estimate=estimate,
    fit=fit,
    reuses_preparation=True,
)
