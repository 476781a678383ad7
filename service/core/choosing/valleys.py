"""Whether a partition's nearest clusters have valleys between them.

The rows are those in a tube around the line between two centres, whatever their cluster: the cells
of a partition narrow towards each other even where the density does not.
"""

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.clusters import cluster_means
from service.core.valleys import depth, nearest_others, sides_and_valleys

_BETWEEN = (1 / 3, 1 / 2, 2 / 3)
_REACH = 1 / 6  # of the distance between the centres
_TUBE_SHARE = 0.8  # of the two clusters' own rows


def valley_evidence(points: Floats, labels: Ints) -> float:
    """By how many standard errors those valleys together lie below their sides."""
    present, labels = np.unique(labels, return_inverse=True)
    means = cluster_means(points, labels, len(present))
    partners, squares = nearest_others(means)
    pairs = {tuple(sorted((a, partners[a]))) for a in np.flatnonzero(squares < np.inf)}
    if not pairs:
        return 0.0
    tubes = [
        _along_tube(points - means[a], means[b] - means[a], (labels == a) | (labels == b))
        for a, b in pairs
    ]
    lines = np.repeat(np.arange(len(tubes)), [len(tube) for tube in tubes])
    sides, valleys = sides_and_valleys(np.concatenate(tubes), lines, len(tubes), _BETWEEN, _REACH)
    # A centre is put where rows are, which alone gives each side one row more than its valley.
    return float(depth(sides.sum() - len(tubes), valleys.sum()))


def _along_tube(offsets: Floats, line: Floats, is_own: Bools) -> Floats:
    """How far along `line` the rows lie that are as near to it as most of its own."""
    along: Floats = offsets @ line / (line @ line)
    across = np.einsum("ij,ij->i", offsets, offsets) / (line @ line) - along**2
    own = np.sort(across[is_own])
    return along.compress(across <= own[int(_TUBE_SHARE * len(own))] + 1e-9)
