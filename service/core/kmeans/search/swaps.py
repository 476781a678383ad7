"""The search for small data: move one centre to a far row, settle, and keep it if that is better.

Single-row moves settle a swap. They touch only the clusters nearby, and are given up as soon as
the swap looks hopeless.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats
from service.core.distance.pair import copy_row, squared_distance
from service.core.kmeans.search.annealing import DRAWS, choose_swap, is_accepted, is_hopeless
from service.core.kmeans.search.hartigan import (
    COST,
    MOST_SWEEPS,
    OWN,
    RIVAL,
    WORK,
    Draft,
    can_leave,
    columns_for,
    felt_drift,
    settle,
    shift_mean,
    sweep,
)
from service.core.runtime.compiler import lean_kernel, spliced_kernel


class _Scratch(NamedTuple):
    columns: Floats  # for `sweep`
    before: Floats  # likewise
    cumulative: Floats  # (n,) the running sum of the rows' costs
    worth: Floats  # (k,) about what the loss of each centre would cost


def swap_search(
    x: Floats, weights: Floats, start: Draft, swaps: int, work: float, random: np.random.Generator
) -> Draft:
    """The best draft found within so many swaps and so much work."""
    best, held, trial = start.copy(), start.copy(), start.copy()
    trial.ledger[WORK] = 0
    n, k = len(x), len(start.mass)
    scratch = _Scratch(
        columns_for(start.centers), np.empty_like(start.centers), np.empty(n), np.empty(k)
    )
    _search(x, weights, best, held, trial, random.random((swaps, DRAWS)), work, scratch)
    return best


@lean_kernel
def _copy(source: Draft, target: Draft) -> None:
    """Copy all but the work spent."""
    for cluster in range(len(source.mass)):
        target.mass[cluster], target.drift[cluster] = source.mass[cluster], source.drift[cluster]
        copy_row(source.centers, cluster, target.centers, cluster)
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
        copy_row(centers, other, before, other)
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
    copy_row(x, seed, centers, cluster)

    for row in range(len(x)):
        if squared_distance(x, row, centers, cluster) < spans[RIVAL, row] ** 2 and row != seed:
            links[RIVAL, row] = cluster
    for other in range(len(centers)):
        drift[other] = felt_drift(squared_distance(before, other, centers, other), x.shape[1])
    drift[cluster] = np.inf
    ledger[WORK] += len(x) * (7 + 0.25 * x.shape[1]) + 0.5 * centers.size
    return True


@spliced_kernel
def _take_stock(x: Floats, weights: Floats, draft: Draft, scratch: _Scratch) -> None:
    """Sum the rows' costs anew, and the centres' worth."""
    total = 0.0
    for cluster in range(len(scratch.worth)):
        scratch.worth[cluster] = 0
    for row in range(len(x)):
        own = np.int64(draft.links[OWN, row])
        near = squared_distance(x, row, draft.centers, own)
        total += weights[row] * near
        scratch.cumulative[row] = total
        scratch.worth[own] += weights[row] * (draft.spans[RIVAL, row] ** 2 - near)
    draft.ledger[COST] = total
    draft.ledger[WORK] += len(x) * (7 + 0.2 * x.shape[1])


@lean_kernel
def _search(
    x: Floats, weights: Floats, best: Draft, held: Draft, trial: Draft, draws: Floats, work: float,
    scratch: _Scratch,
) -> None:  # fmt: skip
    """Try one swap for each row of `draws` on a copy of `held`, and keep the `best`."""
    is_kept = True
    for turn in range(len(draws) + 1):
        if is_kept:
            if turn == 0 or trial.ledger[COST] < best.ledger[COST]:
                settle(x, weights, trial, scratch.columns, scratch.before, 0.0)
            _take_stock(x, weights, trial, scratch)
            _copy(trial, held)
            if turn == 0 or held.ledger[COST] < best.ledger[COST]:
                _copy(held, best)
        else:
            _copy(held, trial)
        cost, spent = held.ledger[COST], max(turn / len(draws), trial.ledger[WORK] / work)
        if spent >= 1 or cost == 0:
            break
        cluster, seed, bar = choose_swap(
            draws, turn, scratch.worth, scratch.cumulative, cost, spent
        )
        is_kept = _swap(x, weights, trial, cluster, seed, scratch.before)
        for _ in range(MOST_SWEEPS if is_kept else 0):
            saved = sweep(x, weights, trial, scratch.columns, scratch.before)
            if is_hopeless(trial.ledger[COST], saved, bar):
                break
        is_kept &= is_accepted(trial.ledger[COST], cost, bar)
