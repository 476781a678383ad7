"""Split-and-merge moves (Ueda, Nakano, Ghahramani and Hinton, 2000), as new partitions.

A move joins two clusters that one normal would describe nearly as well, and cuts in two another
that two normals would describe better.
"""

from collections import Counter

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import moments
from service.core.gaussian.components import Components
from service.core.gaussian.covariances import squared_like, variances_of
from service.core.gaussian.starts import regularized

_NEIGHBORS = 3  # a cluster may merge with this many of its nearest
_POWER_STEPS = 3
_CUT_NORMAL = -0.19  # `_separation`, for each row, of the two halves of one normal


class Moves:
    """The moves from one partition, most promising first."""

    def __init__(
        self,
        x: Floats,
        labels: Ints,
        degenerate: Bools,
        diagonal: bool,
        random: np.random.Generator,
    ) -> None:
        """`x` is standardised, and no cluster is empty. Degenerate ones are merged away first."""
        self.x, self.labels, self.diagonal, self.random = x, labels, diagonal, random
        self.k = len(degenerate)
        groups = moments(x, labels, self.k, diagonal=diagonal)
        self.gaps = x - groups.means[labels]
        self.members = np.argsort(labels, kind="stable")
        self.sizes, self.firsts = groups.counts, np.cumsum(groups.counts) - groups.counts
        clusters = regularized(groups, np.arange(x.shape[1]))
        self.pairs = _neighbor_pairs(clusters)
        self.losses = _separation(clusters.take(self.pairs[0]), clusters.take(self.pairs[1]))
        self.urgent = degenerate[self.pairs[0]] | degenerate[self.pairs[1]]
        self.degenerate = degenerate
        self.tried: Counter[tuple[int, int]] = Counter()
        self.plain_cut = self._cut(is_plain=True)

    @property
    def best_gain(self) -> float:
        """The most log-likelihood that cutting one cluster through its middle would add."""
        return len(self.x) * float(self.plain_cut[1].max())

    def next_partition(self) -> Ints | None:
        """Labels after the best move of those tried least often; None if no cluster can be cut."""
        beyond, gains = self._cut(is_plain=False) if self.tried else self.plain_cut
        worth = gains - self.losses[:, None]
        worth[:, self.degenerate] = -np.inf
        worth[np.arange(len(worth)), self.pairs] = -np.inf
        possible = np.flatnonzero(np.isfinite(worth))
        if not len(possible):
            return None
        ranks = np.empty(worth.size)
        best_first = possible[np.lexsort((-worth.flat[possible], ~self.urgent[possible // self.k]))]
        ranks.fill(np.inf)
        ranks[best_first] = np.arange(1, len(possible) + 1)
        for (pair, cut), times in self.tried.items():
            ranks[pair * self.k + cut] = (ranks[pair * self.k + cut] + 2) * 4**times
        pair, cut = divmod(int(ranks.argmin()), self.k)
        self.tried[pair, cut] += 1
        kept, freed = self.pairs[:, pair]
        labels = np.where(self.labels == freed, kept, self.labels).astype(np.int32)
        labels[(self.labels == cut) & beyond] = freed
        return labels

    def _cut(self, is_plain: bool) -> tuple[Bools, Floats]:
        """The rows beyond a plane across each cluster's long axis, and what each cut is worth.

        The planes are off-centre unless `is_plain`.
        """
        picks = self.members[self.firsts + self.random.integers(self.sizes)]
        along = np.einsum("ij,ij->i", self.gaps, self.gaps[picks][self.labels])
        for _ in range(_POWER_STEPS if is_plain else self.random.integers(_POWER_STEPS)):
            axes = np.add.reduceat((self.gaps * along[:, None])[self.members], self.firsts)
            along = np.einsum("ij,ij->i", self.gaps, axes[self.labels])
        planes = np.zeros(self.k) if is_plain else self.random.normal(0, 0.8, self.k)
        planes *= np.sqrt(np.bincount(self.labels, along * along) / self.sizes)
        beyond: Bools = along > planes[self.labels]
        return beyond, self._gains(beyond)

    def _gains(self, beyond: Bools) -> Floats:
        """What cutting each cluster is worth; minus infinity if one side is empty."""
        sides = 2 * self.labels + beyond
        sizes = np.bincount(sides, minlength=2 * self.k)
        places = np.cumsum(sizes > 0, dtype=np.int32) - 1
        groups = moments(self.x, places[sides], int(places[-1]) + 1, diagonal=self.diagonal)
        halves = regularized(groups, np.arange(self.x.shape[1]))
        gains = _separation(halves.take(places[::2]), halves.take(places[1::2]))
        return np.where(sizes.reshape(-1, 2).all(axis=1), gains, -np.inf)


def _neighbor_pairs(clusters: Components) -> Ints:
    """(2, pairs): each cluster with its nearest few."""
    k = len(clusters.weights)
    spread = np.sqrt(clusters.weights @ variances_of(clusters.covariances) + 1e-12)
    means = clusters.means / spread
    norms = np.einsum("ij,ij->i", means, means)
    squares = norms + norms[:, None] - 2 * means @ means.T + np.diag(np.full(k, np.inf))
    near = np.zeros((k, k), np.bool_)
    near[np.arange(k)[:, None], squares.argsort(axis=1)[:, :_NEIGHBORS]] = True
    return np.array(np.nonzero(np.triu(near | near.T, 1)))


def _separation(one: Components, other: Components) -> Floats:
    """How much likelier rows are under two normals than one, beyond what any cut would give."""
    weights = one.weights + other.weights
    share = (one.weights / weights)[:, None, None]
    between = squared_like(one.means - other.means, one.covariances)
    joined = share * one.covariances + (1 - share) * (other.covariances + share * between)
    separation: Floats = weights * (_log_spread(joined) - _CUT_NORMAL)
    for part in (one, other):
        separation -= part.weights * (
            _log_spread(part.covariances) - np.log(part.weights / weights)
        )
    return separation


def _log_spread(covariances: Floats) -> Floats:
    """Half of each log-determinant, kept finite."""
    if covariances.shape[1] == 1:
        return np.asarray(np.log(covariances + 1e-12).sum(axis=(1, 2)) / 2)
    return np.asarray(np.linalg.slogdet(covariances + 1e-12 * np.eye(covariances.shape[1]))[1] / 2)
