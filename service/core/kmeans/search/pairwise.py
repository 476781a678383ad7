"""The swaps of `swaps`, for so few rows that all their squared distances fit in a table.

No centre is kept. Let a cluster have mass m and cost q, and let s be the weighted sum of a row's
squared distances to its members. Then the row's squared distance to their mean is (s − q) / m, and
a row that moves changes s by one line of the table, however many columns the data has.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Bools, Floats, Index, Ints
from service.core.distance.matrices import each_upper_strip
from service.core.distance.space import SQUARED, coordinate_space
from service.core.distance.tiles import Tiles
from service.core.kmeans.search.annealing import (
    DRAWS,
    choose_swap,
    draw_row,
    is_accepted,
    is_hopeless,
)
from service.core.kmeans.search.hartigan import COST, MOST_SWEEPS, REMNANT, WORK, can_leave
from service.core.kmeans.totals import Totals
from service.core.progress import unwatched
from service.core.runtime import simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import inline_kernel, lean_kernel, spliced_kernel

_LANES = simd.FLOAT64_LANES
_RUN = 4 * _LANES  # Lines are padded to whole runs.
_OWNER, _FALL, _RISE = range(3)
_PEAK = 2
_MARGIN = 1 - 1e-10  # Rounding error must not move a row back and forth.
_WORN = 1e3  # Sums are made anew once they have held this many times their present cost.


class _Clusters(NamedTuple):
    """A clustering under way. Rows are padded to whole vectors."""

    sums: Floats  # (k, rows) s
    mass: Floats  # (k,) m
    costs: Floats  # (k,) q
    # (3, rows) each one's OWNER, and for a unit of weight the FALL in cost if it left and the least
    # RISE if it joined another, or less.
    rows: Floats
    ledger: Floats  # the COST, the WORK spent, and the PEAK cost since the sums were made


class _Scratch(NamedTuple):
    unreviewed: Bools  # (k,) the clusters that changed since `rows` took them into account
    touched: Bools  # (k,) those that changed since the last copy
    cumulative: Floats  # (n,) the running sum of the rows' costs
    worth: Floats  # (k,) about what the loss of each cluster would cost


def distance_table(x: Floats) -> Floats:
    """The squared distances between all rows, with zeros that pad each line to whole vectors.

    Those of many wide rows have only about six digits, which is enough to guide a search.
    """
    table = aligned_full((len(x), len(x) + -len(x) % _RUN), 0)
    tiles = Tiles(coordinate_space(x, SQUARED), rough=True)

    def fill(first: int, last: int) -> None:
        tile = np.triu(tiles.tile(first, last, first, len(x))[:, : len(x) - first], 1)
        table[first:last, first : len(x)] = tile
        table[first : len(x), first:last] += tile.T

    each_upper_strip(tiles, fill, unwatched)
    return table


def pairwise_search(
    table: Floats, weights: Floats, labels: Ints, k: int, swaps: int, work: float,
    random: np.random.Generator,
) -> tuple[float, Ints]:  # fmt: skip
    """The best cost and labels found within so many swaps and so much work.

    Starts from `labels`, and founds each cluster that they leave empty on a far row.
    """
    n, width = table.shape
    held, trial = (
        _Clusters(
            aligned_full((k, width), 0), np.zeros(k), np.zeros(k),
            aligned_full((3, width), 0), np.zeros(3),
        )
        for _ in range(2)
    )  # fmt: skip
    trial.rows[_OWNER, :n], trial.rows[:, n:] = labels, -np.inf
    scratch = _Scratch(np.ones(k, np.bool_), np.ones(k, np.bool_), np.empty(n), np.empty(k))
    weights, best = np.concatenate([weights, np.ones(width - n)]), np.empty(n, np.int32)
    _start(table, weights, trial, scratch, random.random(k))
    draws = random.random((swaps, DRAWS))
    return _search(table, weights, held, trial, scratch, draws, work, best), best


def centers_of(x: Floats, weights: Floats, labels: Ints) -> Floats:
    """The means of the clusters that have any rows."""
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    totals = Totals(x, weights, x[firsts])
    totals.labels[:] = places
    totals.recount()
    return totals.means()


@inline_kernel
def _shift_line(
    table: Floats, row: Index, weight: float, sums: Floats, source: Index, target: Index
) -> None:
    """Move a row's line from the sums of one cluster (-1: none) to those of another."""
    width, share = table.shape[1], simd.splat(weight)
    for first in range(0, width, _RUN):
        for step in range(0, _RUN, _LANES):
            at = first + step
            line = simd.load(table, row * width + at) * share
            simd.store(sums, target * width + at, simd.load(sums, target * width + at) + line)
            if source >= 0:
                simd.store(sums, source * width + at, simd.load(sums, source * width + at) - line)


@lean_kernel
def _rebuild(table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch) -> None:
    """Work out everything from the owners alone."""
    sums, mass, costs, rows, ledger = clusters
    for cluster in range(len(mass)):
        mass[cluster] = costs[cluster] = 0
        scratch.unreviewed[cluster] = scratch.touched[cluster] = True
        for row in range(sums.shape[1]):
            sums[cluster, row] = 0
    for row in range(len(table)):
        _shift_line(table, row, weights[row], sums, np.int64(-1), np.int64(rows[_OWNER, row]))
        mass[int(rows[_OWNER, row])] += weights[row]
    total = 0.0
    for row in range(len(table)):
        own = int(rows[_OWNER, row])
        share = weights[row] * sums[own, row] / (2 * mass[own])
        costs[own], total, rows[_RISE, row] = costs[own] + share, total + share, np.inf
    ledger[COST] = ledger[_PEAK] = total
    ledger[WORK] += 0.2 * table.size


@inline_kernel
def _book(
    clusters: _Clusters, scratch: _Scratch, row: Index, weight: float, cluster: Index
) -> None:
    """Change a cluster's mass and cost for a row that joins, or leaves by a negative weight."""
    at, mass, costs = np.uintp(cluster), clusters.mass, clusters.costs
    mass[at] += weight
    change = weight * (clusters.sums[at, np.uintp(row)] - costs[at]) / mass[at]
    costs[at] += change
    clusters.ledger[COST] += change
    scratch.unreviewed[at] = scratch.touched[at] = True


@inline_kernel
def _move(
    table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch, row: Index,
    source: Index, target: Index,
) -> None:  # fmt: skip
    """Move a row from one cluster (-1: one that is given up) to another."""
    at = np.uintp(row)
    if source >= 0:
        _book(clusters, scratch, row, -weights[at], source)
    _book(clusters, scratch, row, weights[at], target)
    _shift_line(table, row, weights[at], clusters.sums, source, target)
    clusters.rows[_OWNER, at] = target
    clusters.ledger[WORK] += 25 + 0.25 * len(table)


@spliced_kernel
def _cheapest_to_join(weights: Floats, clusters: _Clusters, row: Index) -> tuple[int, float, float]:
    """The other cluster whose cost a row would raise least, its RISE, and the next least RISE."""
    at = np.uintp(row)
    own, least, second = int(clusters.rows[_OWNER, at]), np.inf, np.inf
    best = own
    for cluster in range(len(clusters.mass)):
        mass = clusters.mass[cluster]
        rise = (clusters.sums[cluster, at] - clusters.costs[cluster]) / (mass + weights[at])
        rise = rise if (cluster != own) & (mass > 0) else np.inf
        best = cluster if rise < least else best
        least, second = min(least, rise), min(second, max(least, rise))
    clusters.ledger[WORK] += 30 + 2.5 * len(clusters.mass)
    return best, least, second


@inline_kernel
def _review(weights: Floats, clusters: _Clusters, unreviewed: Bools) -> None:
    """Bring each row's FALL and RISE up to date with the clusters that have changed."""
    sums, rows, width = clusters.sums, clusters.rows, len(weights)
    zero = simd.splat(0.0)
    for cluster in range(len(unreviewed)):
        if unreviewed[cluster] and clusters.mass[cluster] > 0:
            mass, cost = simd.splat(clusters.mass[cluster]), simd.splat(clusters.costs[cluster])
            number, remnant = simd.splat(np.float64(cluster)), mass * simd.splat(REMNANT)
            for at in range(0, width, _LANES):
                is_own, weight = simd.load(rows, at) == number, simd.load(weights, at)
                after = mass + simd.select(is_own, zero - weight, weight)
                change = (simd.load(sums, cluster * width + at) - cost) / after
                change = simd.select(after > remnant, change, zero)
                fall, rise = simd.load(rows, width + at), simd.load(rows, 2 * width + at)
                simd.store(rows, width + at, simd.select(is_own, change, fall))
                rise = simd.select(is_own, rise, simd.minimum(change, rise))
                simd.store(rows, 2 * width + at, rise)
            clusters.ledger[WORK] += 0.8 * width
        unreviewed[cluster] = False


@lean_kernel
def _sweep(table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch) -> float:
    """Offer a move to each row that would have gained by one at the outset. Returns the saving."""
    sums, mass, costs, rows, ledger = clusters
    before, width = ledger[COST], len(weights)
    _review(weights, clusters, scratch.unreviewed)
    for first in range(0, width, _LANES):
        gains = simd.load(rows, _RISE * width + first) < simd.load(rows, _FALL * width + first)
        lanes = simd.mask_bits(gains)
        while lanes:
            row = first + simd.lowest_bit(lanes)
            own, lanes = np.uintp(rows[_OWNER, row]), lanes & (lanes - 1)
            target, rows[_RISE, row], second = _cheapest_to_join(weights, clusters, row)
            fall = (sums[own, row] - costs[own]) / (mass[own] - weights[row])
            if rows[_RISE, row] < fall * _MARGIN and can_leave(mass[own], weights[row]):
                _move(table, weights, clusters, scratch, row, np.int64(own), np.int64(target))
                rows[_RISE, row] = second
    ledger[WORK] += 0.4 * width
    return float(before - ledger[COST])


@lean_kernel
def _take_stock(table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch) -> None:
    """Make worn sums anew, and add up the rows' costs and the clusters' worth."""
    rows, total = clusters.rows, 0.0
    if clusters.ledger[_PEAK] > _WORN * clusters.ledger[COST]:
        _rebuild(table, weights, clusters, scratch)
    _review(weights, clusters, scratch.unreviewed)
    for cluster in range(len(scratch.worth)):
        scratch.worth[cluster] = 0
    for row in range(len(table)):
        total += weights[row] * max(rows[_FALL, row], 0)
        scratch.cumulative[row] = total
        loss = weights[row] * (rows[_RISE, row] - rows[_FALL, row])
        scratch.worth[np.uintp(rows[_OWNER, row])] += loss
    clusters.ledger[WORK] += 2 * len(table)


@lean_kernel
def _refound(
    table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch, cluster: Index,
    seed: Index,
) -> bool:  # fmt: skip
    """Hand a cluster's rows to others, and found it anew on row `seed`, if that can leave."""
    sums, mass, costs, rows, ledger = clusters
    ledger[COST] -= costs[cluster]
    mass[cluster] = costs[cluster] = 0
    for at in range(cluster * len(weights), (cluster + 1) * len(weights), _LANES):
        simd.store(sums, at, simd.splat(0.0))
    scratch.touched[cluster] = True
    for row in range(len(table)):
        if rows[_OWNER, row] == cluster:
            target, _, rows[_RISE, row] = _cheapest_to_join(weights, clusters, row)
            if target == cluster:
                return False
            _move(table, weights, clusters, scratch, row, np.int64(-1), np.int64(target))
    own, ledger[_PEAK] = np.int64(rows[_OWNER, seed]), max(ledger[_PEAK], ledger[COST])
    if not can_leave(mass[own], weights[seed]):
        return False
    _move(table, weights, clusters, scratch, seed, own, cluster)
    return True


@lean_kernel
def _start(
    table: Floats, weights: Floats, clusters: _Clusters, scratch: _Scratch, draws: Floats
) -> None:
    """Found each empty cluster on a row drawn by its cost, and let it gather its rows."""
    _rebuild(table, weights, clusters, scratch)
    for cluster in range(len(draws)):
        if clusters.mass[cluster] == 0:
            _take_stock(table, weights, clusters, scratch)
            seed = np.int64(draw_row(scratch.cumulative, draws[cluster]))
            if scratch.cumulative[-1] > 0:
                _refound(table, weights, clusters, scratch, np.int64(cluster), seed)
                _sweep(table, weights, clusters, scratch)


@lean_kernel
def _copy(source: _Clusters, target: _Clusters, touched: Bools) -> None:
    """Copy all but the work spent. Only `touched` clusters differ."""
    for cluster in range(len(touched)):
        if touched[cluster]:
            target.mass[cluster], target.costs[cluster] = (
                source.mass[cluster],
                source.costs[cluster],
            )
            width, touched[cluster] = source.sums.shape[1], False
            for at in range(cluster * width, (cluster + 1) * width, _LANES):
                simd.store(target.sums, at, simd.load(source.sums, at))
    for at in range(0, source.rows.size, _LANES):
        simd.store(target.rows, at, simd.load(source.rows, at))
    target.ledger[COST], target.ledger[_PEAK] = source.ledger[COST], source.ledger[_PEAK]


@lean_kernel
def _search(
    table: Floats, weights: Floats, held: _Clusters, trial: _Clusters, scratch: _Scratch,
    draws: Floats, work: float, best: Ints,
) -> float:  # fmt: skip
    """Try one swap for each row of `draws` on a copy of `held`. Writes the `best` labels."""
    least, is_kept, trial.ledger[WORK] = np.inf, True, 0
    for turn in range(len(draws) + 1):
        if is_kept:
            for _ in range(MOST_SWEEPS if trial.ledger[COST] < least else 0):
                if _sweep(table, weights, trial, scratch) == 0:
                    break
            _take_stock(table, weights, trial, scratch)
            _copy(trial, held, scratch.touched)
            if held.ledger[COST] < least:
                least = held.ledger[COST]
                for row in range(len(best)):
                    best[row] = held.rows[_OWNER, row]
        else:
            _copy(held, trial, scratch.touched)
        cost, spent = held.ledger[COST], max(turn / len(draws), trial.ledger[WORK] / work)
        if spent >= 1 or cost <= 0:
            break
        cluster, seed, bar = choose_swap(
            draws, turn, scratch.worth, scratch.cumulative, cost, spent
        )
        is_kept = _refound(table, weights, trial, scratch, np.int64(cluster), np.int64(seed))
        for _ in range(MOST_SWEEPS if is_kept else 0):
            saved = _sweep(table, weights, trial, scratch)
            if is_hopeless(trial.ledger[COST], saved, bar):
                break
        is_kept &= is_accepted(trial.ledger[COST], cost, bar)
    return least
