"""Bring many centres of soft k-means near their maximum, each row weighing only its nearest few.

The weights left out are too small to move a centre far, so few steps over all centres remain.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import squared_distance
from service.core.gaussian.climbing import Climb
from service.core.gaussian.em import Likelihood, State
from service.core.gaussian.expectation import Sums, place
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel

_LEAST_CENTERS = 64
_LEAST_SHARE = 1e-6
_MOST_LISTED = 0.15  # of all pairs; beyond it, steps over all centres are as quick
_STALE_PASSES = 64  # The lists are made anew after so many,
_FRESH_PASSES = 16  # and a maximum is believed if it comes within so many.
_BLOCK_PAIRS = 2**22
_MOST_GROUPS = 8  # of blocks, each with sums of its own


class _Block(NamedTuple):
    """Consecutive rows, and the centres that each weighs."""

    x: Floats
    bounds: Ints  # (rows + 1,): where each row's list starts
    listed: Ints


@dataclass(frozen=True, slots=True, eq=False)
class _Shortlisted(Likelihood):
    """Of equal weights and one known variance. Its sums hold no scatters."""

    blocks: tuple[_Block, ...] = ()

    def tally(self, state: State) -> tuple[float, Sums]:
        centers, density = state.components.means, state.density
        sharpness = density.factors[0, 0, 0] ** 2 / 2

        def tally_group(start: int, stop: int) -> tuple[float, Floats, Floats]:
            sums = np.zeros(len(centers)), np.zeros(centers.shape)
            some = self.blocks[start:stop]
            return sum(_weigh(*block, centers, sharpness, *sums) for block in some), *sums

        groups = parallel.map_blocks(tally_group, len(self.blocks), 1, _MOST_GROUPS)
        total, counts, totals = (sum(parts[1:], parts[0]) for parts in zip(*groups, strict=True))
        return total + len(self.x) * density.offsets[0], Sums(counts, totals, np.empty((0, 0, 0)))


def approach(likelihood: Likelihood, state: State, climb: Climb) -> State:
    """Take `climb` from `state` as far as shortlists pay."""
    while len(state.singular) >= _LEAST_CENTERS and climb.iterations < climb.max_iter:
        if (short := _shortlisted(likelihood, state)) is None:
            break
        start = short.first_step(state)
        step = climb.run(short, start, "accelerated", lambda step: step.passes > _STALE_PASSES)
        state = step.state
        if step.passes <= _FRESH_PASSES:
            break
    return state


def _shortlisted(likelihood: Likelihood, state: State) -> _Shortlisted | None:
    """The same likelihood with each row's list; None if the lists are too long."""
    x, k = likelihood.x, len(state.singular)

    def list_block(first: int) -> _Block | None:
        some = x[first : first + height]
        shares = place(some, likelihood.columns, state.density).memberships
        pairs = np.flatnonzero(shares >= min(_LEAST_SHARE, 0.5 / k))
        if len(pairs) > _MOST_LISTED * height * k:
            return None
        bounds = np.searchsorted(pairs, k * np.arange(len(some) + 1))
        return _Block(some, bounds, (pairs % k).astype(np.int32))

    height = min(len(x), max(128, min(_BLOCK_PAIRS // k, 4096)))
    found = parallel.map_items(list_block, range(0, len(x), height))
    if len(blocks := tuple(filter(None, found))) < len(found):
        return None
    known = likelihood.known_weights, likelihood.known_covariances
    return _Shortlisted(x, likelihood.columns, "spherical", likelihood.floor, *known, blocks)


@kernel
def _weigh(
    x: Floats,
    bounds: Ints,
    listed: Ints,
    centers: Floats,
    sharpness: float,
    counts: Floats,
    totals: Floats,
) -> float:
    """Add each row to the sums of its listed centres; return Σ log Σ exp(−sharpness × d²)."""
    weights, total = np.empty(len(centers)), 0.0
    for row in range(len(x)):
        own, least, mass = listed[bounds[row] : bounds[row + 1]], np.inf, 0.0
        for slot in range(len(own)):
            weights[slot] = squared_distance(x, row, centers, np.intp(own[slot]))
            least = min(least, weights[slot])
        for slot in range(len(own)):
            weights[slot] = math.exp(sharpness * (least - weights[slot]))
            mass += weights[slot]
        total += math.log(mass) - sharpness * least
        for slot in range(len(own)):
            j, share = np.uintp(own[slot]), weights[slot] / mass
            counts[j] += share
            for column in range(x.shape[1]):
                totals[j, column] += share * (x[row, column] - centers[j, column])
    return total
