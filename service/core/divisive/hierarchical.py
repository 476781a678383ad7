"""Hierarchical k-means (Nistér and Stewénius, CVPR 2006): k-means again inside each cluster."""

from service.core.arrays import Floats
from service.core.divisive.center_tree import CenterTree, assemble
from service.core.divisive.sizes import realigns
from service.core.divisive.splitting import Node, Splitter
from service.core.progress import Progress, unwatched


def hierarchical_kmeans(
    x: Floats, branching: int, depth: int, sample_size: int | None = None, seed: int = 0,
    progress: Progress = unwatched,
) -> CenterTree:  # fmt: skip
    """A tree of `branching ** depth` leaves; fewer where a cluster has too few distinct rows."""
    splitter = Splitter(x, branching, seed, sample_size)
    levels = [[splitter.root]]
    for reached in range(depth):
        if reached:
            levels.append(_children(levels[-1]))
        splitter.split(levels[-1], levels_below=depth - reached - 1)
        progress((reached + 1) / depth)
    if realigns(x.shape[1], branching, depth):
        for node in levels[-2]:
            splitter.realign(node)
        levels[-1] = _children(levels[-2])
    return assemble(x, splitter, [node for level in levels for node in _parents(level)])


def _parents(level: list[Node]) -> list[Node]:
    """Those that are split, the greatest gain first."""
    return sorted((node for node in level if node.children), key=lambda node: -node.gain)


def _children(level: list[Node]) -> list[Node]:
    return [child for parent in _parents(level) for child in parent.children or ()]
