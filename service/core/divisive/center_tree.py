"""A tree of centres: how it is put together from its splits, and how rows descend it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import distances_from
from service.core.divisive.splitting import BLOCK_VALUES, Node, Splitter, is_wide
from service.core.kmeans.labelling.direct import two_nearest
from service.core.kmeans.nearest import nearest_centers
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel
from service.core.trees.dendrogram import from_merges

FIRST, LAST, LABEL = range(3)


@dataclass(frozen=True, slots=True, eq=False)
class CenterTree:
    """Node 0 is the root. A row goes to the child with the nearest guide, down to a leaf."""

    guides: Floats  # (nodes, d)
    links: Ints  # (nodes, 3) a node's children are FIRST to LAST - 1; a leaf has none, but a LABEL
    centers: Floats  # (k, d) the leaves' means
    dendrogram: Floats  # (k - 1, 4) over the leaves
    labels: Ints  # (n,)
    distances: Floats  # (n,) from each row to its leaf's mean


def assemble(x: Floats, splitter: Splitter, splits: Sequence[Node]) -> CenterTree:
    """The tree made by these splits, parents first. A cut undoes them from the last."""
    nodes, spans = [splitter.root], {}
    for node in splits:
        assert node.children
        spans[node] = (len(nodes), len(nodes) + len(node.children), -1)
        nodes.extend(node.children)
    leaves = [node for node in nodes if node not in spans]
    labels = np.empty(len(x), np.int32)
    for label, leaf in enumerate(leaves):
        labels[splitter.order[leaf.start : leaf.stop]] = label
        spans[leaf] = (0, 0, label)
    centers = np.array([leaf.mean for leaf in leaves])
    return CenterTree(
        guides=np.array([node.guide for node in nodes]),
        links=np.array([spans[node] for node in nodes], np.int64),
        centers=centers,
        dendrogram=_dendrogram(splits, leaves),
        labels=labels,
        distances=distances_from(x, labels, centers),
    )


def _dendrogram(splits: Sequence[Node], leaves: Sequence[Node]) -> Floats:
    """Ward's heights, raised to that of any later split. The most distinct child joins last."""
    leaf_in = {leaf: label for label, leaf in enumerate(leaves)}
    merges = []
    for node in reversed(splits):
        first, *others = sorted(node.children or (), key=lambda child: child.lead)
        leaf_in[node] = leaf_in[first]
        merges += [(leaf_in[first], leaf_in[other], node.gain) for other in others]
    one, other, gains = np.array(merges).reshape(-1, 3).T
    return from_merges(one, other, np.maximum.accumulate(np.sqrt(2 * gains)))


def descend(x: Floats, guides: Floats, links: Ints) -> Ints:
    """The label of the leaf that each row reaches."""
    labels = np.empty(len(x), np.int32)

    def descend_block(start: int, stop: int) -> None:
        waiting = [(0, np.arange(start, stop))]
        while waiting:
            node, rows = waiting.pop()
            first, last, _ = links[node].tolist()
            if is_wide(len(rows), x.shape[1], last - first):
                sides = nearest_centers(x.take(rows, axis=0), guides[first:last]).labels
                cuts = np.bincount(sides).cumsum()[:-1]
                waiting += enumerate(np.split(rows[np.argsort(sides, kind="stable")], cuts), first)
            else:
                _descend_rows(x, rows, node, guides, links, labels)

    parallel.map_blocks(descend_block, len(x), 16 * BLOCK_VALUES // (x.shape[1] + 8) + 1, 4096)
    return labels


@lean_kernel
def _descend_rows(
    x: Floats, rows: Ints, top: int, guides: Floats, links: Ints, labels: Ints
) -> None:
    """Label `rows` by the leaves that they reach from node `top`."""
    for row in rows:
        node = top
        while links[node, LABEL] < 0:
            node = two_nearest(x, row, guides, links[node, FIRST], links[node, LAST])[0]
        labels[row] = links[node, LABEL]
