"""Kinds of model: the ways in which a fitted model places new rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from service.core.arrays import Floats, Ints
from service.tables.features.preparation import Features

State: TypeAlias = Mapping[str, Floats]
"""The arrays that a fit stored for its kind: in the scaled space, in the fit's cluster order."""


@dataclass(frozen=True, slots=True)
class ModelKind:
    """What can be done with a model, whichever route fitted it."""

    name: str  # stored with each model, so it never changes

    predict: Callable[[State, Features], dict[str, Floats]]
    """Members of `Prediction` for prepared rows. The caller renumbers the clusters."""

    decode: Callable[[State, Ints], Floats] | None = None
    """Rows in the scaled space, from (n, subspaces) codes that it must check."""

    gives_memberships: bool = False
    """Whether `predict` gives k values for each row, even if the fit itself stored none."""


def _nearest_center(state: State, features: Features) -> dict[str, Floats]:
    from service.core.kmeans.nearest import nearest_centers

    nearest = nearest_centers(features.x, state["centers"])
    distances = np.sqrt(nearest.squared_distances, out=nearest.squared_distances)
    return {"labels": nearest.labels, "distances": distances}


CENTERS = ModelKind("centers", _nearest_center)
"""A row belongs to the nearest of `state["centers"]`."""
