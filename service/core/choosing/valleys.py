"""Whether the rows thin out between neighbouring clusters.

Take the rows in a tube around the line between two centres. If the data is one convex lump
(log-concave, as uniform, normal and exponential data are), their density along it has no valley.
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import cluster_means

_HALF_WINDOW = 1 / 6  # of the distance between the centres
_PLACES = np.array([0, 1, 1 / 3, 1 / 2, 2 / 3])
_TUBE_SHARE = 0.8  # of the two clusters' own rows


def valley_evidence(points: Floats, labels: Ints) -> float:
    """By how many standard errors the valleys between nearest clusters lie below their sides."""
    present, labels = np.unique(labels, return_inverse=True)
    if len(present) < 2:
        return 0.0
    means = cluster_means(points, labels, len(present))
    apart = np.array([((means - mean) ** 2).sum(axis=1) for mean in means])
    apart[apart == 0] = np.inf
    pairs = {tuple(sorted(pair)) for pair in enumerate(apart.argmin(axis=1).tolist())}
    counts = [
        _side_and_valley(points - means[a], means[b] - means[a], (labels == a) | (labels == b))
        for a, b in pairs
        if apart[a, b] < np.inf
    ]
    side, valley = np.sum([(0, 0), *counts], axis=0)
    # A centre is put where rows are, which alone gives each side one row more than its valley.
    return float((side - len(counts) - valley) / np.sqrt(max(1, side + valley)))


def _side_and_valley(offsets: Floats, line: Floats, is_own: Ints) -> tuple[int, int]:
    """The rows near the thinner end of `line`, and those at its thinnest place in between."""
    along = offsets @ line / (line @ line)
    across = np.einsum("ij,ij->i", offsets, offsets) / (line @ line) - along**2
    own = np.sort(across[is_own])
    in_tube = along[across <= own[int(_TUBE_SHARE * len(own))] + 1e-9]
    counts = (np.abs(in_tube - _PLACES[:, None]) <= _HALF_WINDOW).sum(axis=1)
    return int(counts[:2].min()), int(counts[2:].min())
