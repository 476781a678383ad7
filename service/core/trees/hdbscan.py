"""HDBSCAN*: the dense groups that persist longest as the density threshold rises.

Campello, Moulavi and Sander, "Density-based clustering based on hierarchical density estimates",
2013. Density is one over the height in the single-linkage tree of mutual reachability. Going down
that tree, a cluster sheds parts that are too small, and ends when it splits into two large ones.
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.distance.space import Space
from service.core.progress import Progress, unwatched
from service.core.runtime.compiler import kernel
from service.core.trees.dendrogram import from_merges
from service.core.trees.spanning import spanning_tree


@dataclass(frozen=True, slots=True, eq=False)
class DenseClusters:
    labels: Ints  # (n,) −1 for noise
    dendrogram: Floats  # its heights are the weights of the spanning tree


def hdbscan(
    space: Space, min_cluster_size: int, min_samples: int, progress: Progress = unwatched
) -> DenseClusters:
    """Cluster the rows. `min_samples` (at most n) counts the row itself; the size is at least 2."""
    dendrogram = from_merges(*spanning_tree(space, progress, core_rank=min_samples))
    # Cluster 0 is all rows. Each split makes two more, and the leaves among them are disjoint.
    most = 2 * (space.size // min_cluster_size) + 1
    parents, stabilities = np.zeros(most, np.int32), np.zeros(most)
    last_clusters = np.zeros(2 * space.size - 1, np.int32)
    count = _condense(
        dendrogram, min_cluster_size, last_clusters, parents, np.zeros(most), stabilities
    )
    labels = np.full(count, -1, np.int32)
    _select(parents, stabilities, np.zeros(count), np.zeros(count, np.bool_), labels)
    return DenseClusters(labels.take(last_clusters[: space.size]), dendrogram)


@kernel
def _condense(
    dendrogram: Floats,
    min_size: int,
    last_clusters: Ints,
    parents: Ints,
    births: Floats,
    stabilities: Floats,
) -> int:
    """Find each node's last cluster, and each cluster's parent and stability. Count the clusters.

    Stability is the sum over rows of the density at which they left, less that of its birth.
    """
    leaves, count = len(dendrogram) + 1, 1
    for row in range(leaves - 2, -1, -1):
        left, right = int(dendrogram[row, 0]), int(dendrogram[row, 1])
        cluster = last_clusters[left] = last_clusters[right] = last_clusters[leaves + row]
        if dendrogram[row, 3] < min_size:
            continue  # These rows have left already.
        density = 1 / dendrogram[row, 2]
        left_size = dendrogram[left - leaves, 3] if left >= leaves else 1.0
        right_size = dendrogram[row, 3] - left_size
        if min(left_size, right_size) >= min_size and density < np.inf:
            leaving = left_size + right_size
            for child in (left, right):
                last_clusters[child], parents[count], births[count] = count, cluster, density
                count += 1
        else:
            leaving = left_size * (left_size < min_size) + right_size * (right_size < min_size)
        if leaving:
            stabilities[cluster] += leaving * (density - births[cluster])
    return count


@kernel
def _select(parents: Ints, stabilities: Floats, below: Floats, wins: Bools, labels: Ints) -> None:
    """Label each topmost cluster that is as stable as the best choice below it, and its parts.

    The cluster of all rows is never chosen.
    """
    for cluster in range(len(labels) - 1, 0, -1):
        wins[cluster] = stabilities[cluster] >= below[cluster]
        below[parents[cluster]] += max(stabilities[cluster], below[cluster])
    count = 0
    for cluster in range(1, len(labels)):
        labels[cluster] = labels[parents[cluster]]
        if labels[cluster] < 0 and wins[cluster]:
            labels[cluster] = count
            count += 1
