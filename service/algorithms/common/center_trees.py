"""What the routes that grow a tree of centres share: their members, and how they predict."""

from typing import TYPE_CHECKING

from service.algorithms.common.metrics import stored_measure
from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Fit
from service.core.arrays import Floats
from service.tables.features.preparation import Features

if TYPE_CHECKING:
    from service.core.divisive.center_tree import CenterTree


def _descend(state: State, features: Features) -> dict[str, Floats]:
    from service.core.clusters import distances_from
    from service.core.divisive.center_tree import descend

    x = stored_measure(state).space(features.x).rows if "metric" in state else features.x
    labels = descend(x, state["guides"], state["links"])
    return {"labels": labels, "distances": distances_from(x, labels, state["centers"])}


CENTER_TREE = ModelKind("center_tree", _descend)
"""A row goes to the nearest child at each level, under the stored metric if there is one."""


def tree_fit(tree: "CenterTree") -> Fit:
    """A tree's leaves as clusters."""
    from service.core.trees.dendrogram import leaf_order

    members = {
        "labels": tree.labels,
        "centers": tree.centers,
        "distances": tree.distances,
        "cost": float(tree.distances @ tree.distances),
        "dendrogram": tree.dendrogram,
        "leaf_order": leaf_order(tree.dendrogram),
    }
    state = {"guides": tree.guides, "links": tree.links, "centers": tree.centers}
    return Fit(members, CENTER_TREE, state, centers_are_means=True, tree_of_clusters=True)
