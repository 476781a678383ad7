"""The three families of scores, each as part of a result: by scatter, by pairs, by a reference."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from service.algorithms.common.groups import Groups
from service.algorithms.common.metrics import sample_space
from service.algorithms.spec import Inputs
from service.contract.base import Notice
from service.core.gaussian.covariances import root_height
from service.core.progress import Progress, stage
from service.core.scores.outcome import ALL_ALONE, ONE_CLUSTER, Score, Undefined, finite

if TYPE_CHECKING:
    from service.core.distance.measure import Measure

MOST_SCATTER_COLUMNS = 1024
MOST_CONFUSION_CELLS = 2**20

_TRACE_SCORES = ("sse", "trace_within", "trace_between", "calinski_harabasz", "davies_bouldin")
_MATRICES = ("within_scatter", "between_scatter", "total_scatter")
_MATRIX_SCORES = ("log_det_within", "invariant_trace", "invariant_total", "det_ratio")


@dataclass(slots=True)
class Scorecard:
    """Scores, other members and warnings, gathered as each family is computed."""

    inputs: Inputs
    groups: Groups
    scores: dict[str, Score] = field(default_factory=dict)
    members: dict[str, Any] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)

    def add_scatter(self) -> None:
        """The scores that need means, which are Euclidean whatever the metric."""
        from service.core.scores import scatter as criteria

        x, labels, k = self.inputs.x, self.groups.labels, self.groups.count
        if self.inputs.features.preparation.encoding != "numeric":
            no_means = Undefined("there are no means under this metric or in given distances")
            self.scores |= dict.fromkeys(_TRACE_SCORES + _MATRIX_SCORES, no_means)
            return
        rows, wide = int(np.count_nonzero(labels >= 0)), x.shape[1] > MOST_SCATTER_COLUMNS
        by_roots = root_height(rows, x.shape[1]) is not None
        scatter = criteria.scatter_of(x, labels, k, diagonal=wide or by_roots)
        within, between = scatter.trace_within, scatter.trace_between
        self.members["centers"] = scatter.means
        self.scores |= {
            "sse": finite(within),
            "trace_within": finite(within),
            "trace_between": finite(between),
            "calinski_harabasz": criteria.calinski_harabasz(within, between, rows, k),
            "davies_bouldin": criteria.davies_bouldin(x, labels, scatter),
        }
        if wide:
            reason = f"scatter matrices are formed for at most {MOST_SCATTER_COLUMNS:,} features"
            self.scores |= dict.fromkeys(_MATRIX_SCORES, Undefined(reason))
            return
        self.scores |= criteria.determinant_scores(scatter)
        matrices = (
            criteria.scatter_roots(x, labels, scatter)
            if by_roots
            else [scatter.within, scatter.between, scatter.within + scatter.between]
        )
        self.members |= zip(_MATRICES, matrices, strict=True)

    def add_pairs(self, measure: "Measure", most_rows: int, seed: int, progress: Progress) -> None:
        """The silhouette and `min_variance`, on up to `most_rows` rows. Follows `add_scatter`."""
        from service.core.scores.sampling import Sample, stratified_sample
        from service.core.scores.silhouette import silhouettes
        from service.core.scores.variance import min_variance

        labels, k = self.groups.labels, self.groups.count
        if measure.metric == "euclidean":
            self.scores["min_variance"] = self.scores["sse"]
        sample, labelled = stratified_sample(labels, most_rows, seed), int((labels >= 0).sum())
        if sample is None:
            reason = f"{most_rows:,} rows cannot sample {k:,} clusters. Raise sample_size"
            self.scores = (
                dict.fromkeys(("min_variance", "silhouette"), Undefined(reason)) | self.scores
            )
            return
        if "min_variance" in self.scores and len(sample.rows) == len(labels):
            sample = Sample(np.arange(len(labels)), labels, sample.weights)  # needs no copy
        space = sample_space(measure, self.inputs.x, sample.rows)
        estimated = ["silhouette"]
        if "min_variance" not in self.scores:
            self.scores["min_variance"] = finite(min_variance(space, sample.labels, sample.weights))
            estimated.append("min_variance")
        self.members["sample_size"] = space.size
        if space.size < labelled:
            self._warn(
                "sampled",
                f"For {' and '.join(estimated)}, a sample of {space.size:,} of the {labelled:,} "
                "rows was drawn, stratified by cluster. Raise sample_size to use more.",
            )
        if k in (1, labelled):
            self.scores["silhouette"] = ONE_CLUSTER if k == 1 else ALL_ALONE
            return
        widths = silhouettes(space, sample.labels[None], stage(progress, 0.1, 1))[0]
        self.scores["silhouette"] = finite(widths @ sample.weights / labelled)
        self.members["silhouettes"] = np.full(len(labels), np.nan)
        self.members["silhouettes"][sample.rows] = widths

    def add_agreement(self, reference: Groups) -> None:
        """The comparison with known classes, over the rows that have both labels."""
        from service.core.scores.agreement import Contingency

        shape = (self.groups.count, reference.count)
        table = Contingency.of(self.groups.labels, reference.labels, shape)
        if not len(table.counts):
            unmatched = Undefined("no row has both a cluster and a class of the reference")
            self.scores |= dict.fromkeys(("adjusted_rand", "normalized_mutual_info"), unmatched)
            return
        self.scores["adjusted_rand"] = table.adjusted_rand()
        self.scores["normalized_mutual_info"] = table.normalized_mutual_info()
        names = reference.names or [str(number) for number in range(reference.count)]
        majorities = table.majorities().tolist()
        self.members["majority_labels"] = [names[j] if j >= 0 else None for j in majorities]
        if shape[0] * shape[1] <= MOST_CONFUSION_CELLS:
            self.members |= {"confusion": table.table(), "reference_names": names}
        else:
            self._warn(
                "confusion_too_large",
                f"The confusion table of {shape[0]:,} clusters by {shape[1]:,} classes is left "
                "out. Check that the reference holds classes, and not ids or measurements.",
            )

    def summary(self) -> tuple[dict[str, float | None], list[Notice]]:
        """The `scores` member, and the warnings with one for each reason why a score is null."""
        undefined: dict[str, list[str]] = defaultdict(list)
        for name, score in self.scores.items():
            if isinstance(score, Undefined):
                undefined[score.reason].append(name)
        notices = [
            Notice(code="undefined_score", message=f"No {', '.join(names)}: {reason}.")
            for reason, names in undefined.items()
        ]
        scores = {
            name: None if isinstance(score, Undefined) else score
            for name, score in self.scores.items()
        }
        return scores, self.warnings + notices

    def _warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))
