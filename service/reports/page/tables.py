"""The tables of a report. Each is there when the model has what it shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.algorithms.usage import kind_of
from service.core.arrays import Floats, Ints
from service.core.covariance import rank
from service.core.gaussian.covariances import as_matrices, variances_of
from service.reports.profiles import largest_clusters
from service.reports.subject import Subject
from service.reports.wording import number, percent, shorten
from service.tables.features.preparation import Features

_MOST_ROW_COLUMNS = 6
_MOST_LINES = 30
_MOST_COLUMNS = 8
_MOST_CORRELATED_FEATURES = 500
_MOST_LISTED = 8
_MOST_FAR_ROWS = 5
_MOST_PRODUCTS = 2**32
_MOST_VALUES = 2**24

_FIGURES = {
    "cost": ("Cost", "What the method minimises. Compare it only on the same rows and scaling."),
    "coefficient": ("Tree coefficient", "Near 1 for a strong structure."),
    "log_likelihood": ("Log-likelihood", "Higher is a closer fit."),
    "bic": ("BIC", "Weighs fit against size. Lower is better."),
    "aic": ("AIC", "Like BIC, with a lighter charge for size."),
    "rank": ("Rank", "The dimensions that the data spans."),
    "softness": ("Softness", "How far a centre's pull reaches."),
    "bandwidth": ("Bandwidth", "The radius in which density is measured."),
    "distortion": ("Distortion", "The mean squared error of a decoded row."),
    "compression_ratio": ("Compression ratio", "A row's bytes over those of its codes."),
    "iterations": ("Steps", "The iterations that the final fit took."),
    "silhouette": ("Silhouette", "From −1 to 1. Higher is better separated."),
    "calinski_harabasz": ("Calinski–Harabasz", "Variance between over within. Higher is better."),
    "davies_bouldin": ("Davies–Bouldin", "Overlap with the closest cluster. Lower is better."),
    "adjusted_rand": ("Adjusted Rand", "Agreement with the reference: 0 is chance, 1 is full."),
    "normalized_mutual_info": ("Normalised mutual information", "The same, by information."),
    "sse": ("Squared error", "Summed over rows, from their cluster's mean."),
    "min_variance": ("Minimum variance", "Squared error, from distances between pairs."),
    "trace_between": ("Between-cluster scatter", "The squared error that the clusters explain."),
    "log_det_within": ("Log determinant within", "The clusters' volume. Lower is better."),
    "invariant_trace": ("Invariant trace", "Separation, in any units. Higher is better."),
    "invariant_total": ("Invariant total", "Scatter left within, in any units. Lower is better."),
    "det_ratio": ("Determinant ratio", "Volume within over the total. Lower is better."),
    "hopkins": ("Hopkins statistic", "0.5 for uniform data, towards 1 for clumps."),
    "distance_contrast": ("Distance contrast", "A typical distance over the nearest. 1 is none."),
    "intrinsic_dimension": ("Intrinsic dimension", "The dimensions that the rows fill."),
    "duplicate_rows": ("Duplicate rows", "Rows that repeat an earlier one."),
    "shell_share": ("Share near the edge", "Rows in the outer shell of the bounding box."),
    "uniform_shell_share": ("The same, if uniform", "What uniform data would give."),
    "occupied_share": ("Share of cells occupied", "In a histogram over all features."),
}


@dataclass(frozen=True, slots=True)
class Grid:
    """A table of text. Its first column names the lines."""

    head: list[str]
    lines: list[list[str]]
    kinds: list[str]  # of each column: `name`, `number` or `prose`
    title: str = ""
    note: str = ""


def rows_grid(subject: Subject, rows: Ints, first_features: list[str]) -> Grid:
    """Some rows as they were uploaded, in a few columns: first those behind the given features."""
    table, model = subject.rows.table, subject.model
    used = model.preparation.recipe.columns
    id_column = model.header.parameters["id_column"]
    ranked = [
        name
        for feature in first_features
        for name in used
        if feature == name or feature.startswith(f"{name}=")
    ]
    readable = (
        name
        for name in dict.fromkeys([*ranked, *used])
        if name != id_column and name in table.positions and not table.column(name).size
    )
    columns = [name for name, _ in zip(readable, range(_MOST_ROW_COLUMNS), strict=False)]
    columns.sort(key=table.positions.__getitem__)
    is_number = [table.column(name).type == "number" for name in columns]
    cells = [
        [shorten(_rounded(text) if numeric else text, 32) for text in table.texts(name, rows)]
        for name, numeric in zip(columns, is_number, strict=True)
    ]
    ids = [shorten(name, 40) for name in table.row_names(id_column, rows)]
    return Grid(
        [shorten(name, 40) for name in (id_column or "Row", *columns)],
        [list(line) for line in zip(ids, *cells, strict=True)],
        ["name", *("number" if numeric else "name" for numeric in is_number)],
    )


def _rounded(cell: str) -> str:
    """A cell as it was written, unless it has more decimals than anyone reads."""
    whole, _, decimals = cell.strip().partition(".")
    if len(decimals) > 6 and decimals.isdigit() and whole.lstrip("-").isdigit():
        return f"{float(cell):.{max(5, len(whole) + 2)}g}"
    return cell


def detail_grids(subject: Subject) -> list[Grid]:
    """The tables that follow the clusters."""
    makers: list[Callable[[Subject], Grid | None]] = [
        _normal,
        _correlations,
        _farthest_rows,
        _confusion,
        _centers,
        _figures,
    ]
    return [grid for make in makers if (grid := make(subject)) and grid.lines]


def _first(shown: int, total: int, things: str) -> str:
    return f"The first {shown} of {total:,} {things}. " if shown < total else ""


def _largest(shown: int, total: int, things: str) -> str:
    return f"The {shown} largest of {total:,} {things}. " if shown < total else ""


def _figures(subject: Subject) -> Grid:
    members = subject.members
    known: dict[str, Any] = members | members.get("scores", {}) | members.get("diagnosis", {})
    lines = [
        [label, (percent if name.endswith("_share") else number)(known[name]), meaning]
        for name, (label, meaning) in _FIGURES.items()
        if known.get(name) is not None
    ]
    return Grid(["Figure", "Value", "Meaning"], lines, ["name", "number", "prose"], "Key figures")


def _centers(subject: Subject) -> Grid | None:
    model = subject.model
    if not (model.has("centers") and model.preparation.encoding == "numeric"):
        return None
    features, clusters = model.preparation.features, largest_clusters(model, _MOST_COLUMNS)
    centers = model.array("centers")[clusters, :_MOST_LINES]
    lines = []
    for name, values in zip(features, centers.T, strict=False):
        spread = float(np.ptp(values))
        spread = spread if spread > 1e-12 * np.abs(values).max() else 0.0
        cells = [number(value, spread) if np.isfinite(value) else "–" for value in values]
        lines.append([shorten(name, 48), *cells])
    note = _first(len(lines), len(features), "features")
    note += _largest(len(clusters), subject.members["k"], "clusters")
    head = ["Feature", *map(subject.cluster_name, clusters.tolist())]
    kinds = ["name"] + ["number"] * len(clusters)
    return Grid(head, lines, kinds, "Centres", note + "In the data's own units.")


def _normal(subject: Subject) -> Grid | None:
    model = subject.model
    if not (model.has("mean") and model.has("covariance")):
        return None
    features = model.preparation.features
    spreads = np.sqrt(variances_of(model.tensors["covariance"])[:_MOST_LINES].clip(0))
    lines = [
        [shorten(name, 48), number(mean, spread), number(spread, spread)]
        for name, mean, spread in zip(features, model.array("mean"), spreads, strict=False)
    ]
    head = ["Feature", "Mean", "Standard deviation"]
    note = _first(len(lines), len(features), "features")
    return Grid(head, lines, ["name", "number", "number"], "The fitted normal", note)


def _correlations(subject: Subject) -> Grid | None:
    model = subject.model
    if not model.has("covariance"):
        return None
    features = model.preparation.features
    first = slice(_MOST_CORRELATED_FEATURES)
    covariance = as_matrices(model.tensors["covariance"], first)[:, first]
    correlations = np.triu(rank.correlations(covariance)[2], 1)
    strongest = np.argsort(-np.abs(correlations), axis=None)[:_MOST_LISTED]
    lines = [
        [shorten(features[i], 48), shorten(features[j], 48), number(correlations[i, j], 1.0)]
        for i, j in zip(*np.unravel_index(strongest, correlations.shape), strict=True)
        if abs(correlations[i, j]) >= 0.1
    ]
    head, kinds = ["Feature", "With", "Correlation"], ["name", "name", "number"]
    note = _first(len(covariance), len(features), "features")
    return Grid(head, lines, kinds, "Strongest correlations", note)


def _farthest_rows(subject: Subject) -> Grid | None:
    model = subject.model
    if not (subject.has_rows and (model.has("distances") or model.has("mean"))):
        return None
    rows, distances, notes = _distances(subject)
    if not (listed := min(_MOST_FAR_ROWS, int(np.count_nonzero(distances)))):
        return None
    far = np.argpartition(distances, -listed)[-listed:]
    far = far[np.lexsort((far, -distances[far]))]
    rows, distances = rows[far], distances[far]
    grid = rows_grid(subject, rows, [])
    added = {"Distance": [number(value, distances[0]) for value in distances]}
    if model.has("labels"):
        added = {"Cluster": list(map(str, subject.rows.labels[rows])), **added}
    return Grid(
        [grid.head[0], *added, *grid.head[1:]],
        [
            [line[0], *new, *line[1:]]
            for line, *new in zip(grid.lines, *added.values(), strict=True)
        ],
        ["name"] + ["number"] * len(added) + grid.kinds[1:],
        "Least typical rows",
        " ".join([*notes, "Look here first for errors and outliers."]),
    )


def _distances(subject: Subject) -> tuple[Ints, Floats, list[str]]:
    """Rows, their distances from their centre, and what to say about those."""
    model = subject.model
    if model.has("distances"):
        distances = np.nan_to_num(model.array("distances"))
        return np.arange(len(distances)), distances, ["These lie farthest from their centre."]
    # One normal stores nothing for each row, so its rows are placed now.
    width = len(model.preparation.features)
    sample = subject.rows.sample(
        subject.rows.most_rows(_MOST_PRODUCTS // width**2 + 1, _MOST_VALUES)
    )
    placed = kind_of(model).predict(model.state, Features(sample.x, None, model.preparation, []))
    notes = ["These have the largest Mahalanobis distance from the mean.", *sample.notes]
    return sample.rows, placed["distances"], notes


def _confusion(subject: Subject) -> Grid | None:
    model = subject.model
    if not model.has("confusion"):
        return None
    confusion, names = model.array("confusion"), subject.members["reference_names"]
    clusters = largest_clusters(model, _MOST_LINES)
    classes = np.sort(np.argsort(-confusion.sum(axis=0), kind="stable")[:_MOST_COLUMNS])
    lines = [
        [subject.cluster_name(label), *(f"{rows:,}" for rows in confusion[label, classes])]
        for label in clusters.tolist()
    ]
    note = "How many rows of each cluster are in each class. "
    note += _largest(len(clusters), len(confusion), "clusters")
    note += _largest(len(classes), len(names), "classes")
    head = ["Cluster", *(shorten(names[place], 48) for place in classes)]
    return Grid(head, lines, ["name"] + ["number"] * len(classes), "Against the reference", note)
