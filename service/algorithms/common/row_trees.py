"""What the routes that build a tree of all rows share: their estimates, members and warnings."""

import math
from dataclasses import replace
from typing import Any

from service.algorithms.common.metrics import (
    MetricParameters,
    own_bytes,
    pair_seconds,
    row_bytes,
    rows_bytes,
    space_bytes,
    tiles_bytes,
)
from service.algorithms.spec import Estimate, Fit, Shape
from service.contract.base import Notice
from service.core.arrays import Floats
from service.core.distance.space import most_matrix_rows
from service.core.trees.sizes import LISTED_AT_ONCE, kept_neighbors, longest_list

_ON_COORDINATES = ("euclidean", "mahalanobis", "cosine", "correlation")


def matrix_estimate(shape: Shape, parameters: MetricParameters) -> Estimate:
    """What a tree takes that is built on a condensed matrix."""
    pairs = math.comb(shape.rows, 2)
    return Estimate(
        8 * pairs + space_bytes(shape, parameters, copies=2) + 300 * shape.rows,
        pairs * (pair_seconds(shape, parameters) + 1e-8),
    )


def centers_estimate(shape: Shape, parameters: MetricParameters) -> Estimate:
    """What Ward, centroid and median linkage take."""
    return _unless_by_matrix(shape, parameters, _searching(shape, parameters, 6.5, 240))


def spanning_estimate(shape: Shape, parameters: MetricParameters, core_rank: int = 1) -> Estimate:
    """What a spanning tree and its dendrogram take."""
    rows, width = shape.rows, shape.width
    euclidean = parameters.metric in _ON_COORDINATES or parameters.p == 2
    if shape.encoding == "numeric" and euclidean:
        kept = kept_neighbors(width, 1) + kept_neighbors(width, core_rank)
        tree = _searching(shape, parameters, 3.5, 190 + 12 * kept)
        cores = 24 * min(rows * (core_rank - 1), LISTED_AT_ONCE)
        cores += tiles_bytes(shape) if core_rank > longest_list(width) else 0
        tree = Estimate(tree.memory_bytes + cores, tree.seconds + 5e-8 * rows * core_rank)
    else:
        pairs = rows**2 * (0.5 if core_rank == 1 else 1.5)
        memory = space_bytes(shape, parameters, copies=4) + 200 * rows
        tree = Estimate(memory, pairs * pair_seconds(shape, parameters))
    return _unless_by_matrix(shape, parameters, tree)


def _searching(
    shape: Shape, parameters: MetricParameters, copies: float, bytes_per_row: int
) -> Estimate:
    """What a tree takes that is built by searching the spatial index for neighbours."""
    rows = shape.rows
    compared = min(rows, 200 * 2 ** min(shape.width, 30))
    seconds = rows * (2e-6 + 1.5 * compared * pair_seconds(shape, parameters))
    memory = own_bytes(shape, parameters) + rows_bytes(shape, copies) + bytes_per_row * rows
    return Estimate(memory, seconds)


def _unless_by_matrix(shape: Shape, parameters: MetricParameters, usual: Estimate) -> Estimate:
    """Few wide rows are measured into a matrix, and so are more if enough of them are copies."""
    most = most_matrix_rows(row_bytes(shape) // 8)
    if shape.rows <= most:
        return matrix_estimate(shape, parameters)
    few = replace(shape, rows=most)
    others = own_bytes(shape, parameters) - own_bytes(few, parameters)
    memory = matrix_estimate(few, parameters).memory_bytes + others
    return replace(usual, memory_bytes=max(usual.memory_bytes, memory))


def row_tree_fit(dendrogram: Floats, k: int | None, height: float | None = None) -> Fit:
    """A tree whose leaves are the rows, cut where asked."""
    from service.core.trees import dendrogram as trees

    members: dict[str, Any] = {
        "dendrogram": dendrogram,
        "leaf_order": trees.leaf_order(dendrogram),
        "coefficient": trees.coefficient(dendrogram),
    }
    if k is not None:
        members["labels"] = trees.cut_by_count(dendrogram, k)
    elif height is not None:
        members["labels"] = trees.cut_by_height(dendrogram, height)
    return Fit(members, warnings=_warnings(dendrogram[:, 2], k))


def _warnings(heights: Floats, k: int | None) -> list[Notice]:
    warnings = []
    if (heights[1:] < heights[:-1]).any():
        message = (
            "Some merges lie below earlier ones, as centroid and median linkage allow. The tree "
            "has no coefficient, and a cut by k follows the order of the merges."
        )
        warnings.append(Notice(code="inversions", message=message))
    if k is not None and 1 < k <= len(heights) and heights[-k] == heights[1 - k]:
        message = (
            f"The cut into {k:,} clusters falls between merges of equal height, so another "
            "answer is as good. Cut by height to keep equal merges together."
        )
        warnings.append(Notice(code="tied_cut", message=message))
    return warnings
