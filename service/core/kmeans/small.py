"""k-means on few rows, for methods that need thousands of such fits and no cost per call.

Rows are float64, or for `settled` also float32, with positive weights. Randomness comes as arrays
of uniform `draws`.
"""

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import copy_row, squared_distance
from service.core.kmeans.labelling.direct import two_nearest
from service.core.kmeans.search.hartigan import (
    COST,
    OWN,
    RIVAL,
    RIVALS_ONLY,
    Draft,
    close_share,
    columns_for,
    felt_drift,
    settle,
    shift_mean,
)
from service.core.runtime.compiler import kernel


class SmallFit:
    """Fits of up to `k` centres to one set of rows."""

    def __init__(self, x: Floats, weights: Floats, k: int) -> None:
        n, d = x.shape
        self._x, self._weights = x, weights
        self._draft = Draft(
            np.empty((k, d)), np.empty(k), np.empty(k),
            np.empty((2, n), np.int32), np.empty((2, n)), np.zeros(2),
        )  # fmt: skip
        # Of two clusters, each is the other's only rival.
        self._columns = columns_for(self._draft.centers) if k > 2 else RIVALS_ONLY

    @property
    def labels(self) -> Ints:
        """Those of the latest start or settling."""
        labels: Ints = self._draft.links[OWN]
        return labels

    @property
    def close_share(self) -> float:
        return close_share(self._draft.spans)

    def seeded(self, draws: Floats, tol: float) -> Draft:
        """One start, settled. `draws` is (k, candidates per centre)."""
        count = len(self.best_of(draws[None], tol))
        centers, mass, drift, *rest = self._draft
        return Draft(centers[:count], mass[:count], drift[:count], *rest)

    def best_of(self, draws: Floats, tol: float) -> Floats:
        """The best centres from several starts. `draws` is (starts, k, candidates per centre)."""
        best = np.empty_like(self._draft.centers)
        count = _best_of(self._x, self._weights, self._draft, self._columns, draws, tol, best)
        return best[:count]

    def settled(self, centers: Floats, tol: float) -> Floats:
        """The local optimum near `centers`."""
        self._draft.centers[: len(centers)] = centers
        count = _settle(self._x, self._weights, self._draft, len(centers), self._columns, tol)
        return self._draft.centers[:count].copy()

    def growing_costs(self, draws: Floats, tol: float) -> Floats:
        """The cost with 1 to k centres, added one at a time. `draws` is (k, candidates)."""
        costs = np.zeros(len(draws))
        _grow(self._x, self._weights, self._draft, self._columns, draws, tol, costs)
        return costs


@kernel
def _add_center(
    x: Floats, weights: Floats, centers: Floats, count: Index, distances: Floats, draws: Floats
) -> bool:
    """One step of greedy k-means++: of the rows drawn, the one that saves most joins `centers`.

    Keeps the squared `distances` to the first `count` centres up to date. False if all are zero.
    """
    total = 0.0
    for row in range(len(x)):
        if count == 0:
            distances[row] = 1.0
        total += weights[row] * distances[row]
    if not total > 0:
        return False
    best, most = 0, -1.0
    for turn in range(len(draws) if count else 1):
        drawn, left, saved = 0, draws[turn] * total, 0.0
        for row in range(len(x)):
            if distances[row] > 0:
                drawn, left = row, left - weights[row] * distances[row]
                if left < 0:
                    break
        if count and len(draws) > 1:
            for row in range(len(x)):
                saved += weights[row] * max(distances[row] - squared_distance(x, row, x, drawn), 0)
        if saved > most:
            best, most = drawn, saved
    copy_row(x, best, centers, count)
    for row in range(len(x)):
        distance = squared_distance(x, row, centers, count)
        distances[row] = min(distance, distances[row]) if count else distance
    return True


@kernel
def _link(x: Floats, weights: Floats, draft: Draft, count: Index) -> Index:
    """Link each row to its two nearest of the first `count` centres, and weigh the clusters.

    Drops the centres that no row is nearest to, and returns how many are left.
    """
    centers, mass, _, links, spans, ledger = draft
    while True:
        cost = 0.0
        for cluster in range(count):
            mass[cluster] = 0
        for row in range(len(x)):
            own, near, rival, far = two_nearest(x, row, centers, np.int64(0), count)
            links[OWN, row], links[RIVAL, row] = own, rival
            spans[OWN, row], spans[RIVAL, row] = np.sqrt(near), np.sqrt(far)
            mass[own] += weights[row]
            cost += weights[row] * near
        ledger[COST], kept = cost, 0
        for cluster in range(count):
            copy_row(centers, cluster, centers, np.int64(kept))
            kept += mass[cluster] > 0
        if kept == count:
            return count
        count = kept


@kernel
def _settle(
    x: Floats, weights: Floats, room: Draft, count: Index, columns: Floats, tol: float
) -> Index:
    """Move single rows among the first `count` centres until a sweep saves `tol` of the cost.

    Returns the number of clusters, which is less where a centre drew no row.
    """
    count = _link(x, weights, room, count)
    centers, mass, drift = room.centers[:count], room.mass[:count], room.drift[:count]
    before = centers.copy()
    for cluster in range(count):
        mass[cluster] = 0
    for row in range(len(x)):
        shift_mean(x, row, weights[row], centers, mass, np.int64(room.links[OWN, row]))
    for cluster in range(count):
        shift = squared_distance(before, cluster, centers, cluster)
        room.ledger[COST] -= mass[cluster] * shift
        drift[cluster] = felt_drift(shift, x.shape[1]) + 1e-300
    if len(columns):
        for cluster in range(count, columns.shape[1]):
            columns[0, cluster] = np.inf

    draft = Draft(centers, mass, drift, room.links, room.spans, room.ledger)
    if count > 1:
        settle(x, weights, draft, columns, before, tol)
    return count


@kernel
def _best_of(
    x: Floats, weights: Floats, draft: Draft, columns: Floats, draws: Floats, tol: float,
    best: Floats,
) -> Index:  # fmt: skip
    """Seed and settle once per start. Writes the `best` centres and returns their number."""
    distances = np.empty(len(x))
    least, found = np.inf, 0
    for start in range(len(draws)):
        count: Index = np.int64(0)
        while count < len(best) and _add_center(
            x, weights, draft.centers, count, distances, draws[start, count]
        ):
            count += 1
        count = _settle(x, weights, draft, count, columns, tol)
        if draft.ledger[COST] < least * (1 - 1e-9):
            least, found = draft.ledger[COST], int(count)
            for cluster in range(count):
                copy_row(draft.centers, cluster, best, cluster)
    return found


@kernel
def _grow(
    x: Floats, weights: Floats, draft: Draft, columns: Floats, draws: Floats, tol: float,
    costs: Floats,
) -> None:  # fmt: skip
    """Add a centre, settle and note the cost, until `costs` is full or every row is a centre."""
    distances = np.empty(len(x))
    count: Index = np.int64(0)
    for step in range(len(costs)):
        if not _add_center(x, weights, draft.centers, count, distances, draws[step]):
            break
        count = _settle(x, weights, draft, count + 1, columns, tol)
        for row in range(len(x)):
            own = np.int64(draft.links[OWN, row])
            distances[row] = squared_distance(x, row, draft.centers, own)
            costs[step] += weights[row] * distances[row]
