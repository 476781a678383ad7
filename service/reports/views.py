"""Rows laid out on one or two axes: columns, principal components or principal coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from service.algorithms.kind import CENTERS
from service.algorithms.model import Model
from service.contract.problem import ProblemError
from service.core.arrays import Floats
from service.reports.framing import far_rows
from service.reports.rows import Rows, Sample
from service.reports.wording import count, metric_name, percent, series, shorten, width
from service.tables.messages import quoted

_MOST_POINTS = 20_000
_MOST_COUNTED = 2**20  # a histogram takes far more rows than a scatter plot
_MOST_VALUES = 2**22
_MOST_MEASURED = 5_000  # principal coordinates need each row's distance from every landmark
_MOST_EXPLAINED_FEATURES = 60
_LONGEST_DESCRIPTION = 48
_MOST_REFITS = 4
_ANGULAR = ("cosine", "correlation")


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """A sample on m axes, where m is 1 or 2, with what the model has to show among the rows."""

    sample: Sample
    points: Floats  # (n, m); NaN where a row has no value
    axis_names: list[str]
    description: str  # completes "The rows, ..."
    notes: list[str] = field(default_factory=list)
    centers: Floats | None = None  # (k, m)
    covariances: Floats | None = None  # (k, m, m)
    cell_scale: Floats | None = None  # (2,) divides the axes so that the nearest centre wins


def view_of(rows: Rows, columns: list[str], reads_cells: bool = False) -> View:
    """The view on the named columns or, given none, the one that shows the most.

    A caller that `reads_cells` of the sample one by one gets a small one even for a histogram.
    """
    model, preparation = rows.model, rows.model.preparation
    if not columns and preparation.encoding != "numeric":
        return _with_medoids(_principal_coordinates(rows), model)
    is_large = len(columns or preparation.features) == 1 and not reads_cells
    sample = rows.sample(rows.most_rows(_MOST_COUNTED if is_large else _MOST_POINTS, _MOST_VALUES))
    varying = []
    if preparation.encoding == "numeric" and len(sample.rows):
        varying = [preparation.features[i] for i in np.flatnonzero(np.ptp(sample.x, axis=0))]
    if not columns and len(varying) > 2:
        return _with_medoids(_principal_components(rows, sample), model)
    columns = columns or varying or preparation.features[:1]
    view = _on_columns(rows, sample, columns)
    if model.header.kind == CENTERS.name and len(varying) == 2 and set(columns) == set(varying):
        chosen = [preparation.features.index(name) for name in columns]
        view = replace(view, cell_scale=preparation.scale[chosen])
    return _with_medoids(view, model)


def _centers(model: Model) -> Floats | None:
    if model.has("mean"):
        return model.array("mean")[None]
    if not model.has("centers") or model.header.parameters.get("metric") in _ANGULAR:
        return None  # A direction has no place among the rows.
    return model.array("centers")


def _covariances_along(model: Model, axes: Floats) -> Floats | None:
    """(k, m, m) along the (d, m) axes, from the stored layout: written out, they may be vast."""
    if model.has("covariance"):
        stored = model.tensors["covariance"][None]
    elif model.has("covariances"):
        stored = model.tensors["covariances"]
    else:
        return None
    if stored.shape[1] == len(axes):
        return np.asarray(axes.T @ stored @ axes)
    if stored.shape[1] == 1:
        return np.asarray((axes.T * stored) @ axes)
    roots = stored @ axes
    return np.asarray(roots.mT @ roots)


def _with_medoids(view: View, model: Model) -> View:
    if view.centers is not None or not model.has("medoids"):
        return view
    medoids, drawn = model.array("medoids"), view.sample.rows
    if not np.isin(medoids, drawn).all():
        return view
    return replace(view, centers=view.points[np.searchsorted(drawn, medoids)])


def _on_columns(rows: Rows, sample: Sample, columns: list[str]) -> View:
    preparation = rows.model.preparation
    features = {name: index for index, name in enumerate(preparation.features)}
    if preparation.encoding != "numeric":
        features = {}

    def values(name: str) -> Floats:
        if (index := features.get(name)) is not None:
            scaled = sample.x[:, index].astype(np.float64)
            return np.asarray(scaled * preparation.scale[index] + preparation.offset[index])
        if (kind := rows.table.column(name).type) not in ("number", "boolean"):
            raise ProblemError(
                "wrong_column_type",
                f"Column {quoted(name)} is of type {kind}, and an axis needs numbers. Name a "
                "numeric column or one of the job's features; `color` shows classes.",
            )
        return np.asarray(rows.table.numbers(name)[sample.rows])

    points = np.column_stack([values(name) for name in columns])
    named = f"by {series(columns)}"
    fits = width(named) <= _LONGEST_DESCRIPTION
    view = View(sample, points, columns, named if fits else f"on {count(len(columns), 'column')}")
    centers = _centers(rows.model)
    if centers is None or not features.keys() >= set(columns):
        return view
    chosen = [features[name] for name in columns]
    covariances = _covariances_along(
        rows.model, 1.0 * np.equal.outer(range(centers.shape[1]), chosen)
    )
    return replace(view, centers=centers[:, chosen], covariances=covariances)


def _principal_components(rows: Rows, sample: Sample) -> View:
    from service.core.projection import principal_axes

    preparation, is_angular = rows.model.preparation, rows.metric.metric in _ANGULAR
    x = rows.space(sample).rows if is_angular else sample.x
    weights = sample.weights
    for _ in range(_MOST_REFITS):  # A few far rows would claim the axes for themselves.
        origin = np.average(x, axis=0, weights=weights)
        centered = x - origin
        axes, shares = principal_axes(centered * np.sqrt(weights)[:, None], 2)
        far = far_rows(centered @ axes, sample)
        if not weights[far].any():
            break
        weights = np.where(far, 0, weights)

    centers, covariances = _centers(rows.model), None
    if centers is not None:
        centers = (preparation.scaled(centers) - origin) @ axes
        covariances = _covariances_along(rows.model, axes / preparation.scale[:, None])
    names = [f"Component {n} ({percent(s)} of the variance)" for n, s in enumerate(shares, 1)]
    source = "the rows' directions" if is_angular else count(len(origin), "feature")
    aside = "" if weights.all() else ", far rows aside"
    notes = [f"These are the two widest directions through {source}{aside}."]
    if len(origin) <= _MOST_EXPLAINED_FEATURES:
        notes += [_loadings(n, axis, preparation.features) for n, axis in enumerate(axes.T, 1)]
    description = "on two principal components"
    return View(sample, centered @ axes, names, description, notes, centers, covariances)


def _loadings(component: int, axis: Floats, features: list[str]) -> str:
    strongest = [i for i in np.argsort(-np.abs(axis))[:3] if abs(axis[i]) >= 0.6 * axis.max()]
    parts = [
        f"{verb} with {series(names)}"
        for verb, sign in (("rises", 1), ("falls", -1))
        if (names := [shorten(features[i], 28) for i in strongest if axis[i] * sign > 0])
    ]
    return f"Component {component} {', and '.join(parts)}."


def _principal_coordinates(rows: Rows) -> View:
    from service.core.projection import principal_coordinates

    sample = rows.sample(rows.most_rows(_MOST_MEASURED, _MOST_VALUES))
    points, shares = principal_coordinates(rows.space(sample), 2)
    is_given = rows.model.preparation.encoding == "distances"
    source = "the given" if is_given else f"their {metric_name(rows.metric.metric)}"
    names = [f"Coordinate {n} ({percent(s)} of the variation)" for n, s in enumerate(shares, 1)]
    notes = [f"Rows are placed to keep {source} distances as well as a flat map can."]
    return View(sample, points, names, "on two principal coordinates", notes)
