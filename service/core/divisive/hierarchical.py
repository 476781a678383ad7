"""Hierarchical k-means (Nistér and Stewénius, CVPR 2006): k-means again inside each cluster."""

from service.core.arrays import Floats
from service.core.divisive.center_tree import CenterTree, assemble
from service.core.divisive.splitting import Node, Splitter
from service.core.progress import Progress, unwatched


def hierarchical_kmeans(
    x: Floats, branching: int, depth: int, sample_size: int | None = None, seed: int = 0,
    progress: Progress = unwatched,
) -> CenterTree:  # fmt: skip
    """A tree of `branching ** depth` leaves; fewer where a cluster has too few distinct rows."""
    splitter = Splitter(x, branching, seed, sample_size)
    splits: list[Node] = []
    level = [splitter.root]
    for reached in range(depth):
        splitter.split(level, levels_below=depth - reached - 1)
        parents = sorted((node for node in level if node.children), key=lambda node: -node.gain)
        splits += parents
        level = [child for parent in parents for child in parent.children or ()]
        progress((reached + 1) / depth)
    return assemble(x, splitter, splits)
