"""The search for small data: move one centre to a far row, settle, and keep it if that is better.

This is random swap (Fränti, Journal of Big Data, 2018), settled by single-row moves that touch only
the clusters nearby, and given up as soon as it looks hopeless.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.exact import squared_distance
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
from service.core.runtime.compiler import inline_kernel, kernel

_MOST_SWEEPS = 200
_IMPROVEMENT = 1 - 1e-10
HOPE = float(4)
HEAT = 0.03
PICK = float(2)


def swap_search(
    x: Floats, weights: Floats, start: Draft, swaps: int, work: float, random: np.random.Generator
) -> Draft:
    """The best draft found within so many swaps and so much work."""
    held, trial = start.copy(), start.copy()
    trial.ledger[WORK] = 0
    best = start.copy()
    scratch = np.empty(len(x)), np.empty(len(held.mass)), np.empty_like(held.centers)
    draws = random.random((swaps, 4))
    _search(
        x, weights, best, held, trial, draws, work, columns_for(held), *scratch, HOPE, HEAT, PICK
    )
    return best


@kernel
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


@kernel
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


@kernel
def _settle(x: Floats, weights: Floats, draft: Draft, columns: Floats, before: Floats) -> None:
    """Move rows until a look at every row and cluster finds no move, and measure the cost anew."""
    saved = 0.0
    for _ in range(_MOST_SWEEPS):
        is_complete = saved == 0
        if is_complete:
            for cluster in range(len(draft.drift)):
                draft.drift[cluster] = np.inf
        saved = sweep(x, weights, draft, columns, before)
        if is_complete and saved == 0:
            break
    draft.ledger[COST] = 0
    for row in range(len(x)):
        draft.ledger[COST] += weights[row] * draft.spans[OWN, row] ** 2


@kernel
def _rate(weights: Floats, draft: Draft, cumulative: Floats, usefulness: Floats) -> None:
    """Sum the rows' costs cumulatively, and what each cluster saves its rows."""
    for cluster in range(len(usefulness)):
        usefulness[cluster] = 0
    total = 0.0
    for row in range(len(weights)):
        near, far = draft.spans[OWN, row] ** 2, draft.spans[RIVAL, row] ** 2
        total += weights[row] * near
        cumulative[row] = total
        usefulness[draft.links[OWN, row]] += weights[row] * (far - near)


@inline_kernel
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


@kernel
def _search(
    x: Floats, weights: Floats, best: Draft, held: Draft, trial: Draft, draws: Floats, work: float,
    columns: Floats, cumulative: Floats, usefulness: Floats, before: Floats, hope, heat, pick
) -> None:  # fmt: skip
    """Try one swap for each row of `draws` on a copy of `held`, and keep the `best`."""
    k = len(usefulness)
    _settle(x, weights, trial, columns, before)
    _copy(trial, held)
    _copy(trial, best)
    _rate(weights, held, cumulative, usefulness)
    for turn in range(len(draws)):
        spent = max(turn / len(draws), trial.ledger[WORK] / work)
        if spent >= 1:
            break
        cluster, other = int(draws[turn, 0] * k), int(draws[turn, 1] * k)
        if pick > 1 and usefulness[other] < usefulness[cluster]:
            cluster = other
        cost = held.ledger[COST]
        bar = cost * (1 - heat * (1 - spent) * np.log(1 - draws[turn, 3]) / k)
        _copy(held, trial)
        if not _swap(x, weights, trial, cluster, _find(cumulative, draws[turn, 2]), before):
            continue
        for _ in range(_MOST_SWEEPS):
            saved = sweep(x, weights, trial, columns, before)
            if saved == 0 or trial.ledger[COST] - hope * saved > bar:
                break
        if trial.ledger[COST] < bar and abs(trial.ledger[COST] - cost) > 1e-10 * cost:
            _settle(x, weights, trial, columns, before)
            _copy(trial, held)
            _rate(weights, held, cumulative, usefulness)
            if held.ledger[COST] < best.ledger[COST]:
                _copy(held, best)
