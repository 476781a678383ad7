"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000), by the split that gains most."""

import heapq

from service.core.arrays import Floats
from service.core.divisive.center_tree import CenterTree, assemble
from service.core.divisive.splitting import Node, Splitter
from service.core.progress import Progress, unwatched


def bisect(x: Floats, k: int, seed: int = 0, progress: Progress = unwatched) -> CenterTree:
    """A tree of `k` leaves; fewer if fewer rows are distinct."""
    splitter = Splitter(x, 2, seed)
    splits: list[Node] = []
    # The leaves, as heaps: by their gain, or until that matters by their cost, which bounds it.
    tried: list[tuple[float, int, Node]] = []
    untried = [(-splitter.root.squares, 0, splitter.root)]
    while (remaining := k - 1 - len(splits)) > 0:
        best_gain, rivals = -tried[0][0] if tried else 0.0, []
        while untried and -untried[0][0] > best_gain:
            rivals.append(heapq.heappop(untried)[2])
        if any(node.children is None for node in rivals):
            # The leaves next in line will probably split too. Trying their children now gives
            # every thread work, and cannot change the tree.
            likely = [leaf for _, _, leaf in heapq.nsmallest(remaining // 3, tried)]
            ahead = [c for leaf in likely for c in leaf.children or () if c.squares > leaf.gain / 4]
            splitter.split([node for node in rivals + ahead if node.children is None])
        for node in rivals:
            if node.children:
                heapq.heappush(tried, (-node.gain, node.start, node))
        if not tried:
            break
        splits.append(heapq.heappop(tried)[2])
        for child in splits[-1].children or ():
            heapq.heappush(untried, (-child.squares, child.start, child))
        progress((len(splits) / k) ** 0.3)
    return assemble(x, splitter, splits)
