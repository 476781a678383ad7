"""`assign`: predict for a whole dataset, as a job."""

from service.algorithms.roles import Frame
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.parameters import PREPARATION_FIELDS, JobParameters
from service.contract.problem import ProblemError
from service.core.progress import Progress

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
    work_per_value = k * (
        shape.width if source.has("covariances") or source.has("covariance") else 1
    )
    return Estimate(
        memory_bytes=shape.rows * per_row + 2**25,
        seconds=shape.rows * shape.width * (work_per_value * 1e-10 + 2e-9),
        alternative="split the rows over several datasets",
    )


def fit(inputs: Inputs, _: AssignParameters, progress: Progress) -> Fit:
    from service.algorithms.usage import kind_of

    source = inputs.sources["job_id"]
    placed = kind_of(source).predict(source.state, inputs.features)
    numbered = Frame(source.preparation, len(inputs.x), None, source.numbering).present(placed)
    carried = source.header.members.keys() & {"k", "cluster_names"}
    return Fit(numbered | {name: source.header.members[name] for name in carried}, keep_order=True)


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
