"""What was found, in plain words."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.catalog import CATALOG
from service.reports.catalog import plots_of
from service.reports.plots.curve import CRITERIA
from service.reports.subject import Subject
from service.reports.wording import count, metric_name, number, percent, series, shorten

_MOST_NAMED_COLUMNS = 8
_SCALINGS = {
    "standard": "scaled to the same standard deviation",
    "minmax": "scaled to the same range",
    "robust": "scaled to the same interquartile range",
}
# The bands are Kaufman and Rousseeuw's.
_SEPARATIONS = (
    (0.7, "are clearly separated"),
    (0.5, "are reasonably well separated"),
    (0.25, "are only moderately separated, with some rows near a border"),
    (-1.0, "are poorly separated, and may be a convenient split more than natural groups"),
)


@dataclass(frozen=True, slots=True)
class Findings:
    headline: str
    tiles: list[tuple[str, str]]  # a figure and what it counts
    paragraphs: list[str]


def findings_of(subject: Subject) -> Findings:
    model = subject.model
    used = model.header.row_count - len(model.dropped_rows)
    tiles = [(f"{used:,}", "row" if used == 1 else "rows")]
    if width := len(model.preparation.features):
        tiles.append((f"{width:,}", "feature" if width == 1 else "features"))
    if model.has("labels"):
        k = subject.members["k"]
        tiles.append((f"{k:,}", "cluster" if k == 1 else "clusters"))
    if (silhouette := _silhouette(subject)) is not None:
        tiles.append((number(silhouette, 1.0), "silhouette"))
    paragraphs = [
        " ".join([*_sizes(subject, used), *_separation(subject, silhouette)]),
        " ".join([*_choice(subject), *_agreement(subject), *_other_results(subject)]),
        _method(subject),
    ]
    return Findings(_headline(subject, used), tiles, list(filter(None, paragraphs)))


def _headline(subject: Subject, used: int) -> str:
    model, rows = subject.model, count(used, "row")
    if "diagnosis" in subject.members:
        return f"Can {'these' if used > 1 else 'this'} {rows} be clustered?"
    if model.has("codes"):
        return f"A codebook for {rows}"
    if model.has("labels"):
        k = subject.members["k"]
        return f"{count(k, 'cluster') if k else 'No clusters'} in {rows}"
    if model.has("dendrogram"):
        return f"A tree of {rows}"
    return f"One normal distribution for {rows}" if model.has("mean") else f"A model of {rows}"


def _silhouette(subject: Subject) -> float | None:
    if (known := subject.members.get("scores", {}).get("silhouette")) is not None:
        return float(known)
    if subject.has_rows and "silhouette" in plots_of(subject.model):
        return None if subject.silhouettes.is_rough else subject.silhouettes.mean
    return None


def _sizes(subject: Subject, used: int) -> list[str]:
    if not subject.model.has("labels"):
        return []
    sizes = subject.model.array("sizes")
    sizes, clustered = sizes[sizes > 0], int(sizes.sum())
    if not clustered:
        return ["No row belongs to a cluster."]
    rows = "The rows" if clustered == used else f"Of the {used:,} rows, {clustered:,}"
    if len(sizes) == 1:
        sentences = [f"{rows} form a single cluster."]
    elif sizes.min() == sizes.max():
        sentences = [f"{rows} fall into {len(sizes):,} clusters of {count(sizes[0], 'row')} each."]
    else:
        sentences = [
            f"{rows} fall into {len(sizes):,} clusters. The largest holds "
            f"{count(sizes.max(), 'row')} ({percent(sizes.max() / clustered)}) and the smallest "
            f"{sizes.min():,} ({percent(sizes.min() / clustered)})."
        ]
        if (alone := np.count_nonzero(sizes == 1)) > 1:
            sentences.append(f"{alone:,} clusters are a single row.")
    if noise := used - clustered:
        verb = "belongs" if noise == 1 else "belong"
        sentences.append(f"{count(noise, 'row')} ({percent(noise / used)}) {verb} to no cluster.")
    return sentences


def _separation(subject: Subject, silhouette: float | None) -> list[str]:
    if silhouette is None:
        return []
    verdict = next(words for least, words in _SEPARATIONS if round(silhouette, 2) >= least)
    score = f"their mean silhouette is {number(silhouette, 1.0)}, where 1 is the best possible"
    sentences = [f"The clusters {verdict}: {score}."]
    if silhouette < 0.5 and not (subject.model.has("centers") or subject.model.has("medoids")):
        sentences.append("Long or curved clusters score low even when they are real.")
    return sentences


def _choice(subject: Subject) -> list[str]:
    members = subject.members
    if not (curve := members.get("curve")):
        return []
    rule = CRITERIA.get(members.get("criterion", ""))
    tried = f"From {curve[0]['k']:,} to {curve[-1]['k']:,} clusters were tried, and "
    tried += f"{members['k']:,} did best" + (f" by the criterion “{rule[0]}”." if rule else ".")
    if members.get("clear", True):
        return [tried, "The data supports that choice."]
    return [tried, "The data does not clearly support that choice, so do not lean on it."]


def _agreement(subject: Subject) -> list[str]:
    if (rand := subject.members.get("scores", {}).get("adjusted_rand")) is None:
        return []
    degree = "well" if rand >= 0.7 else "partly" if rand >= 0.3 else "poorly"
    return [
        f"The clusters agree {degree} with the reference classes: the adjusted Rand index is "
        f"{number(rand, 1.0)}, where 0 is chance and 1 a perfect match."
    ]


def _other_results(subject: Subject) -> list[str]:
    model, members = subject.model, subject.members
    if "diagnosis" in members:
        *columns_and_rows, verdict = members["diagnosis"]["advice"]
        return [verdict, *columns_and_rows]
    if "compression_ratio" in members:
        return [
            f"Its codes make each row {number(members['compression_ratio'])} times smaller, at a "
            f"mean squared error of {number(members['distortion'])} a row."
        ]
    if model.has("labels"):
        return []
    if model.has("dendrogram"):
        return [
            "The tree joins the most similar rows first, and has not been cut into clusters. A "
            "long stretch without a merge is a natural place to cut it."
        ]
    if model.has("mean"):
        return [
            "The rows are summed up by their mean and by how their features vary together. A row "
            "that is unlikely under this distribution is an outlier."
        ]
    return ["Each row was placed by the model of an earlier job."]


def _method(subject: Subject) -> str:
    model, settings = subject.model, subject.model.header.parameters
    summary = CATALOG[model.header.algorithm].summary
    text = f"The method is {model.header.algorithm} ({summary[0].lower()}{summary[1:]}). "
    if model.preparation.encoding == "distances":
        text += "It used the given distances between the rows"
    else:
        columns = model.preparation.recipe.columns
        names = [shorten(name, 48) for name in columns[:_MOST_NAMED_COLUMNS]]
        if len(columns) > len(names):
            names.append(count(len(columns) - len(names), "more column"))
        text += f"It used {series(names)}"
        if model.preparation.is_scaled:
            text += f", {_SCALINGS[settings['scale']]}"
        if (metric := settings.get("metric", "euclidean")) != "euclidean":
            text += f", and compared rows by their {metric_name(metric)} distance"
    if dropped := len(model.dropped_rows):
        text += f". It left out {count(dropped, 'row')} for missing values"
    return text + "."
