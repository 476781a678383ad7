"""Which swap to try, and whether to keep it.

This is random swap (Fränti, Journal of Big Data, 2018): one centre moves to a far row. Every other
swap favours the centres whose rows have another near at hand. As in simulated annealing, a slightly
worse result may be kept, less often as the work is spent.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.runtime.compiler import inline_kernel, lean_kernel

SAME = 1e-10  # Costs that differ by less than this share belong to one clustering.
_SEED, _LUCK, _ENTRANTS, DRAWS = 0, 1, 2, 6  # A swap's draws. The last few each name a centre.
_HOPE = 3  # A swap is given up when so many more sweeps like the last would not make it pay.
_HEAT = 0.03  # At first, a swap may cost about this share of one cluster's cost and still be kept.


@lean_kernel
def choose_swap(
    draws: Floats, turn: int, worth: Floats, cumulative: Floats, cost: float, spent: float
) -> tuple[int, int, float]:
    """The cluster to give up, the row to found it on, and the cost that the result must beat.

    `worth` is about what the loss of each cluster would cost, `cumulative` the running sum of the
    rows' costs, and `spent` the share of the work that is gone.
    """
    k = len(worth)
    loser = int(draws[turn, _ENTRANTS] * k)
    for entrant in range(_ENTRANTS + 1, DRAWS if turn % 2 else 0):
        other = int(draws[turn, entrant] * k)
        loser = other if worth[other] < worth[loser] else loser
    bar = cost * (1 - _HEAT * (1 - spent) * np.log(1 - draws[turn, _LUCK]) / k)
    return loser, draw_row(cumulative, draws[turn, _SEED]), bar


@inline_kernel
def draw_row(cumulative: Floats, share: float) -> int:
    """The first row at which `cumulative` passes this share of its total."""
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > share * cumulative[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@inline_kernel
def is_hopeless(cost: float, saved: float, bar: float) -> bool:
    """Whether to stop settling a swap whose last sweep `saved` so much."""
    return saved == 0 or cost - _HOPE * saved > bar


@inline_kernel
def is_accepted(cost: float, held_cost: float, bar: float) -> bool:
    """Whether a swap led somewhere new and good enough."""
    return cost < bar and abs(cost - held_cost) > SAME * held_cost
