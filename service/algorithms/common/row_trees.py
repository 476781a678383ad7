"""What the routes that build a tree of all rows share: their estimates, members and warnings."""

from typing import Any

from service.algorithms.common.metrics import MetricParameters, pair_seconds, row_bytes, space_bytes
from service.algorithms.spec import Estimate, Fit, Shape
from service.contract.base import Notice
from service.core.arrays import Floats

_ON_COORDINATES = ("euclidean", "mahalanobis", "cosine", "correlation")


def spanning_estimate(shape: Shape, parameters: MetricParameters) -> Estimate:
    """What a spanning tree and its dendrogram take."""
    rows = shape.rows
    euclidean = parameters.metric in _ON_COORDINATES or parameters.p == 2
    if shape.encoding == "numeric" and euclidean:
        neighbor_bytes = 24 * min(16, max(3, shape.width))
        return searching_estimate(shape, parameters, 3.5, 190 + neighbor_bytes)
    memory = space_bytes(shape, parameters, copies=4) + 200 * rows
    return Estimate(memory, rows**2 / 2 * pair_seconds(shape, parameters))


def searching_estimate(
    shape: Shape, parameters: MetricParameters, copies: float, bytes_per_row: int
) -> Estimate:
    """What a tree takes that is built by searching the spatial index for neighbours."""
    rows = shape.rows
    compared = min(rows, 200 * 2 ** min(shape.width, 30))
    seconds = rows * (2e-6 + 1.5 * compared * pair_seconds(shape, parameters))
    memory = rows * int(copies * row_bytes(shape) + bytes_per_row)
    return Estimate(space_bytes(shape, parameters, copies=0) + memory, seconds)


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
