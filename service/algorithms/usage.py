"""What can be asked of a stored model: predict, decode, cut, Newick and the labelled rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from service.algorithms.catalog import KINDS
from service.algorithms.common.predicting import kind_name
from service.algorithms.kind import ModelKind
from service.algorithms.model import Model
from service.algorithms.roles import Frame, renumber
from service.algorithms.steps.running import naming_rows
from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from service.contract.usage import DecodeRequest
from service.core.arrays import Floats, Ints
from service.tables.export import rows_csv as export_rows
from service.tables.limits import MAX_COLUMNS
from service.tables.parsing.inline import inline_table
from service.tables.table import Table

MOST_PREDICTED_VALUES = 2**24
"""Bounds the rows, and the memberships, of one call to `predict` or `decode`."""


def kind_of(model: Model) -> ModelKind:
    """How the model places new rows; a problem that says what can, if it cannot."""
    return KINDS[kind_name(model)]


def predict(model: Model, rows: InlineRows) -> dict[str, Any]:
    """The `Prediction` for new rows, prepared as the fit's own were."""
    kind = kind_of(model)
    count = len(rows.data or rows.records or ())
    _limit_size(model, count, "Send fewer rows at a time, or use the assign route.")
    fitted_width = max(model.preparation.recipe.table_width, len(model.preparation.offset))
    table = inline_table(rows, max_columns=max(MAX_COLUMNS, fitted_width))
    features = model.preparation.apply(table)
    with naming_rows(table, None, features.rows):
        placed = kind.predict(model.state, features)
    frame = Frame(model.preparation, table.summary.rows, features.rows, model.numbering)
    warnings = [warning.model_dump() for warning in features.warnings]
    return {**frame.present(placed), "warnings": warnings}


def decode(model: Model, request: DecodeRequest) -> dict[str, Any]:
    """The `Decoded` rows that codes stand for."""
    rebuild = KINDS[model.header.kind].decode if model.header.kind else None
    if rebuild is None:
        raise ProblemError(
            "cannot_decode",
            f"This {model.header.algorithm} job has no codebook. Only quantize jobs decode.",
        )
    _limit_size(model, len(request.codes), "Send fewer rows of codes at a time.")
    for row, codes in enumerate(request.codes):
        if len(codes) != len(request.codes[0]) or not all(0 <= code < 2**31 for code in codes):
            raise ProblemError(
                "invalid_codes",
                f"codes[{row}] is not valid. Give each row one code per subspace, from 0 to k - 1.",
            )
    asked = np.array(request.codes, np.int64)
    if model.numbering is not None:
        known = asked < len(model.numbering)
        asked[known] = np.argsort(model.numbering)[asked[known]]
    points = rebuild(model.state, asked)
    return {"data": np.ascontiguousarray(model.preparation.restore(points))}


def cut(model: Model, k: int | None, height: float | None) -> dict[str, Any]:
    """The `Cut` of the stored tree into `k` clusters, or at `height`."""
    from service.core.clusters import count_clusters
    from service.core.trees.dendrogram import cut_by_count, cut_by_height

    dendrogram = _dendrogram(model)
    if height is not None and k is None:
        leaf_labels = cut_by_height(dendrogram, height)
    elif k is None or height is not None:
        raise ProblemError("invalid_request", "Give exactly one of k and height.")
    elif 1 <= k <= len(dendrogram) + 1:
        leaf_labels = cut_by_count(dendrogram, k)
    else:
        raise ProblemError(
            "too_many_clusters",
            f"k is {k:,}, but the tree has {len(dendrogram) + 1:,} leaves. "
            f"Give a k from 1 to {len(dendrogram) + 1:,}.",
        )
    kept_rows = model.array("leaf_rows") if model.has("leaf_rows") else None
    labels = leaf_labels
    if model.header.tree_of_clusters:
        if leaf_labels.max() == len(dendrogram):  # The job's own clusters keep their numbers.
            return {"k": len(leaf_labels)} | {n: model.array(n) for n in ("labels", "sizes")}
        labels = renumber(model.array("labels"), leaf_labels)
    census = count_clusters(labels)
    frame = Frame(model.preparation, model.header.row_count, kept_rows, census.largest_first())
    return {"k": len(census.sizes), **frame.present({"labels": labels, "sizes": census.sizes})}


def newick(model: Model) -> Iterator[bytes]:
    """The stored tree in Newick's notation."""
    from service.core.trees.newick import newick as write_newick

    return write_newick(_dendrogram(model), leaf_namer(model))


def leaf_namer(model: Model) -> Callable[[Ints], list[str]]:
    """A function that names leaves of the tree: by a row's id, or its row or cluster number."""
    if (stored := model.tensors.get("leaf_names")) is not None:
        names: list[str] = orjson.loads(stored.data)
        return lambda leaves: [names[leaf] for leaf in leaves.tolist()]
    rows = model.array("leaf_rows") if model.has("leaf_rows") else None
    return lambda leaves: list(map(str, (leaves if rows is None else rows[leaves]).tolist()))


def rows_csv(model: Model, table: Table, columns: list[str] | None) -> Iterator[bytes]:
    """The uploaded rows as CSV, with what the job found about each."""
    if "rows" not in model.abilities:
        remedy = "Submit it with k or height." if "cut" in model.abilities else "Read its result."
        raise ProblemError(
            "no_labels", f"This {model.header.algorithm} job does not label rows. {remedy}"
        )
    added: dict[str, Floats | Sequence[str]] = {}
    if model.has("labels"):
        labels: Ints = model.array("labels")
        added["cluster"] = labels
        if names := model.header.members.get("cluster_names"):
            added["cluster_name"] = np.array([*names, ""], object)[labels].tolist()
    elif model.has("codes"):
        added |= {f"code_{n}": codes for n, codes in enumerate(model.array("codes").T, 1)}
    for column, name in (("distance", "distances"), ("log_density", "log_density")):
        if model.has(name):
            added[column] = model.array(name)
    return export_rows(table, added, columns)


def _dendrogram(model: Model) -> Floats:
    if not model.has("dendrogram"):
        raise ProblemError(
            "no_tree",
            f"This {model.header.algorithm} job has no tree. "
            "Use agglomerative, divisive or hierarchical-kmeans for one.",
        )
    return model.array("dendrogram")


def _limit_size(model: Model, rows: int, remedy: str) -> None:
    per_row = len(model.preparation.offset)
    if kind_of(model).gives_memberships:
        per_row += model.header.members["k"]
    if rows * per_row > MOST_PREDICTED_VALUES:
        raise ProblemError(
            "too_many_rows",
            f"This model takes at most {MOST_PREDICTED_VALUES // per_row:,} rows in one call, and "
            f"this one has {rows:,}. {remedy}",
            status=413,
        )
