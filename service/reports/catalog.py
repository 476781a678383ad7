"""Which plots a model has. Every answer about a job asks, so only its header is read."""

from typing import Literal, TypeAlias, get_args

from service.algorithms.model import Model
from service.contract.problem import ProblemError

PlotName: TypeAlias = Literal["clusters", "dendrogram", "curve", "silhouette", "profile"]
ImageFormat: TypeAlias = Literal["svg", "png"]

_NEEDS = {
    "dendrogram": "a tree, such as agglomerative and divisive build",
    "curve": "a range of k, which choose-k tries",
    "silhouette": "at least two clusters, and more rows than clusters",
    "profile": "at least two clusters, and columns rather than distances",
}


def plots_of(model: Model) -> list[PlotName]:
    """The plots that the model has."""
    members = model.header.members
    clusters = members.get("clusters", [])
    applies = {
        "clusters": True,
        "dendrogram": model.has("dendrogram"),
        "curve": "curve" in members,
        "silhouette": len(clusters) > 1 and any(cluster["size"] > 1 for cluster in clusters),
        "profile": len(clusters) > 1 and model.header.preparation["encoding"] != "distances",
    }
    return [name for name in get_args(PlotName) if applies[name]]


def require_plot(model: Model, name: PlotName) -> None:
    """Refuse a plot that the model does not have."""
    if name not in (plots := plots_of(model)):
        raise ProblemError(
            "no_such_plot",
            f"The {name} plot needs {_NEEDS[name]}. "
            f"This {model.header.algorithm} job has these plots: {', '.join(plots)}.",
            404,
        )
