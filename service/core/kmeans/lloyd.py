"""Lloyd's algorithm (1982): label each row by its nearest centre, move each centre to its mean."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.budgets import MAX_ITER, bounds_every_center
from service.core.kmeans.labelling.direct import Answers
from service.core.kmeans.labelling.elkan import ElkanLabeller
from service.core.kmeans.labelling.yinyang import Labeller
from service.core.kmeans.nearest import count_afresh, is_little_work, nearest_and_rivals
from service.core.kmeans.totals import Totals
from service.core.progress import Progress, unwatched

_ROUNDING = 1e-24  # A step that saves less than this share of the cost is rounding error.
_MOST_MOMENTUM = 0.9


@dataclass(frozen=True, slots=True, eq=False)
class Partition:
    """No cluster is empty, so there are fewer than asked for if too few rows are distinct."""

    centers: Floats  # (k, d)
    means: Floats  # (k, d) of the clusters' rows; where Lloyd's next step would lead
    labels: Ints  # (n,) always the nearest of `centers`
    squared_distances: Floats  # (n,) to that centre
    cost: float  # their weighted sum
    iterations: int
    converged: bool
    origins: Ints  # (k,) the starting centre from which each cluster grew
    history_centers: Floats  # (steps, k, d) after each step; no steps unless asked for
    history_cost: Floats  # (steps,)


class Lloyd:
    """Centres, with labels that are always nearest to them and leave no cluster empty.

    `spherical` keeps the centres at unit length, for rows of unit length. Bounds on distances
    pay for their upkeep after a few steps.
    """

    def __init__(
        self,
        x: Floats,
        centers: Floats,
        weights: Floats | None = None,
        spherical: bool = False,
        keep_bounds: bool = True,
    ) -> None:
        self._x, self._weights, self._spherical = x, weights, spherical
        self._keep_bounds = keep_bounds
        # A squared distance that rounding alone may put between equal rows.
        self._blur = (8 * float(np.finfo(x.dtype).eps)) ** 2 if spherical else 0.0
        self._origins = np.arange(len(centers))
        centers = np.array(centers, np.float64, order="C")
        if spherical:
            centers = _to_unit_length(centers, np.full_like(centers, x.shape[1] ** -0.5))
        self._start(centers)
        self._fill_empty_clusters()

    def run(
        self,
        max_iter: int = MAX_ITER,
        tol: float = 0.0,
        *,
        ramp: int = 0,
        momentum: bool = False,
        history: bool = False,
        progress: Progress = unwatched,
    ) -> Partition:
        """Step until the next step would save at most `tol` of the cost.

        `tol` applies in full only after `ramp` steps, so that a run which is about to converge may.
        `momentum` carries each centre on past its mean while the cost keeps falling (Nesterov's
        method with restarts), which crosses flat stretches in far fewer steps.
        """
        steps: list[tuple[Floats, Ints, float]] = []
        earlier, streak, iterations, converged = self.totals.centers, 0, 0, False
        while iterations < max_iter and not converged:
            iterations += 1
            target, converged = self._next_centers(tol * min(1, iterations / (ramp or 1)) ** 3)
            if not converged:
                cost, ahead = self.totals.cost, target
                if momentum and streak and iterations < max_iter:
                    carry = min(streak / (streak + 2), _MOST_MOMENTUM)
                    ahead = self._allowed(target + carry * (target - earlier))
                self._relabel(ahead)
                is_smooth = self.totals.cost < cost and not len(self.totals.empty)
                self._fill_empty_clusters()
                earlier, streak = target, streak + 1 if is_smooth else 0
            if history:
                steps.append((self.totals.centers, self._origins, self._refreshed().cost))
            progress(iterations / max_iter)

        totals = self._refreshed()
        trail = [places[np.isin(origins, self._origins)] for places, origins, _ in steps]
        return Partition(
            centers=totals.centers,
            means=totals.means(),
            labels=totals.labels,
            squared_distances=totals.squared_distances,
            cost=totals.cost,
            iterations=iterations,
            converged=converged or self._next_centers(tol)[1],
            origins=self._origins,
            history_centers=np.array(trail).reshape(-1, *totals.centers.shape),
            history_cost=np.array([cost for _, _, cost in steps]),
        )

    def _allowed(self, centers: Floats) -> Floats:
        """The nearest places that centres may take."""
        return _to_unit_length(centers, self.totals.centers) if self._spherical else centers

    def _refreshed(self) -> Totals:
        """The totals, rid of the rounding error that updates leave."""
        if not self.totals.is_fresh:
            self.totals.recount()
        return self.totals

    def _next_centers(self, tol: float) -> tuple[Floats, bool]:
        """Where Lloyd's step leads, and whether exact totals show it to be not worth taking."""
        while True:
            target = self._allowed(self.totals.means())
            saving = self.totals.saving(target).sum()
            settled = bool(saving <= max(tol, self._rounding()) * abs(self.totals.cost))
            if not settled or self.totals.is_fresh:
                return target, settled
            self._refreshed()

    def _rounding(self) -> float:
        # Making a unit vector again moves it by a rounding, against a pull that does not vanish.
        return 1e-13 if self._spherical else _ROUNDING

    def _start(self, centers: Floats) -> None:
        x, shape = self._x, (*self._x.shape, len(centers))
        self.totals = totals = Totals(x, self._weights, centers)
        self._bounded: Labeller | ElkanLabeller | None = None
        if not self._keep_bounds or is_little_work(*shape):
            count_afresh(totals)
            return
        self._bounded = (
            ElkanLabeller(x, centers)
            if bounds_every_center(*shape)
            else Labeller(x, centers, keep_bounds=True)
        )
        self._bounded.count(totals, Answers(totals.labels))
        self._labels = totals.labels.copy()

    def _relabel(self, centers: Floats) -> None:
        self.totals.move(centers)
        if self._bounded:
            self._bounded.follow(self.totals, self._labels)
        else:
            count_afresh(self.totals)

    def _fill_empty_clusters(self) -> None:
        """Move empty clusters to the farthest rows; drop them once every row lies on a centre."""
        while len(empty := self._spare_clusters()):
            centers, farthest = self.totals.centers.copy(), self._farthest_points(len(empty))
            if len(farthest):
                centers[empty[: len(farthest)]] = farthest
                self._relabel(self._allowed(centers))
                self._refreshed()
            else:
                self._origins = np.delete(self._origins, empty)
                self._start(np.delete(centers, empty, axis=0))

    def _spare_clusters(self) -> Ints:
        """The empty ones, or else those that only rounding tells from an earlier direction."""
        totals = self.totals
        if len(totals.empty) or not self._spherical:
            return totals.empty
        # Rows that are parallel but for rounding may split among centres that are so too.
        tight = np.flatnonzero(totals.costs <= 1e-9 * totals.mass)
        if len(tight) < 2:
            return totals.empty
        links, spans = nearest_and_rivals(totals.centers[tight], totals.centers[tight])
        is_close = spans[1] ** 2 <= self._blur / 4  # Narrower, so that a refilled centre is none.
        return tight.compress(is_close & (links.min(axis=0) < np.arange(len(tight))))

    def _farthest_points(self, count: int) -> Floats:
        """Up to `count` rows of positive weight, at distinct distances from their centres."""
        distances = self._refreshed().squared_distances
        if self._weights is not None:
            distances = np.where(self._weights > 0, distances, 0)
        looked_at = min(len(distances), 64 * count)
        rows = np.sort(np.argpartition(distances, -looked_at)[-looked_at:])
        apart, first = np.unique(distances[rows], return_index=True)
        return self._x[rows[first[apart > self._blur][::-1][:count]]]


def _to_unit_length(centers: Floats, fallback: Floats) -> Floats:
    """Rows that cancel exactly have no mean direction; such a cluster takes its `fallback`."""
    lengths = np.linalg.norm(centers, axis=1, keepdims=True)
    return np.asarray(np.divide(centers, lengths, out=fallback.copy(), where=lengths > 0))
