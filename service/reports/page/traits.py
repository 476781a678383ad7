"""Each cluster in words: what sets it apart, and its typical rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from service.reports.page.tables import Grid, rows_grid
from service.reports.palette import color_of
from service.reports.profiles import MOST_CLUSTERS, largest_clusters, share_features
from service.reports.subject import Subject
from service.reports.wording import number, percent, shorten

_MOST_TRAITS = 3
_LEAST_DEVIATIONS = 0.25  # a smaller gap is not worth a reader's attention
_STRONG_DEVIATIONS = 1.5
_WEAK_DEVIATIONS = 0.6


@dataclass(frozen=True, slots=True)
class Trait:
    """One way in which a cluster differs from all rows."""

    feature: str
    is_higher: bool
    phrase: str  # "high income"
    comparison: str  # "86.5 on average, against 60.6 overall"


@dataclass(frozen=True, slots=True)
class Portrait:
    """One cluster."""

    name: str
    color: str
    size: int
    share: float
    traits: list[Trait] | None  # None where the features are not at hand
    facts: list[str]
    examples_title: str
    examples: Grid | None  # None without the rows
    example_ids: list[str]

    @property
    def gist(self) -> str:
        """Its traits in a few words."""
        if self.traits is None:
            return ""
        return ", ".join(trait.phrase for trait in self.traits) or "near the overall average"


def portraits_of(subject: Subject) -> list[Portrait]:
    """The largest clusters, in the order of their numbers."""
    if not (clusters := subject.members.get("clusters")):
        return []
    largest = set(largest_clusters(subject.model, MOST_CLUSTERS).tolist())
    total = int(subject.model.array("sizes").sum())
    return [_portrait(subject, entry, total) for entry in clusters if entry["label"] in largest]


def _portrait(subject: Subject, cluster: dict[str, Any], total: int) -> Portrait:
    traits, facts = _traits(subject, cluster), []
    if cluster["spread"] is not None and cluster["size"] > 1:
        facts.append(f"Spread {number(cluster['spread'])}")
    if cluster.get("shift") is not None and np.isfinite(cluster["shift"]):
        facts.append(f"Moved {number(cluster['shift'])} since the earlier job")
    examples = None
    if subject.has_rows:
        first = [trait.feature for trait in traits or []]
        examples = rows_grid(subject, np.array(cluster["typical_row_numbers"]), first)
    return Portrait(
        name=subject.cluster_name(cluster["label"]),
        color=color_of(cluster["label"]),
        size=cluster["size"],
        share=cluster["size"] / total,
        traits=traits,
        facts=facts,
        # Without a centre to be near, the result lists a cluster's first rows.
        examples_title="First rows" if cluster["spread"] is None else "Typical rows",
        examples=examples,
        example_ids=[shorten(name, 40) for name in cluster["typical_rows"]],
    )


def _traits(subject: Subject, cluster: dict[str, Any]) -> list[Trait] | None:
    """From the result; from the rows for bits and categories, which the result passes over."""
    preparation = subject.model.preparation
    found, shares = cluster["distinguishing_features"], share_features(preparation)
    if len(subject.members["clusters"]) < 2 or preparation.encoding == "distances":
        return None
    if preparation.encoding != "numeric":
        if subject.has_rows:
            found, shares = _profiled_traits(subject, cluster["label"]), subject.profile.shares
        elif not found:
            return None

    traits = []
    raised = {_category(t["feature"]) for t in found if t["feature"] in shares and t["mean"] > 0.5}
    for trait in found:
        is_share = trait["feature"] in shares
        # "Mostly north" already says "seldom south".
        is_implied = is_share and trait["deviations"] < 0 and trait["mean"] <= 0.5
        is_implied = is_implied and _category(trait["feature"]) in raised
        if abs(trait["deviations"]) >= _LEAST_DEVIATIONS and not is_implied:
            traits.append(_share_trait(**trait) if is_share else _number_trait(**trait))
    return traits[:_MOST_TRAITS]


def _category(feature: str) -> str:
    return feature.partition("=")[0]


def _profiled_traits(subject: Subject, label: int) -> list[dict[str, Any]]:
    profile = subject.profile
    place = int(np.searchsorted(profile.clusters, label))
    deviations = profile.deviations[place]
    return [
        {
            "feature": profile.features[feature],
            "mean": float(profile.means[place, feature]),
            "overall_mean": float(profile.overall[feature]),
            "deviations": float(deviations[feature]),
        }
        for feature in np.argsort(-np.abs(deviations), kind="stable")[: 2 * _MOST_TRAITS]
    ]


def _number_trait(feature: str, mean: float, overall_mean: float, deviations: float) -> Trait:
    degree = "very " if abs(deviations) >= _STRONG_DEVIATIONS else ""
    degree = "fairly " if abs(deviations) < _WEAK_DEVIATIONS else degree
    phrase = f"{degree}{'high' if deviations > 0 else 'low'} {shorten(feature, 48)}"
    spread = abs((mean - overall_mean) / deviations)
    comparison = (
        f"{number(mean, spread)} on average, against {number(overall_mean, spread)} overall"
    )
    return Trait(feature, deviations > 0, phrase, comparison)


def _share_trait(feature: str, mean: float, overall_mean: float, deviations: float) -> Trait:
    if deviations > 0:
        degree = "always" if mean > 1 - 1e-9 else "mostly" if mean > 0.6 else "more often"
    else:
        degree = "never" if mean < 1e-9 else "seldom" if mean < 0.15 else "less often"
    share = min(1.0, max(0.0, round(mean, 9)))  # Scaling and back leaves a little rounding.
    comparison = f"{percent(share)} of its rows, against {percent(overall_mean)} overall"
    return Trait(feature, deviations > 0, f"{degree} {shorten(feature, 48)}", comparison)
