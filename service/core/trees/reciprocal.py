"""Merging mutual nearest neighbours, for linkages in which no merge brings clusters closer.

Under such a linkage, two clusters that are each other's nearest will merge whatever else happens
first. So each round searches on all threads and merges every such pair (Sumengen et al., "Scaling
hierarchical agglomerative clustering to billion-sized datasets", 2021). Chains, hubs and ties give
few pairs for many searches. A poor round is therefore followed by a stretch of the
nearest-neighbour chain (Murtagh, 1983), which needs at most three searches a merge. That keeps
the number of searches linear on any input.
"""

from typing import Protocol

import numpy as np

from service.core.arrays import Bools, Ints
from service.core.progress import Progress, stage, unwatched
from service.core.runtime.compiler import lean_kernel, spliced_kernel
from service.core.trees.forest import GONE, Forest, is_stale, record_merge
from service.core.trees.merges import Merges

_FEW_CLUSTERS = 256  # Rounds among fewer cost more in Python than they save.
_FIRST_SEARCH = 0.25  # Its share of the work.


class Clusters(Protocol):
    """A way to measure between the clusters of a forest."""

    forest: Forest
    searches_per_merge: float  # how many a round may make for each merge of the one before

    def search(self, clusters: Ints, progress: Progress) -> None:
        """Find the nearest neighbour of each of `clusters`, which are in rising order."""

    def merge(self, pairs: Ints) -> None:
        """Call `merge_mutual` for each of the disjoint (lower, higher) pairs, and follow it."""

    def follow_chain(self, chain: Ints, until: int) -> None:
        """Search for or merge each `chain_tip` in turn, until the forest's time is `until`."""

    def compact(self) -> None:
        """Renumber the clusters, leaving out those that are gone."""


def merge_all(clusters: Clusters, progress: Progress) -> Merges:
    """Merge until one cluster is left, and return the merges, lowest first."""
    total = most_searches = clusters.forest.remaining
    searching = stage(progress, 0, _FIRST_SEARCH)
    while (remaining := clusters.forest.remaining) > _FEW_CLUSTERS:
        if 2 * remaining <= len(clusters.forest.rows):
            clusters.compact()
        _round(clusters, most_searches, searching)
        merged = remaining - clusters.forest.remaining
        most_searches, searching = int(clusters.searches_per_merge * merged) + 32, unwatched
        progress(1 - (1 - _FIRST_SEARCH) * (clusters.forest.remaining / total) ** 2)
    _chain(clusters, remaining)
    return clusters.forest.merges.by_height()


def _round(clusters: Clusters, most_searches: int, progress: Progress) -> None:
    forest = clusters.forest
    stale = _most_promising_stale(forest, most_searches)
    clusters.search(stale, progress)
    pairs = np.empty((forest.remaining // 2, 2), np.int32)
    pairs = pairs[: _list_pairs(forest, np.zeros(len(forest.rows), np.bool_), pairs)]
    clusters.merge(pairs)
    # The merges that would justify this round's searches and its passes over the forest.
    due = len(stale) // 32 + len(forest.rows) // 512 + 2
    if len(pairs) < due:
        _chain(clusters, max(4 * due, forest.remaining // 16))


def _most_promising_stale(forest: Forest, most: int) -> Ints:
    """Stale clusters that another is waiting for, then those with the lowest bounds.

    The rest are mostly outliers, whose neighbours would merge again before their own turn came.
    """
    stale, awaited = np.empty(forest.remaining, np.int32), np.zeros(len(forest.rows), np.bool_)
    stale = stale[: _list_stale(forest, stale, awaited)]
    if len(stale) <= most:
        return stale
    ranks = np.where(awaited.take(stale), -1, forest.costs.take(stale))
    return np.sort(stale.take(np.argpartition(ranks, most)[:most]))


def _chain(clusters: Clusters, merges: int) -> None:
    forest = clusters.forest
    chain = np.empty(len(forest.rows) + 2, np.int32)
    chain[:2] = 1, np.argmin(np.where(forest.changed == GONE, np.inf, forest.costs))
    clusters.follow_chain(chain, int(forest.time[0]) + min(merges, forest.remaining - 1))


@spliced_kernel
def chain_tip(forest: Forest, chain: Ints) -> int:
    """Go from neighbour to nearer neighbour, to a cluster that is stale or ready to merge.

    `chain` holds its own length and then its clusters.
    """
    while True:
        tip: int = chain[chain[0]]
        if forest.changed[tip] == GONE:
            if chain[0] > 1:
                chain[0] -= 1
            else:
                chain[1] = forest.nearest[tip]
        elif is_stale(forest, tip) or _is_mutual(forest, tip):
            return tip
        else:
            # Ties can put a cluster on the chain twice. Should it fill up, it starts over.
            chain[0] = chain[0] + 1 if chain[0] + 1 < len(chain) else 1
            chain[chain[0]] = forest.nearest[tip]


@spliced_kernel
def merge_mutual(forest: Forest, kept: int, gone: int) -> None:
    """Record the merge of a mutual pair. Rounding may not take it below its parts."""
    seeker = kept if forest.nearest[kept] == gone and not is_stale(forest, kept) else gone
    cost = max(forest.costs[seeker], forest.heights[kept], forest.heights[gone])
    record_merge(forest, kept, gone, cost)


@spliced_kernel
def _is_mutual(forest: Forest, cluster: int) -> bool:
    """Whether a cluster's neighbour has nothing nearer. It may have named another in a tie."""
    return bool(forest.costs[forest.nearest[cluster]] >= forest.costs[cluster])


@lean_kernel
def _list_stale(forest: Forest, stale: Ints, awaited: Bools) -> int:
    """Fill `stale` and count it. Mark the neighbours of the other clusters as `awaited`."""
    count = 0
    for cluster in range(len(forest.rows)):
        if forest.changed[cluster] != GONE:
            must_search = is_stale(forest, cluster)
            stale[count] = cluster
            count += must_search
            awaited[forest.nearest[cluster]] |= not must_search
    return count


@lean_kernel
def _list_pairs(forest: Forest, paired: Bools, pairs: Ints) -> int:
    """Fill `pairs` with disjoint mutual pairs, and count them."""
    count = 0
    for cluster in range(len(forest.rows)):
        other = forest.nearest[cluster]
        if forest.changed[cluster] == GONE or paired[cluster] or paired[other]:
            continue
        if _is_mutual(forest, cluster) and not is_stale(forest, cluster):
            paired[cluster] = paired[other] = True
            pairs[count, 0], pairs[count, 1] = min(cluster, other), max(cluster, other)
            count += 1
    return count
