"""How well clusters agree with known classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from service.core.arrays import Ints


@dataclass(frozen=True, slots=True, eq=False)
class Contingency:
    """The cells of the clusters-by-classes table that hold any rows."""

    shape: tuple[int, int]
    clusters: Ints
    classes: Ints
    counts: Ints

    @classmethod
    def of(cls, labels: Ints, reference: Ints, shape: tuple[int, int]) -> Self:
        """Count the rows that have both a cluster and a class."""
        known = (labels >= 0) & (reference >= 0)
        pairs = labels[known].astype(np.int64) * shape[1] + reference[known]
        cells, counts = np.unique(pairs, return_counts=True)
        return cls(shape, cells // max(shape[1], 1), cells % max(shape[1], 1), counts)

    def table(self) -> Ints:
        """The whole table."""
        table = np.zeros(self.shape, np.int64)
        table[self.clusters, self.classes] = self.counts
        return table

    def majorities(self) -> Ints:
        """Each cluster's most frequent class, the first of equals; -1 if it has none."""
        order = np.lexsort((self.classes, -self.counts))
        clusters, firsts = np.unique(self.clusters[order], return_index=True)
        majorities = np.full(self.shape[0], -1)
        majorities[clusters] = self.classes[order[firsts]]
        return majorities

    def adjusted_rand(self) -> float:
        """The share of pairs treated alike, corrected for chance (Hubert and Arabie, 1985)."""
        together, by_cluster, by_class = map(_pairs, (self.counts, *self._margins()))
        pairs = _pairs(self.counts.sum(keepdims=True))
        # Python's integers keep these products exact.
        room = pairs * (by_cluster + by_class) - 2 * by_cluster * by_class
        return 2 * (pairs * together - by_cluster * by_class) / room if room else 1.0

    def normalized_mutual_info(self) -> float:
        """The mutual information over the mean of the two entropies."""
        joint, of_clusters, of_classes = map(_entropy, (self.counts, *self._margins()))
        both = of_clusters + of_classes
        return min(1.0, max(0.0, 2 * (both - joint) / both)) if both > 0 else 1.0

    def _margins(self) -> list[Ints]:
        sides = (self.clusters, self.classes)
        return [np.bincount(side, self.counts).astype(np.int64) for side in sides]


def _pairs(counts: Ints) -> int:
    return int(counts @ (counts - 1)) // 2


def _entropy(counts: Ints) -> float:
    shares = np.sort(counts[counts > 0]) / counts.sum()
    return float(-(shares * np.log(shares)).sum())
