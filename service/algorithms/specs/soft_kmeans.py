"""`soft-kmeans`: every row belongs to every cluster, the more the nearer it is."""

import numpy as np
from pydantic import Field

from service.algorithms.common.normals import density_state, place_rows
from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.contract.base import Notice
from service.contract.parameters import JobParameters
from service.core.arrays import Floats
from service.core.gaussian.costs import step_seconds
from service.core.kmeans.budgets import memory_bytes
from service.core.progress import Progress, stage
from service.tables.features.preparation import Features

_USUAL_STEPS = 30


class SoftKMeansParameters(JobParameters):
    """Find k centres, and each row's share in every one."""

    k: int = Field(ge=1)
    """The number of clusters."""
    softness: float | None = Field(None, gt=0)
    """σ in the weight exp(−d²/2σ²), in the scaled space. By default, the spread per column of the
    k-means clusters, but at most a third of the gap between the two nearest centres."""


def estimate(shape: Shape, parameters: SoftKMeansParameters) -> Estimate:
    k = parameters.k
    fitting = memory_bytes(shape.rows, shape.width, shape.itemsize, k, "balanced")
    return Estimate(
        memory_bytes=max(fitting, shape.rows * (16 * k + 40))
        + k * (500 * (shape.width + 32) + 4 * k),
        seconds=_USUAL_STEPS * step_seconds(shape.rows, shape.width, k, "spherical"),
        alternative="use kmeans, which keeps no memberships",
    )


def fit(inputs: Inputs, parameters: SoftKMeansParameters, progress: Progress) -> Fit:
    from service.core.gaussian.soft_kmeans import soft_kmeans

    found = soft_kmeans(
        inputs.x, parameters.k, parameters.softness, parameters.seed, stage(progress, 0, 0.95)
    )
    state = density_state(found.density, np.arange(inputs.x.shape[1]))
    members = _predict(state, inputs.features) | {
        "centers": found.centers,
        "softness": found.softness,
        "cost": found.cost,
        "iterations": found.iterations,
        "converged": found.converged,
    }
    message = (
        f"At a softness of {found.softness:.4g} some centres have drawn together, so there are "
        "fewer distinct clusters than k. Lower softness, or leave it out."
    )
    warnings = [Notice(code="coincident_centers", message=message)] if found.coincident else []
    return Fit(members, SOFT_CENTERS, state, warnings)


def _predict(state: State, features: Features) -> dict[str, Floats]:
    placed = place_rows(state, features)
    distances = placed.distances / state["factors"][0, 0, 0]  # from units of the softness
    return {"labels": placed.labels, "distances": distances, "memberships": placed.memberships}


SOFT_CENTERS = ModelKind("soft_centers", _predict, gives_memberships=True)

SPEC = Spec(
    name="soft-kmeans",
    summary="Cluster around k centres, with shared memberships",
    description=(
        "Each row belongs to every cluster with a weight proportional to exp(−d²/2σ²), where σ is "
        "`softness`, and each centre is the weighted mean of all rows. As σ falls it becomes "
        "k-means. Choose it to see which rows lie between clusters, without fitting covariances."
    ),
    parameters=SoftKMeansParameters,
    examples={
        "two_clusters": {"data": [[1, 1], [1.5, 2], [2, 1.5], [4, 4], [6, 7], [7, 6.5]], "k": 2}
    },
    trials=(Trial({"k": 3}), Trial({"k": 64})),
    estimate=estimate,
    fit=fit,
    kinds=(SOFT_CENTERS,),
    has_centers=True,
)
