"""What colours the rows of a plot: their clusters, or the classes in a column."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.reports.palette import COLORS, NO_CLUSTER
from service.reports.profiles import largest_clusters
from service.reports.rows import Sample
from service.reports.subject import Subject
from service.reports.wording import number, shorten
from service.tables.messages import quoted
from service.tables.spelling import tidy

_BANDS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e5cf1e")  # viridis, low to high


@dataclass(frozen=True, slots=True, eq=False)
class Coloring:
    """A colour for each row of a sample."""

    codes: Ints  # positions in `colors`; -1, the last, is for rows in no group
    colors: tuple[str, ...]
    legend: list[tuple[int, str]]  # code and name
    notes: list[str]


def by_cluster(subject: Subject, labels: Ints) -> Coloring:
    """Colour rows, or parts of a tree, by their labels."""
    model, legend, notes = subject.model, [], []
    if model.has("labels"):
        clusters = largest_clusters(model, len(COLORS) + 1).tolist()
        if len({label % len(COLORS) for label in clusters}) < len(clusters):
            notes.append(f"Colours repeat after {len(COLORS)} clusters.")
        else:
            legend = [(label % len(COLORS), subject.cluster_name(label)) for label in clusters]
        if (labels < 0).any():
            legend.append((-1, subject.cluster_name(-1)))
    codes = np.where(labels < 0, -1, labels % len(COLORS))
    return Coloring(codes, (*COLORS, NO_CLUSTER), legend, notes)


def by_column(subject: Subject, sample: Sample, name: str) -> Coloring:
    """Colour rows by a column's most frequent values; by ranges, if it has many numbers."""
    table = subject.rows.table
    column = table.column(name)
    if column.type == "vector":
        raise ProblemError(
            "wrong_column_type",
            f"Column {quoted(name)} holds lists. Give `color` a column with one class a row.",
        )
    if column.type == "number" and not column.unreadable:
        codes, names, colors = _number_classes(table.numbers(name)[sample.rows])
    else:
        cells = [tidy(text) for text in table.texts(name, sample.rows)]
        counts = Counter(cells)
        for gap in table.markers.text_gaps(counts):
            del counts[gap]
        classes = sorted(text for text, _ in counts.most_common(len(COLORS)))
        places = {text: code for code, text in enumerate(classes)}
        codes, names, colors = np.array([places.get(c, -1) for c in cells], int), classes, COLORS
    legend = list(enumerate(names))
    if (codes < 0).any():
        legend.append((-1, "Other or missing" if len(names) == len(COLORS) else "Missing"))
    return Coloring(codes, (*colors, NO_CLUSTER), legend, [f"Colours show {shorten(name, 60)}."])


def _number_classes(values: Floats) -> tuple[Ints, list[str], tuple[str, ...]]:
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) <= len(COLORS):
        starts, colors = distinct, COLORS
        names = [f"{value:.10g}" for value in distinct]
    else:
        shares = np.linspace(0, 1, len(_BANDS), endpoint=False)
        starts, colors = np.unique(np.quantile(known, shares, method="lower")), _BANDS
        ends = [*distinct[np.searchsorted(distinct, starts[1:]) - 1], distinct[-1]]
        spread = 0.0 if (distinct % 1 == 0).all() else float(distinct[-1] - distinct[0])
        names = [
            f"{number(start, spread)} to {number(end, spread)}"
            for start, end in zip(starts, ends, strict=True)
        ]
    codes = np.where(np.isnan(values), -1, np.searchsorted(starts, values, "right") - 1)
    return codes, names, colors
