"""In one column, move the cuts between a cluster's children to where their leaves would meet.

On a line, suitable guides give any cuts, so the levels below need lose nothing to the one above.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.line import optimal_centers
from service.core.kmeans.lloyd import Lloyd
from service.core.kmeans.nearest import nearest_centers
from service.core.progress import unwatched

MOST_LEAVES = 32
"""Of one child. With more, it matters little where its cuts lie."""

_STEPS = 40
_TOL = 1e-5


def suit_leaves(rows: Floats, weights: Floats, guides: Floats, leaves: int) -> Floats:
    """Guides near these that cost no more, once each child's rows have so many `leaves`."""
    k, guides = len(guides), np.sort(guides, axis=0)
    cost, centers = _leaves_of(rows, weights, guides, leaves)
    centers = np.sort(
        Lloyd(rows, centers, weights).run(_STEPS, _TOL, momentum=True).centers, axis=0
    )
    if k < 2 or len(centers) < k * leaves:
        return guides
    cuts = (centers[leaves - 1 : -1 : leaves] + centers[leaves::leaves]) / 2
    midpoints = (np.eye(k - 1, k) + np.eye(k - 1, k, 1)) / 2
    moved: Floats = guides + np.linalg.lstsq(midpoints, cuts - midpoints @ guides)[0]
    return moved if _leaves_of(rows, weights, moved, leaves)[0] < cost else guides


def _leaves_of(rows: Floats, weights: Floats, guides: Floats, leaves: int) -> tuple[float, Floats]:
    """The least cost of so many leaves in each child, and their centres."""
    sides, cost, centers = nearest_centers(rows, guides).labels, 0.0, []
    for side in np.unique(sides):
        own, own_weights = rows[sides == side], weights[sides == side]
        centers.append(optimal_centers(own[:, 0], own_weights, leaves, unwatched))
        cost += nearest_centers(own, centers[-1]).squared_distances @ own_weights
    return cost, np.concatenate(centers)
