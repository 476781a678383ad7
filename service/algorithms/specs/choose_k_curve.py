"""The criteria of `choose-k` at every k, and the choice among them."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from service.algorithms.common.metrics import sample_space
from service.algorithms.spec import Inputs
from service.algorithms.specs.choose_k_sweeps import Candidate
from service.core.arrays import Floats
from service.core.choosing.criteria import first_near_peak, highest, kmeans_bic, knees
from service.core.progress import Progress, unwatched

if TYPE_CHECKING:
    from service.algorithms.specs.choose_k import ChooseKParameters
    from service.core.distance.measure import Measure


def reference_rows(rows: int, k_max: int) -> int:
    """How many rows are compared with data that has no clusters."""
    return min(rows, max(1000, 30 * k_max))


class Curve:
    """Judges the candidates from `k_min` to `k_max`. Those beyond serve only to find knees.

    `x` holds the rows of the job, or others that lie as far from each other.
    """

    def __init__(
        self, inputs: Inputs, parameters: "ChooseKParameters", measure: "Measure", x: Floats,
        candidates: list[Candidate],
    ) -> None:  # fmt: skip
        from service.core.choosing.evidence import Evidence
        from service.core.kmeans.sampling import draw_evenly
        from service.core.scores.sampling import stratified_sample

        self._inputs, self._parameters, self._x, self._all = inputs, parameters, x, candidates
        self._rows = len(candidates[0].labels)
        ks = np.array([candidate.k for candidate in candidates])
        self._tried = np.flatnonzero(
            (ks >= min(parameters.k_min, ks[-1])) & (ks <= parameters.k_max)
        )
        self._ks, tried = ks[self._tried], [candidates[at] for at in self._tried]

        k_max = int(self._ks[-1])
        size, random = reference_rows(self._rows, k_max), np.random.default_rng(parameters.seed)
        self._compared = np.unique(draw_evenly(self._rows, None, size, random))
        self._evidence = Evidence(sample_space(measure, x, self._compared), k_max, parameters.seed)

        most = max(parameters.sample_size, 2 * k_max)
        sample = stratified_sample(tried[-1].labels.astype(np.int32), most, parameters.seed)
        assert sample is not None
        self.sample, self._space = sample, sample_space(measure, x, sample.rows)
        self._silhouettes: Floats | None = None
        self._ratios, self._bics = np.array([self._by_scatter(each) for each in tried]).T

    @property
    def voters(self) -> tuple[str, ...]:
        """The criteria that make the choice."""
        parameters = self._parameters
        if parameters.criterion != "auto":
            return (parameters.criterion,)
        if parameters.model == "gaussian-mixture":
            return ("bic",)
        by_sums = parameters.model == "kmeans" and parameters.metric == "euclidean"
        return "knee", "calinski_harabasz" if by_sums else "silhouette", "gap"

    def add_silhouettes(self, progress: Progress) -> None:
        """Measure them all in one pass over the pairs. Each `improve` then costs another."""
        self._silhouettes = self._mean_silhouettes([self._all[at] for at in self._tried], progress)

    def candidate(self, place: int) -> Candidate:
        return self._all[int(self._tried[place])]

    def improve(self, place: int, better: Candidate) -> bool:
        """Put a finished fit in the place of its candidate, and tell whether they differ."""
        earlier, self._all[self._tried[place]] = self.candidate(place), better
        is_same = math.isclose(earlier.cost, better.cost, rel_tol=1e-12)
        if is_same and earlier.degenerate == better.degenerate:
            return False
        self._ratios[place], self._bics[place] = self._by_scatter(better)
        if self._silhouettes is not None:
            self._silhouettes[place] = self._mean_silhouettes([better], unwatched)[0]
        return True

    def choose(self) -> tuple[int, str]:
        """The place of the best k, and the criterion that says so."""
        columns, voters = self._columns(), self.voters
        sound = [not self.candidate(place).degenerate for place in range(len(self._ks))]

        def best(criterion: str) -> int | None:
            curve = np.where(sound, columns[criterion], np.nan)
            if criterion == "gap":
                return first_near_peak(curve, columns["gap_error"])
            return highest(-curve if criterion == "bic" else curve)

        if self.candidate(-1).is_on_points and 2 * self._ks[-1] <= self._rows:
            return len(self._ks) - 1, voters[0]  # Singular, but the very distribution of the rows.
        votes = {voter: place for voter in voters if (place := best(voter)) is not None}
        if not votes:
            return 0, voters[0]
        middle = sorted(votes.values())[len(votes) // 2]
        return middle, next(voter for voter, place in votes.items() if place == middle)

    def has_clusters(self, place: int) -> bool:
        """Whether the rows support the clusters of that candidate."""
        chosen = self.candidate(place)
        elongated = self._parameters.model == "gaussian-mixture"
        return self._evidence.supports(chosen.labels[self._compared], chosen.k, elongated)

    def points(self) -> list[dict[str, Any]]:
        """The `curve` member."""
        columns = {name: column.tolist() for name, column in self._columns().items()}
        return [
            {"k": k, "degenerate": self.candidate(place).degenerate}
            | {
                name: its[place] if math.isfinite(its[place]) else None
                for name, its in columns.items()
            }
            for place, k in enumerate(self._ks.tolist())
        ]

    def _columns(self) -> dict[str, Floats]:
        # A model can always do as well as one with fewer clusters, so it inherits that cost.
        costs = np.minimum.accumulate(
            [np.inf if each.degenerate and at else each.cost for at, each in enumerate(self._all)]
        )
        with np.errstate(divide="ignore"):
            is_mixture = self._parameters.model == "gaussian-mixture"
            levels = costs / self._rows if is_mixture else np.log(costs)
        gaps, unknown = self._evidence.gaps, np.full(len(self._ks), np.nan)
        columns = {
            "cost": costs[self._tried],
            "knee": knees(levels)[self._tried],
            "silhouette": unknown if self._silhouettes is None else self._silhouettes,
            "calinski_harabasz": self._ratios,
            "gap": gaps.values[self._ks - 1],
            "gap_error": gaps.errors[self._ks - 1],
            "bic": self._bics,
        }
        # An exact fit wins where rows repeat, but not by giving most rows a cluster of their own.
        trivial = 2 * self._ks > self._rows
        return {
            name: np.where(trivial & np.isinf(its), np.nan, its) for name, its in columns.items()
        }

    def _mean_silhouettes(self, candidates: list[Candidate], progress: Progress) -> Floats:
        from service.core.scores.silhouette import silhouettes

        labellings = np.array([each.labels[self.sample.rows] for each in candidates], np.int32)
        means = silhouettes(self._space, labellings, progress) @ self.sample.weights / self._rows
        return np.where([1 < each.k < self._rows for each in candidates], means, np.nan)

    @cached_property
    def _varying_columns(self) -> int:
        from service.core.covariance.moments import moments

        return int(np.count_nonzero(moments(self._inputs.x, diagonal=True).scatters))

    def _by_scatter(self, candidate: Candidate) -> tuple[float, float]:
        """The Calinski-Harabasz ratio and the BIC."""
        from service.core.scores.scatter import calinski_harabasz, scatter_of

        ratio = bic = np.nan
        if self._inputs.features.preparation.encoding == "numeric":
            labels, k = candidate.labels.astype(np.int32), candidate.k
            scatter = scatter_of(self._x, labels, k, diagonal=True)
            within, between = scatter.trace_within, scatter.trace_between
            score = calinski_harabasz(within, between, self._rows, k)
            ratio = score if isinstance(score, float) else np.inf if k > 1 else np.nan
            if self._parameters.model == "kmeans":
                bic = kmeans_bic(candidate.cost, scatter.sizes, self._varying_columns)
        if candidate.bic is not None and not candidate.degenerate:
            bic = candidate.bic
        return ratio, bic
