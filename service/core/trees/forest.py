"""The clusters of a tree under construction, and what each knows of its nearest neighbour."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime.compiler import spliced_kernel
from service.core.trees.merges import Merges, empty_merges

GONE = np.iinfo(np.int32).max
"""The time at which a cluster changed, once it has been merged into another."""


class Forest(NamedTuple):
    """Arrays by cluster. Time is counted in merges, and a merged cluster keeps one part's number.

    A cluster is *stale* when its neighbour has changed since it was found. Its cost is then only
    a lower bound.
    """

    rows: Ints  # one of its rows
    sizes: Floats
    heights: Floats  # the cost at which it formed
    changed: Ints  # when it formed, or GONE
    nearest: Ints
    costs: Floats  # to `nearest`
    searched: Ints  # when `nearest` was found, or −1
    merges: Merges  # filled up to `time`
    time: Ints  # (1,)

    @property
    def remaining(self) -> int:
        """How many clusters there are."""
        return len(self.merges.heights) + 1 - int(self.time[0])

    def live(self) -> Ints:
        """The numbers of the clusters, rising."""
        return np.flatnonzero(self.changed != GONE).astype(np.int32)

    def take(self, chosen: Ints) -> "Forest":
        """Renumber: `chosen` lists every live cluster in its new order."""
        numbers = np.zeros(len(self.rows), np.int32)
        numbers[chosen] = np.arange(len(chosen), dtype=np.int32)
        nearest, searched = self.nearest.take(chosen), self.searched.take(chosen)
        searched[self.changed.take(nearest) > searched] = -1
        return self._replace(
            rows=self.rows.take(chosen),
            sizes=self.sizes.take(chosen),
            heights=self.heights.take(chosen),
            changed=self.changed.take(chosen),
            nearest=numbers.take(nearest),
            costs=self.costs.take(chosen),
            searched=searched,
        )

    def note_nearest(self, clusters: Ints, nearest: Ints, costs: Floats) -> None:
        """Record the outcome of a search."""
        self.nearest[clusters], self.costs[clusters] = nearest, costs
        self.searched[clusters] = self.time[0]


def new_forest(rows: Ints, sizes: Floats) -> Forest:
    """One cluster for each of `rows`. The forest takes over both arrays."""
    count = len(rows)
    return Forest(
        rows=rows,
        sizes=sizes,
        heights=np.zeros(count),
        changed=np.zeros(count, np.int32),
        nearest=np.zeros(count, np.int32),
        costs=np.zeros(count),
        searched=np.full(count, -1, np.int32),
        merges=empty_merges(count - 1),
        time=np.zeros(1, np.int64),
    )


@spliced_kernel
def is_stale(forest: Forest, cluster: int) -> bool:
    """Whether `cluster` must search again."""
    return bool(forest.changed[forest.nearest[cluster]] > forest.searched[cluster])


@spliced_kernel
def set_nearest(forest: Forest, cluster: int, nearest: int, cost: float) -> None:
    """Record the outcome of one search."""
    forest.nearest[cluster], forest.costs[cluster] = nearest, cost
    forest.searched[cluster] = forest.time[0]


@spliced_kernel
def record_merge(forest: Forest, kept: int, gone: int, cost: float) -> None:
    """Log that cluster `gone` has joined `kept`, which is left stale."""
    merges, time = forest.merges, forest.time[0]
    merges.first[time], merges.second[time] = forest.rows[kept], forest.rows[gone]
    merges.heights[time] = forest.heights[kept] = forest.costs[kept] = cost
    forest.sizes[kept] += forest.sizes[gone]
    forest.changed[kept], forest.changed[gone] = time + 1, GONE
    forest.searched[kept], forest.nearest[gone] = -1, kept
    forest.time[0] = time + 1
