"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000), by the split that gains most."""

import heapq

from service.core.arrays import Floats
from service.core.divisive.center_tree import CenterTree, assemble
from service.core.divisive.sizes import bisecting_sample_size
from service.core.divisive.splitting import Node, Splitter
from service.core.progress import Progress, unwatched


def bisect(x: Floats, k: int, seed: int = 0, progress: Progress = unwatched) -> CenterTree:
    """A tree of `k` leaves; fewer if fewer rows are distinct."""
    splitter = Splitter(x, 2, bisecting_sample_size(x.shape[1]), seed)
    splits: list[Node] = []
    leaves: list[tuple[float, int, Node]] = []  # a heap of those that can split, by gain
    new = [splitter.root]
    while (remaining := k - 1 - len(splits)) > 0:
        if new[0].children is None:
            # The leaves next in line will probably split too. Trying their children now gives
            # every thread work, and cannot change the tree.
            likely = [leaf for _, _, leaf in heapq.nsmallest(remaining // 3, leaves)]
            ahead = [child for leaf in likely for child in leaf.children or ()]
            splitter.split([node for node in new + ahead if node.children is None])
        for node in new:
            if node.children:
                heapq.heappush(leaves, (-node.gain, node.start, node))
        if not leaves:
            break
        splits.append(heapq.heappop(leaves)[2])
        new = list(splits[-1].children or ())
        progress((len(splits) / k) ** 0.3)
    return assemble(x, splitter, splits)
