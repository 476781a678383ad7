"""The last step of every job: number the clusters, restore the units, describe what was found."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from service.algorithms.model import Header, Model
from service.algorithms.roles import ROLES, Frame
from service.algorithms.spec import Fit, Inputs
from service.algorithms.steps.describing import describe_clusters
from service.algorithms.steps.matching import match_clusters
from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints


def finish(
    algorithm: str, fit: Fit, inputs: Inputs, settings: dict[str, Any], requested_k: int | None
) -> Model:
    """Turn a fit into the model that is stored and served."""
    features = inputs.features
    numbering = None
    if "labels" in fit.members:
        fit, numbering = _number_clusters(fit, inputs, requested_k)
        clusters = describe_clusters(fit, inputs, numbering, settings["id_column"])
        fit = _with(fit, clusters=clusters)
        if names := fit.members.get("cluster_names"):
            fit = _with(fit, cluster_names=[names[cluster] for cluster in np.argsort(numbering)])

    arrays = {name: value for name, value in fit.members.items() if isinstance(value, np.ndarray)}
    members = {name: value for name, value in fit.members.items() if name not in arrays}
    _require_finite(members)
    frame = Frame(features.preparation, inputs.table.summary.rows, features.rows, numbering)
    tree = _cluster_tree(arrays, numbering) if fit.tree_of_clusters else {}
    arrays = frame.present({name: arrays[name] for name in arrays if name not in tree}) | tree

    hidden = Model.state_tensors(fit.state)
    if numbering is not None:
        hidden["numbering"] = numbering
    if features.dropped_rows is not None:
        hidden["dropped_rows"] = features.dropped_rows
    if "dendrogram" in arrays and not fit.tree_of_clusters:
        if features.rows is not None:
            arrays["leaf_rows"] = features.rows
        if settings["id_column"] is not None or inputs.table.summary.kind == "distances":
            names = inputs.table.row_names(settings["id_column"], features.rows)
            hidden["leaf_names"] = np.frombuffer(orjson.dumps(names), np.uint8)

    header = Header(
        algorithm=algorithm,
        parameters=settings,
        row_count=frame.row_count,
        kind=fit.kind.name if fit.kind else None,
        abilities=_abilities(fit),
        tree_of_clusters=fit.tree_of_clusters,
        preparation=features.preparation.to_json(),
        members={"features": features.preparation.features, **members},
        arrays={name: ROLES[name].layout(array) for name, array in arrays.items()},
        warnings=[warning.model_dump() for warning in fit.warnings],
    )
    return Model(header, arrays | hidden)


def _number_clusters(fit: Fit, inputs: Inputs, requested_k: int | None) -> tuple[Fit, Ints]:
    """Add `k` and `sizes` to a fit, and choose the caller's number for each of its clusters."""
    from service.core.clusters import count_clusters

    census = count_clusters(fit.members["labels"], _stated_count(fit), fit.row_weights)
    k = len(census.sizes)
    fit = _with(fit, k=k, sizes=census.sizes)
    if requested_k is not None and k < requested_k and "codes" not in fit.members:
        message = f"Only {k:,} of the {requested_k:,} clusters asked for were found: the data has "
        message += "too few distinct rows for more. Ask for fewer clusters."
        fit = replace(fit, warnings=[*fit.warnings, Notice(code="fewer_clusters", message=message)])

    numbering = fit.numbering
    if numbering is None:
        numbering = np.arange(k, dtype=np.int32) if fit.keep_order else census.largest_first()
    if (earlier := inputs.sources.get("match_job_id")) is None:
        return fit, numbering
    match = match_clusters(
        fit.members.get("centers"), inputs.features.preparation, numbering, earlier
    )
    fit = _with(fit, shift=match.shift, matched_labels=match.earlier_labels)
    return replace(fit, warnings=[*fit.warnings, *match.warnings]), match.numbering


def _stated_count(fit: Fit) -> int | None:
    """The number of clusters, where the fit says: some of them may hold no row."""
    if "centers" in fit.members:
        return len(fit.members["centers"])
    return fit.members.get("k")


def _cluster_tree(arrays: dict[str, Floats], numbering: Ints | None) -> dict[str, Floats]:
    """A tree whose leaves are clusters, with the caller's numbers on its leaves."""
    assert numbering is not None
    dendrogram = arrays["dendrogram"].copy()
    children = dendrogram[:, :2]
    leaves = children < len(numbering)
    children[leaves] = numbering[children[leaves].astype(np.intp)]
    return {"dendrogram": dendrogram, "leaf_order": numbering[arrays["leaf_order"]]}


def _abilities(fit: Fit) -> list[str]:
    abilities = {
        "predict": fit.kind is not None,
        "decode": fit.kind is not None and fit.kind.decode is not None,
        "cut": "dendrogram" in fit.members,
        "rows": not fit.members.keys().isdisjoint({"labels", "distances", "codes"}),
    }
    return [name for name, able in abilities.items() if able]


def _require_finite(members: dict[str, Any]) -> None:
    for name, value in members.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ProblemError(
                "values_too_large",
                f"The {name} of this fit is too large for a floating-point number. "
                'Set scale to "standard", or divide the largest columns by a power of ten.',
            )


def _with(fit: Fit, **members: Any) -> Fit:
    return replace(fit, members=fit.members | members)
