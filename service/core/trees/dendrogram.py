"""Writing and reading SciPy's linkage matrix.

A dendrogram of n leaves is an (n − 1, 4) float64 array. Leaves are the nodes 0 to n − 1. Row i
makes node n + i and holds its two children (the lower first), its height and its number of leaves.
A child always comes before its parent, so one pass up or down the rows replaces recursion.
"""

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.runtime import simd
from service.core.runtime.compiler import kernel
from service.core.trees.union_find import find, set_labels, singletons, union

_AHEAD = 16  # Merges come in order of height, so their leaves are fetched this many rows early.


def from_merges(first: Ints, second: Ints, heights: Floats) -> Floats:
    """The dendrogram whose row i joins the clusters that hold leaves `first[i]` and `second[i]`."""
    leaves = len(heights) + 1
    dendrogram = np.empty((leaves - 1, 4))
    dendrogram[:, 0], dendrogram[:, 1], dendrogram[:, 2] = first, second, heights
    _name_nodes(dendrogram, singletons(leaves), singletons(leaves), np.ones(leaves, np.int32))
    return dendrogram


def cut_by_count(dendrogram: Floats, k: int) -> Ints:
    """Labels for exactly `k` clusters (1 ≤ k ≤ leaves): all merges but the last k − 1.

    Clusters are numbered in the order of their first leaves.
    """
    return _cut(dendrogram, np.arange(len(dendrogram)) <= len(dendrogram) - k)


def cut_by_height(dendrogram: Floats, height: float) -> Ints:
    """Labels for the largest subtrees in which no merge lies above `height`."""
    return _cut(dendrogram, peak_heights(dendrogram)[len(dendrogram) + 1 :] <= height)


def leaf_order(dendrogram: Floats) -> Ints:
    """The leaves from left to right, when each merge draws its first child on the left."""
    leaves = len(dendrogram) + 1
    order = np.empty(leaves, np.int32)
    order[leaf_spans(dendrogram)[0][:leaves]] = np.arange(leaves, dtype=np.int32)
    return order


def leaf_spans(dendrogram: Floats) -> tuple[Ints, Ints]:
    """Where each of the 2n − 1 nodes starts in the leaf order, and how many leaves it covers."""
    leaves = len(dendrogram) + 1
    starts, sizes = np.zeros(2 * leaves - 1, np.int32), np.ones(2 * leaves - 1, np.int32)
    sizes[leaves:] = dendrogram[:, 3]
    _place_nodes(_for_kernels(dendrogram), sizes, starts)
    return starts, sizes


def peak_heights(dendrogram: Floats) -> Floats:
    """For each of the 2n − 1 nodes, the height of the highest merge in its subtree.

    That is the node's own height, unless it lies below one of its children (an inversion).
    """
    peaks = np.zeros(2 * len(dendrogram) + 1)
    _raise_to_children(_for_kernels(dendrogram), peaks)
    return peaks


def coefficient(dendrogram: Floats) -> float | None:
    """Kaufman and Rousseeuw's agglomerative or divisive coefficient.

    It is the mean over leaves of 1 − (height of the leaf's first merge) / (height of the root),
    and undefined for a tree of no height or with an inversion.
    """
    share = _first_merge_share(_for_kernels(dendrogram))
    return None if share < 0 else max(0.0, 1 - share)


def _for_kernels(dendrogram: Floats) -> Floats:
    return np.require(dendrogram, np.float64, ["C", "W", "E"])


def _cut(dendrogram: Floats, applied: Bools) -> Ints:
    leaves = len(dendrogram) + 1
    parents = singletons(leaves)
    _apply_merges(_for_kernels(dendrogram), applied, singletons(2 * leaves - 1), parents)
    return set_labels(parents)


@kernel
def _name_nodes(dendrogram: Floats, parents: Ints, node_of_root: Ints, sizes: Ints) -> None:
    """Replace the two leaves in each row by the nodes that hold them, and count their leaves."""
    for row in range(len(dendrogram)):
        for side in range(2):
            leaf = int(dendrogram[min(row + _AHEAD, len(dendrogram) - 1), side])
            for array in (parents, node_of_root, sizes):
                simd.prefetch(array, leaf)
        a, b = find(parents, int(dendrogram[row, 0])), find(parents, int(dendrogram[row, 1]))
        root, size = min(a, b), sizes[a] + sizes[b]
        dendrogram[row, 0] = min(node_of_root[a], node_of_root[b])
        dendrogram[row, 1] = max(node_of_root[a], node_of_root[b])
        dendrogram[row, 3] = size
        union(parents, a, b)
        node_of_root[root], sizes[root] = len(parents) + row, size


@kernel
def _apply_merges(dendrogram: Floats, applied: Bools, leaf_of_node: Ints, parents: Ints) -> None:
    """Join the leaves under each applied row. The rows below an applied one are applied too."""
    for row in range(len(dendrogram)):
        if applied[row]:
            a, b = leaf_of_node[int(dendrogram[row, 0])], leaf_of_node[int(dendrogram[row, 1])]
            union(parents, a, b)
            leaf_of_node[len(parents) + row] = min(a, b)


@kernel
def _place_nodes(dendrogram: Floats, sizes: Ints, starts: Ints) -> None:
    """From the root down, share each node's stretch of the leaf order between its children."""
    for row in range(len(dendrogram) - 1, -1, -1):
        left, right = int(dendrogram[row, 0]), int(dendrogram[row, 1])
        starts[left] = starts[len(dendrogram) + 1 + row]
        starts[right] = starts[left] + sizes[left]


@kernel
def _raise_to_children(dendrogram: Floats, peaks: Floats) -> None:
    """From the leaves up, give each node the greater of its height and its children's peaks."""
    for row in range(len(dendrogram)):
        below = max(peaks[int(dendrogram[row, 0])], peaks[int(dendrogram[row, 1])])
        peaks[len(dendrogram) + 1 + row] = max(below, dendrogram[row, 2])


@kernel
def _first_merge_share(dendrogram: Floats) -> float:
    """The leaves' mean first height as a share of the root's, or −1 where that has no meaning."""
    leaves = len(dendrogram) + 1
    if leaves == 1 or dendrogram[-1, 2] <= 0:
        return -1.0
    total = 0.0
    for row in range(len(dendrogram)):
        for side in range(2):
            child = int(dendrogram[row, side])
            if child < leaves:
                total += dendrogram[row, 2] / dendrogram[-1, 2]
            elif dendrogram[child - leaves, 2] > dendrogram[row, 2]:
                return -1.0
    return total / leaves
