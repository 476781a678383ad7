"""Single-row moves (Hartigan, 1975).

A row moves when that lowers the cost once both centres have followed it. That reaches lower minima
than Lloyd's steps do, above all in small clusters and many dimensions, and in fewer sweeps.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import LANES, copy_row, squared_distance
from service.core.runtime import simd
from service.core.runtime.compiler import inline_kernel, lean_kernel

OWN, RIVAL = 0, 1
COST, WORK = 0, 1

_MARGIN = 1 - 1e-12  # Rounding error must not move a row back and forth.
_CLOSE_CALL = 1.1
MOST_SWEEPS = 100
REMNANT = 1e-9  # Less than this share of a cluster's mass is rounding error.


class Draft(NamedTuple):
    """A clustering under way. Its arrays change in place."""

    centers: Floats  # (k, d) the clusters' means
    mass: Floats  # (k,)
    drift: Floats  # (k,) how much nearer or farther each centre may have come since the last sweep
    links: Ints  # (2, n) each row's OWN cluster, and the RIVAL that it would join next
    spans: Floats  # (2, n) its distances to those two, widened by drift
    ledger: Floats  # (2,) the COST, and the WORK spent, in nanoseconds of a typical core

    @property
    def cost(self) -> float:
        return float(self.ledger[COST])

    def copy(self) -> "Draft":
        return Draft(*(array.copy() for array in self))


def close_share(spans: Floats) -> float:
    """The share of the rows whose rival is hardly farther than their own centre."""
    return float(np.mean(spans[RIVAL] < _CLOSE_CALL * spans[OWN]))


@inline_kernel
def shift_mean(
    x: Floats, row: Index, weight: float, centers: Floats, mass: Floats, at: Index
) -> None:
    """Let a row join a cluster, or leave it by a negative weight."""
    mass[at] += weight
    share = weight / mass[at]
    for column in range(x.shape[1]):
        center = centers[np.uintp(at), column]
        centers[np.uintp(at), column] = center + share * (x[np.uintp(row), column] - center)


@inline_kernel
def can_leave(mass: float, weight: float) -> bool:
    """Whether the cluster holds more than this one row."""
    return mass - weight > REMNANT * mass


@inline_kernel
def cheapest_to_join(x: Floats, row: int, weight: float, own: Index, columns: Floats) -> int:
    """The other cluster whose cost the row would raise least. See `sweep` for `columns`."""
    d, width = x.shape[1], columns.shape[1]
    least, best = simd.splat(np.inf), simd.splat(0.0)
    for first in range(0, width, 2 * LANES):
        low = high = simd.splat(0.0)
        for column in range(d):
            value, at = simd.splat(np.float64(x[np.uintp(row), column])), column * width + first
            gap = value - simd.load(columns, at)
            low = simd.multiply_add(gap, gap, low)
            gap = value - simd.load(columns, at + LANES)
            high = simd.multiply_add(gap, gap, high)
        for at, distance in ((first, low), (first + LANES, high)):
            mass, number = (
                simd.load(columns, d * width + at),
                simd.load(columns, (d + 1) * width + at),
            )
            rise = distance * mass / (mass + simd.splat(weight))
            rise = simd.select(number == simd.splat(np.float64(own)), simd.splat(np.inf), rise)
            best, least = simd.select(rise < least, number, best), simd.minimum(rise, least)
    is_least = least == simd.splat(simd.lane_min(least))
    return int(simd.lane_min(simd.select(is_least, best, simd.splat(np.inf))))


@inline_kernel
def mirror(centers: Floats, mass: Floats, cluster: Index, columns: Floats) -> None:
    """Copy one cluster into `columns`."""
    for column in range(centers.shape[1]):
        columns[column, np.uintp(cluster)] = centers[np.uintp(cluster), column]
    columns[centers.shape[1], np.uintp(cluster)] = mass[np.uintp(cluster)]


def columns_for(centers: Floats) -> Floats:
    """The scratch space in which `cheapest_to_join` considers every cluster for a row."""
    k, d = centers.shape
    columns = np.full((d + 2, k + -k % (2 * LANES)), np.inf)
    columns[d], columns[d + 1] = 1, np.arange(columns.shape[1])
    return columns


RIVALS_ONLY = np.empty((0, 0))


@lean_kernel
def sweep(x: Floats, weights: Floats, draft: Draft, columns: Floats, before: Floats) -> float:
    """Offer a move to each row whose spans no longer rule one out. Returns the cost saved.

    `columns` (from `columns_for`) holds the centres, masses and numbers with one cluster to a
    lane, to find each such row's rival anew; `RIVALS_ONLY` keeps the rivals. `before` is scratch
    space shaped like the centres.
    """
    centers, mass, drift, links, spans, ledger = draft
    (n, d), k = x.shape, len(centers)
    for cluster in range(k):
        copy_row(centers, cluster, before, cluster)
        if len(columns):
            mirror(centers, mass, cluster, columns)
    saved, offers, moves, near_drift = 0.0, 0, 0, 0
    for row in range(n):
        own, rival = np.uintp(links[OWN, row]), np.uintp(links[RIVAL, row])
        if drift[own] + drift[rival] == 0:
            continue
        near_drift += 1
        weight, near, far = (
            weights[row],
            spans[OWN, row] + drift[own],
            spans[RIVAL, row] - drift[rival],
        )
        spans[OWN, row], spans[RIVAL, row] = near, far
        staying = near * near * (mass[own] * (mass[rival] + weight))
        if far * abs(far) * (mass[rival] * (mass[own] - weight)) > staying:
            continue
        offers += 1
        if len(columns):
            rival = np.uintp(cheapest_to_join(x, row, weight, np.int64(own), columns))
        near = squared_distance(x, row, centers, np.int64(own))
        far = squared_distance(x, row, centers, np.int64(rival))
        fall, rise = (
            near * (mass[own] / (mass[own] - weight)),
            far * (mass[rival] / (mass[rival] + weight)),
        )
        if rise < fall * _MARGIN and own != rival and can_leave(mass[own], weight):
            saved, moves = saved + weight * (fall - rise), moves + 1
            near, far = (
                rise * mass[rival] / (mass[rival] + weight),
                fall * mass[own] / (mass[own] - weight),
            )
            shift_mean(x, row, -weight, centers, mass, np.int64(own))
            shift_mean(x, row, weight, centers, mass, np.int64(rival))
            own, rival = rival, own
            if len(columns):
                mirror(centers, mass, np.int64(own), columns)
                mirror(centers, mass, np.int64(rival), columns)
        links[OWN, row], links[RIVAL, row] = own, rival
        spans[OWN, row], spans[RIVAL, row] = np.sqrt(near), np.sqrt(far)

    for cluster in range(k):
        drift[cluster] = felt_drift(squared_distance(before, cluster, centers, cluster), d)
    ledger[COST] -= saved
    offer_work = 15 + 0.3 * d + 0.14 * columns.shape[1] * (d + 2) + 15 * (len(columns) > 0)
    ledger[WORK] += 0.8 * n + 2 * near_drift + offers * offer_work + moves * (30 + d) + k * (4 + d)
    return saved


@lean_kernel
def settle(
    x: Floats, weights: Floats, draft: Draft, columns: Floats, before: Floats, tol: float
) -> None:
    """Sweep until a look at every row and cluster saves at most `tol` of the cost."""
    is_complete = False
    for _ in range(MOST_SWEEPS):
        is_calm = sweep(x, weights, draft, columns, before) <= tol * draft.ledger[COST]
        # Spans can hide a few moves, but among two clusters no better rival.
        if is_calm and (is_complete or (len(draft.mass) == 2 and tol > 0)):
            break
        is_complete = is_calm
        for cluster in range(len(draft.drift) if is_complete else 0):
            draft.drift[cluster] = np.inf


@inline_kernel
def felt_drift(squared_shift: float, d: int) -> float:
    """How much a centre's shift is taken to change a distance.

    In many dimensions a shift is nearly at right angles to most rows. A move missed for that
    reason is found when rows are next compared with all centres.
    """
    return float(np.sqrt(squared_shift * min(1.0, 0.04 + 2.0 / d)))
