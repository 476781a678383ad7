"""`mvn`: the maximum-likelihood normal, of all rows or of each cluster."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from service.algorithms.common.groups import Groups, check_job_labels, expected_labels
from service.algorithms.common.normals import (
    MIXTURE,
    criteria,
    density_state,
    rank_notices,
    with_fetching,
    writable_covariances,
)
from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial, no_centers
from service.contract.base import Notice
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.covariance.blocks import partial_sum_bytes
from service.core.gaussian.costs import spanning_bytes
from service.core.progress import Progress, stage
from service.tables.features.preparation import Features

if TYPE_CHECKING:
    from service.core.gaussian.normal import Normals


class MvnParameters(JobParameters):
    """Fit one normal distribution to all rows, or one to each cluster."""

    covariance_type: Literal["full", "diagonal", "spherical"] = "full"
    """Any covariance, independent columns, or one variance for all columns."""
    job_id: str | None = None
    """Fit one normal to each cluster of this job. Its data and preparation are the defaults."""
    group_column: str | None = None
    """Fit one normal to the rows of each value of this column."""

    def borrows_rows_from(self) -> str | None:
        return self.job_id


def check(shape: Shape, parameters: MvnParameters) -> MvnParameters:
    if parameters.job_id is not None:
        if parameters.group_column is not None:
            raise ProblemError("invalid_groups", "Give job_id or group_column, not both.")
        check_job_labels(shape)
    elif parameters.group_column is None and parameters.match_job_id is not None:
        raise no_centers("one normal has none", "give job_id or group_column")
    return parameters


def estimate(shape: Shape, parameters: MvnParameters) -> Estimate:
    rows, d, kind, k = shape.rows, shape.width, parameters.covariance_type, 1
    if parameters.group_column is not None:
        k = expected_labels(shape, parameters.group_column)
    elif parameters.job_id is not None:
        k = shape.sources["job_id"].header.members["k"]
    is_grouped = parameters.group_column is not None or parameters.job_id is not None
    height = min(d + 8, rows) if kind == "full" else 1
    covariance = 8 * height * (d + 8)
    partial_sums = partial_sum_bytes(covariance, rows) * (rows > d)
    memory = max(partial_sums + 2 * k * covariance, (4 * k + 1 + 3 * is_grouped * k) * covariance)
    if is_grouped:
        memory = max(memory, spanning_bytes(rows, d, kind)) + 21 * rows + 4096 * k
    elif kind == "full" and rows <= d:
        memory = rows * (24 * d + 44 * rows)  # roots, and the rows' inner products
    factoring = height * d * (rows + 4 * k * height) * 3e-11 + k * (2e-4 + height * d * 2e-8)
    simpler = 'covariance_type "diagonal", or ' if kind == "full" else ""
    fitting = Estimate(
        memory_bytes=memory,
        seconds=rows * (d * 2e-9 + is_grouped * 1e-7) + factoring,
        alternative=f"use {simpler}fewer columns or groups",
        has_row_results=is_grouped,
    )
    return with_fetching(fitting, k, d)


def fit(inputs: Inputs, parameters: MvnParameters, progress: Progress) -> Fit:
    if parameters.job_id is None and parameters.group_column is None:
        return _fit_all_rows(inputs, parameters, progress)
    return _fit_groups(inputs, parameters, progress)


def _fit_all_rows(inputs: Inputs, parameters: MvnParameters, progress: Progress) -> Fit:
    from service.core.gaussian.normal import fit_each, own_normal

    preparation, (rows, width) = inputs.features.preparation, inputs.x.shape
    kind = parameters.covariance_type
    own = own_normal(inputs.x, kind, stage(progress, 0, 0.9))
    if not preparation.is_scaled:  # or what is stored is a copy, in the upload's units
        inputs.settled(own.covariances[0])
    fitted = fit_each(own, rows, kind, preparation.scale)
    normal, rank = fitted.normals[0], int(fitted.ranks[0])
    members = criteria(fitted.log_likelihood, fitted.free_parameters, rows)
    members |= {"mean": normal.mean, "rank": rank}
    covariances, warnings = writable_covariances(fitted.components.covariances, preparation)
    if covariances is not None:
        members["covariance"] = covariances[0]
    state = {
        "mean": normal.mean,
        "whitening": normal.whitening,
        "peak": np.array([normal.log_peak]),
    }
    if normal.root is not None and normal.deviations is not None:
        state |= {"root": normal.root, "deviations": normal.deviations}
    return Fit(members, NORMAL, state, warnings + rank_notices(rank, width))


def _fit_groups(inputs: Inputs, parameters: MvnParameters, progress: Progress) -> Fit:
    from service.core.gaussian.normal import fit_groups

    preparation, kind = inputs.features.preparation, parameters.covariance_type
    given = _groups(inputs, parameters.group_column)
    labels, k, names = given.labels, given.count, given.names
    fitted, subspace, density = fit_groups(
        inputs.x, labels, k, kind, preparation.scale, stage(progress, 0, 0.8)
    )
    members: dict[str, Any] = {
        "labels": labels,
        "centers": fitted.components.means,
        "weights": fitted.components.weights,
        "ranks": fitted.ranks,
        **criteria(fitted.log_likelihood, fitted.free_parameters, int((labels >= 0).sum())),
    }
    if names is not None:
        members["cluster_names"] = names
    covariances, warnings = writable_covariances(fitted.components.covariances, preparation)
    if covariances is not None:
        members["covariances"] = covariances
    return Fit(
        members,
        MIXTURE,
        density_state(density, subspace.columns, subspace.log_stretch(preparation.scale)),
        warnings + _group_notices(fitted, labels),
        keep_order=parameters.job_id is not None,
        centers_are_means=True,
    )


def _groups(inputs: Inputs, column: str | None) -> Groups:
    groups = Groups.of_job(inputs) if column is None else Groups.of_column(inputs, column)
    if not groups.count:
        field = "job_id" if column is None else "group_column"
        detail = f"No row in use has a cluster in {field}. Leave it out to fit one normal to all."
        raise ProblemError("invalid_groups", detail)
    return groups


def _group_notices(fitted: "Normals", labels: Ints) -> list[Notice]:
    notices, (k, width) = [], fitted.components.means.shape
    if singular := np.count_nonzero(fitted.ranks < width):
        message = (
            f"{singular:,} of the {k:,} covariances are singular (see ranks): in those clusters "
            "some features are constant or follow from the others, or the rows are too few. Each "
            "one's likelihood is taken on the subspace that its rows span."
        )
        notices.append(Notice(code="singular_covariance", message=message))
    if left_out := np.count_nonzero(labels < 0):
        message = f"{left_out:,} rows belong to no cluster. They are left out, with the label -1."
        notices.append(Notice(code="unlabelled_rows", message=message))
    return notices


def _predict(state: State, features: Features) -> dict[str, Floats]:
    from service.core.gaussian.normal import Normal

    parts = state.get("root"), state.get("deviations")
    normal = Normal(state["mean"], state["whitening"], float(state["peak"][0]), *parts)
    distances = normal.distances(features.x)
    return {"distances": distances, "log_density": normal.log_peak - distances * distances / 2}


NORMAL = ModelKind("normal", _predict)

_ROWS = [[1.0, 2.0], [1.5, 1.8], [2.0, 3.1], [2.5, 2.9], [3.0, 4.2], [3.5, 3.9]]

SPEC = Spec(
    name="mvn",
    summary="Fit a multivariate normal distribution",
    description=(
        "The maximum-likelihood normal: the mean, and the covariance divided by the number of "
        "rows. `predict` and `assign` then give each row's log-density and Mahalanobis distance, "
        "which find outliers. With `job_id` or `group_column` it fits one normal to each cluster, "
        "and `predict` names the likeliest. Likelihoods are in the upload's units."
    ),
    parameters=MvnParameters,
    examples={"one_normal": {"data": _ROWS}, "one_for_each_cluster": {"job_id": "JOB_ID"}},
    trials=(
        Trial({}),
        Trial({"covariance_type": "diagonal"}),
        Trial({"job_id": "source"}),
        Trial({"group_column": "x5", "covariance_type": "spherical"}, cells="labelled"),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    ignores_units=lambda parameters: parameters.covariance_type != "spherical",
    kinds=(NORMAL, MIXTURE),
    has_centers=True,
)
