"""The search for small data: move one centre to a far row, settle, and keep it if that is better.

This is random swap (Fränti, Journal of Big Data, 2018), settled by single-row moves that touch only
the clusters nearby, and given up as soon as it looks hopeless.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.distance.pair import squared_distance
from service.core.kmeans.hartigan import (
    COST,
    OWN,
    RIVAL,
    WORK,
    Draft,
    can_leave,
    columns_for,
    felt_drift,
    shift_mean,
    sweep,
)
from service.core.runtime.compiler import lean_kernel, spliced_kernel

_MOST_SWEEPS = 200
_SAME = 1e-10  # Costs that differ by less than this share belong to one clustering.
_HOPE = 3  # A swap is given up when so many more sweeps like the last would not make it pay.
_HEAT = 0.03  # At first, a swap may cost about this share of one cluster's cost and still be kept.


def swap_work(n: int, d: int, k: int) -> float:
    """The work of a typical swap."""
    return n * (25 + 2.0 * d) + 20 * k * d


def swap_search(
    x: Floats, weights: Floats, start: Draft, swaps: int, work: float, random: np.random.Generator
) -> Draft:
    """The best draft found within so many swaps and so much work."""
    best, held, trial = start.copy(), start.copy(), start.copy()
    trial.ledger[WORK] = 0
    scratch = columns_for(start), np.empty_like(start.centers), np.empty(len(x))
    _search(x, weights, best, held, trial, random.random((swaps, 3)), work, *scratch)
    return best


@lean_kernel
def _copy(source: Draft, target: Draft) -> None:
    """Copy all but the work spent."""
    for cluster in range(len(source.mass)):
        target.mass[cluster], target.drift[cluster] = source.mass[cluster], source.drift[cluster]
        for column in range(source.centers.shape[1]):
            target.centers[cluster, column] = source.centers[cluster, column]
    for side in range(2):
        for row in range(source.links.shape[1]):
            target.links[side, row] = source.links[side, row]
        for row in range(source.links.shape[1]):
            target.spans[side, row] = source.spans[side, row]
    target.ledger[COST] = source.ledger[COST]


@spliced_kernel
def _swap(
    x: Floats, weights: Floats, draft: Draft, cluster: int, seed: int, before: Floats
) -> bool:
    """Hand a cluster's rows to their rivals, and found it anew on row `seed`, if that can leave."""
    centers, mass, drift, links, spans, ledger = draft
    for other in range(len(centers)):
        for column in range(x.shape[1]):
            before[other, column] = centers[other, column]
    for row in range(len(x)):
        if links[OWN, row] == cluster:
            rival, weight = np.int64(links[RIVAL, row]), weights[row]
            rise = squared_distance(x, row, centers, rival) * (mass[rival] / (mass[rival] + weight))
            ledger[COST] += weight * (rise - squared_distance(x, row, centers, cluster))
            shift_mean(x, row, weight, centers, mass, rival)
            links[OWN, row], links[RIVAL, row] = rival, cluster

    own, weight = np.int64(links[OWN, seed]), weights[seed]
    if own == cluster or not can_leave(mass[own], weight):
        return False
    fall = squared_distance(x, seed, centers, own) * (mass[own] / (mass[own] - weight))
    ledger[COST] -= weight * fall
    shift_mean(x, seed, -weight, centers, mass, own)
    links[OWN, seed], links[RIVAL, seed], mass[cluster] = cluster, own, weight
    for column in range(x.shape[1]):
        centers[cluster, column] = x[seed, column]

    for row in range(len(x)):
        if squared_distance(x, row, centers, cluster) < spans[RIVAL, row] ** 2 and row != seed:
            links[RIVAL, row] = cluster
    for other in range(len(centers)):
        drift[other] = felt_drift(squared_distance(before, other, centers, other), x.shape[1])
    drift[cluster] = np.inf
    ledger[WORK] += len(x) * (4 + 0.2 * x.shape[1])
    return True


@spliced_kernel
def _settle(
    x: Floats, weights: Floats, draft: Draft, columns: Floats, before: Floats, cumulative: Floats
) -> None:
    """Move rows until a look at every row and cluster finds no move. Sums the rows' costs anew."""
    saved = 0.0
    for _ in range(_MOST_SWEEPS):
        is_complete = saved == 0
        if is_complete:
            for cluster in range(len(draft.drift)):
                draft.drift[cluster] = np.inf
        saved = sweep(x, weights, draft, columns, before)
        if is_complete and saved == 0:
            break
    total = 0.0
    for row in range(len(x)):
        total += weights[row] * squared_distance(
            x, row, draft.centers, np.int64(draft.links[OWN, row])
        )
        cumulative[row] = total
    draft.ledger[COST] = total


@spliced_kernel
def _find(cumulative: Floats, share: float) -> int:
    """The first row at which `cumulative` passes this share of its total."""
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > share * cumulative[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@lean_kernel
def _search(
    x: Floats, weights: Floats, best: Draft, held: Draft, trial: Draft, draws: Floats, work: float,
    columns: Floats, before: Floats, cumulative: Floats,
) -> None:  # fmt: skip
    """Try one swap for each row of `draws` on a copy of `held`, and keep the `best`.

    As in simulated annealing, a slightly worse result may be held, less often as the work is spent.
    """
    k, is_kept = len(best.mass), True
    for turn in range(len(draws) + 1):
        if is_kept:
            _settle(x, weights, trial, columns, before, cumulative)
            _copy(trial, held)
            if turn == 0 or held.ledger[COST] < best.ledger[COST]:
                _copy(held, best)
        else:
            _copy(held, trial)
        cost, spent = held.ledger[COST], max(turn / len(draws), trial.ledger[WORK] / work)
        if spent >= 1 or cost == 0:
            break
        bar = cost * (1 - _HEAT * (1 - spent) * np.log(1 - draws[turn, 2]) / k)
        cluster, seed = int(draws[turn, 0] * k), _find(cumulative, draws[turn, 1])
        is_kept = _swap(x, weights, trial, cluster, seed, before)
        for _ in range(_MOST_SWEEPS if is_kept else 0):
            saved = sweep(x, weights, trial, columns, before)
            if saved == 0 or trial.ledger[COST] - _HOPE * saved > bar:
                break
        is_kept &= trial.ledger[COST] < bar and abs(trial.ledger[COST] - cost) > _SAME * cost
