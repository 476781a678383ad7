"""`diagnose`: whether clustering can work on this data, and what to try."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.diagnosis import Diagnosis, Suggestion
from service.contract.parameters import PREPARATION_FIELDS, JobParameters
from service.core.diagnosis import sizes
from service.core.progress import Progress
from service.tables.features.preparation import Preparation
from service.tables.messages import name_columns

if TYPE_CHECKING:
    from service.core.diagnosis.survey import Survey

_LOW_CONTRAST = 1.5
_MANY_DUPLICATES = 0.1
_HIGH_DIMENSION = 15
_CARRIED_FIELDS = {"dataset_id", *PREPARATION_FIELDS}


class DiagnoseParameters(JobParameters):
    """Measure whether distances between the rows can reveal clusters."""

    epsilon: float = Field(0.05, gt=0, lt=1)
    """The share of each side of the bounding box, half at each end, that counts as its shell."""


def estimate(shape: Shape, _: DiagnoseParameters) -> Estimate:
    rows, d = shape.rows, shape.width
    return Estimate(sizes.memory_bytes(rows, d), sizes.seconds(rows, d), has_row_results=False)


def fit(inputs: Inputs, parameters: DiagnoseParameters, progress: Progress) -> Fit:
    from service.core.diagnosis.survey import survey

    found = survey(inputs.x, parameters.epsilon, parameters.seed, progress)
    diagnosis = _figures(found, len(inputs.x), inputs.features.preparation)
    diagnosis.advice = [*_column_advice(diagnosis, parameters), *_row_advice(diagnosis)]
    diagnosis.suggested_request = _suggestion(diagnosis, parameters, inputs.features.preparation)
    return Fit({"diagnosis": diagnosis.model_dump()})


def _figures(found: "Survey", rows: int, preparation: Preparation) -> Diagnosis:
    from service.core.diagnosis.occupancy import BINS

    box, columns, names = found.occupancy, found.columns, preparation.features
    # The last level of a category always follows from the others, which is no fault of the data.
    one_hot = tuple(f"{name}=" for name in preparation.recipe.categories)
    diagnosis = Diagnosis(
        rows=rows,
        sample_size=found.sample_size,
        duplicate_rows=box.duplicates,
        dominant_columns=[names[column] for column in columns.dominant],
        constant_columns=[names[column] for column in columns.constant],
        shell_share=box.shell_share,
        uniform_shell_share=box.uniform_shell_share,
        bins=BINS,
        occupied_cells=box.occupied_cells,
        occupied_share=box.occupied_share,
        advice=[],
    )
    if columns.redundant is not None:
        redundant = (names[column] for column in columns.redundant)
        diagnosis.redundant_columns = [name for name in redundant if not name.startswith(one_hot)]
    if (near := found.neighborhood) is not None:
        diagnosis.nearest_distance = near.nearest_distance
        diagnosis.typical_distance = near.typical_distance
        diagnosis.distance_contrast = near.typical_distance / near.nearest_distance
        diagnosis.intrinsic_dimension = near.intrinsic_dimension
        diagnosis.hopkins, diagnosis.clumped = near.hopkins, near.clumped
    return diagnosis


def _column_advice(found: Diagnosis, parameters: DiagnoseParameters) -> list[str]:
    advice = []
    if found.dominant_columns:
        remedy = (
            'If the columns have different units, set scale to "standard".'
            if parameters.scale == "none"
            else "Look there for outliers or rare values."
        )
        advice.append(
            f"Distances depend almost only on {name_columns(found.dominant_columns)}. {remedy}"
        )
    if found.constant_columns:
        advice.append(f"Nothing varies in {name_columns(found.constant_columns)}: leave that out.")
    if found.redundant_columns:
        advice.append(
            f"Other columns already give {name_columns(found.redundant_columns)}, so that "
            "information counts twice in distances. Leave it out."
        )
    return advice


def _row_advice(found: Diagnosis) -> list[str]:
    advice = []
    if found.duplicate_rows > _MANY_DUPLICATES * found.rows:
        advice.append(
            f"{found.duplicate_rows / found.rows:.0%} of the rows repeat another. If that is a "
            "fault of the export, remove them. Mixtures may collapse onto repeated rows."
        )
    if found.distance_contrast is None:
        return [*advice, "There are fewer than three distinct rows, too few to look for clusters."]
    if found.distance_contrast < _LOW_CONTRAST:
        advice.append(
            f"A typical row is only {found.distance_contrast:.2f} times as far as the nearest "
            "neighbour, so distances say little. Choose fewer columns, or reduce them first."
        )
    elif (found.intrinsic_dimension or 0) > _HIGH_DIMENSION:
        advice.append(
            f"The rows fill about {found.intrinsic_dimension:.0f} dimensions, too many to estimate "
            "a density in. Prefer kmeans to mean-shift and hdbscan."
        )
    if found.clumped:
        verdict = (
            "The rows are more clumped than uniform data or one normal, so clusters are likely."
        )
    else:
        verdict = (
            "The rows are not clearly more clumped than uniform data or one normal, so any "
            "clusters are weak. Trust a choice of k only if choose-k reports it as clear."
        )
    return [*advice, verdict]


def _suggestion(
    found: Diagnosis, parameters: DiagnoseParameters, preparation: Preparation
) -> Suggestion:
    """choose-k on the same rows, with the advice on columns taken."""
    body: dict[str, Any] = parameters.model_dump(include=_CARRIED_FIELDS, exclude_defaults=True)
    if found.dominant_columns and parameters.scale == "none":
        body["scale"] = "standard"
    coded = {*(parameters.categories or ()), *(parameters.ordinals or ())}
    useless = {*found.constant_columns, *(found.redundant_columns or ())} - coded
    useful = [name for name in preparation.recipe.columns if name not in useless]
    if 0 < len(useful) < len(preparation.recipe.columns):
        body["columns"] = useful
    return Suggestion(algorithm="choose-k", body=body)


SPEC = Spec(
    name="diagnose",
    summary="Check whether the data can be clustered",
    description=(
        "Run it before clustering. It measures distance contrast, intrinsic dimension and the "
        "Hopkins statistic, names dominant, constant and redundant columns, counts duplicates, "
        "and puts the curse of dimensionality in figures. It ends with advice and a request to try."
    ),
    parameters=DiagnoseParameters,
    examples={
        "small_table": {
            "data": [
                [1, 100, 7],
                [1.5, 180, 7],
                [2, 150, 7],
                [8, 900, 7],
                [8.5, 820, 7],
                [9, 990, 7],
            ]
        }
    },
    trials=(Trial({}), Trial({}, rows=300, width=128)),
    estimate=estimate,
    fit=fit,
)
