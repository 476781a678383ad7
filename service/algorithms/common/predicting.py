"""Whether a stored model can place new rows, and what to use where it cannot."""

from service.algorithms.model import Model
from service.contract.problem import ProblemError


def kind_name(model: Model) -> str:
    """The name of the model's kind; a problem that says what can predict, if it has none."""
    if model.header.kind is None:
        raise ProblemError(
            "cannot_predict",
            f"This {model.header.algorithm} job has no rule for placing new rows. "
            + _way_to_predict(model),
        )
    return model.header.kind


def _way_to_predict(model: Model) -> str:
    if model.preparation.encoding == "distances":
        return "It was given only distances. Upload the rows themselves, and fit kmedoids to them."
    if model.preparation.encoding != "numeric":
        return "Fit kmedoids, which predicts under any metric."
    by_normals = ", or run mvn with its job_id to keep its clusters" if model.has("labels") else ""
    return f"Fit a model that has one, such as kmeans, kmedoids or gaussian-mixture{by_normals}."
