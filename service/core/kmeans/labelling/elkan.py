"""Exact nearest-centre labels for wide rows, by a lower bound for every row and centre.

This is Elkan's algorithm (ICML 2003). Where one distance is dear, it spares ten times more of
them than bounds on groups do. Rows with many doubtful centres are screened against all, by tiles.
A bound is stored plus its centre's total travel so far, so that a step only has to read it.
A row in no doubt is not read at all.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.kmeans.budgets import pass_work
from service.core.kmeans.labelling.direct import Answers
from service.core.kmeans.labelling.screening import (
    DOWN,
    LANES,
    QUAD,
    TILE_ROWS,
    UP,
    Follower,
    bound_tile,
    fill_tile,
    new_tile,
)
from service.core.kmeans.totals import Totals
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel, spliced_kernel

_CHUNK_ROWS = 128  # So few stay in the cache while the centres pass by.
_BLOCK_WORK = 1_000_000
_MEASURED, _SLACK = 0, 1
_SCREENED_PER_EXACT = 10  # Distances that can be screened in the time of an exact one.
_EXACT_PER_ROW = 2  # What else it costs to screen a row.


class _Step(NamedTuple):
    centers: Floats
    packed: Floats
    axes: Floats  # of the frame, in whose units the bounds, drift and travel are
    drift: Floats  # of each centre in this step; empty for a fresh start
    travel: Floats  # in all steps


class _Scratch(NamedTuple):
    tile: Floats
    guesses: Floats
    upper: Floats  # at least the distance from each row of a chunk to its own centre
    pairs: Ints  # centre × _CHUNK_ROWS + row, for those whose distance is needed


class ElkanLabeller:
    """Like `Labeller` with bounds kept, at four bytes for each row and centre."""

    def __init__(self, x: Floats, centers: Floats) -> None:
        self._x, self._follower = x, Follower(x, centers)
        # A row's bound for its own centre is infinite.
        layout = (-(-len(x) // _CHUNK_ROWS), len(centers) + -len(centers) % QUAD, _CHUNK_ROWS)
        self._bounds, self._travel = np.empty(layout, np.float32), np.zeros(layout[1])
        # Each row's squared distance to its centre when last measured, and the drift since then.
        self._own = np.empty((len(x), 2))

    def label(self, centers: Floats, answers: Answers) -> None:
        """Write the labels, which must be as the last call left them."""
        labels = answers.labels
        x, (packed, axes, drift) = self._x, self._follower.follow(centers)
        self._travel[: len(drift)] += drift
        if not len(drift):
            self._travel.fill(0)
        step = _Step(centers, packed, axes, drift, self._travel.astype(np.float32))

        def label_block(start: int, stop: int) -> None:
            guesses, upper = np.empty((2, _CHUNK_ROWS), np.float32)
            pairs = np.empty(self._bounds[0].size, np.int32)
            scratch = _Scratch(new_tile(x.shape[1]), guesses, upper, pairs)
            bounds = self._bounds[start // _CHUNK_ROWS :]
            _label_rows(
                x[start:stop], labels[start:stop], self._own[start:stop], step, bounds, scratch
            )

        chunks = int(_BLOCK_WORK // pass_work(_CHUNK_ROWS, x.shape[1], len(centers))) + 1
        parallel.map_blocks(label_block, len(x), _CHUNK_ROWS * chunks, 8 * parallel.thread_count())

    def count(self, totals: Totals, answers: Answers) -> None:
        """See `Labeller.count`."""
        self.label(totals.centers, answers)
        totals.recount()

    def follow(self, totals: Totals, labels: Ints) -> None:
        """See `Labeller.follow`."""
        self.label(totals.centers, Answers(labels))
        totals.follow(labels)


@lean_kernel
def _list_doubts(own: Floats, step: _Step, bounds: Floats, scratch: _Scratch, most: int) -> int:
    """List the pairs whose bound does not rule the centre out. Gives up beyond `most`."""
    upper, listed = scratch.upper, 0
    for row in range(_CHUNK_ROWS):
        upper[row] = np.nan
        if row < len(own):
            upper[row] = (np.sqrt(own[row, _MEASURED]) * step.axes[1, 0] + own[row, _SLACK]) * UP
    for center in range(len(step.centers)):
        travel = simd.splat(step.travel[center] * UP)
        for word in range(0, _CHUNK_ROWS, 64):
            bits, at = 0, center * _CHUNK_ROWS + word
            for lane in range(0, 64, LANES):
                reach = simd.load(upper, word + lane) + travel
                bits |= simd.mask_bits(simd.load(bounds, at + lane) <= reach) << lane
            while bits:
                scratch.pairs[np.uintp(listed)] = at + simd.lowest_bit(bits)
                bits, listed = bits & (bits - 1), listed + 1
        if listed > most:
            break
    return listed


@inline_kernel
def _measure_own(x: Floats, row: Index, step: _Step, labels: Ints, own: Floats) -> None:
    """Bring a row's distance to its own centre up to date."""
    if own[row, _SLACK] > 0:
        distance = squared_distance(x, row, step.centers, np.int64(labels[row]))
        own[row, _MEASURED], own[row, _SLACK] = distance, 0


@spliced_kernel
def _renew(
    x: Floats, step: _Step, bounds: Floats, scratch: _Scratch, labels: Ints, own: Floats
) -> None:
    """Set all of a chunk's bounds anew, and give each row the centre that looks nearest."""
    for row in range(_CHUNK_ROWS):
        scratch.pairs[row] = min(row, len(x) - 1)
    for first in range(0, len(x), TILE_ROWS):
        fill_tile(x, scratch.pairs, first, step.axes, scratch.tile)
        bound_tile(scratch.tile, step.packed, step.travel, bounds, scratch.guesses, first)
    for row in range(len(x)):
        labels[row] = center = min(int(scratch.guesses[row]), len(step.centers) - 1)
        own[row, _SLACK] = bounds[center, row] = np.inf
        _measure_own(x, row, step, labels, own)


@spliced_kernel
def _resolve(
    x: Floats, step: _Step, bounds: Floats, pairs: Ints, labels: Ints, own: Floats
) -> None:
    """Measure the doubtful pairs. The centre that loses gets its distance as a bound."""
    for pair in pairs:
        center, row = (
            np.uintp(pair) // np.uintp(_CHUNK_ROWS),
            np.uintp(pair) % np.uintp(_CHUNK_ROWS),
        )
        _measure_own(x, np.int64(row), step, labels, own)
        distance = squared_distance(x, np.int64(row), step.centers, np.int64(center))
        least = own[row, _MEASURED]
        if distance <= least and (distance < least or np.int64(center) < labels[row]):
            bounds[center, row] = np.inf
            center, labels[row] = np.uintp(labels[row]), center
            distance, own[row, _MEASURED] = least, distance
        bound = np.sqrt(distance) * step.axes[1, 0] + step.travel[center]
        bounds[center, row] = min(bound * DOWN, 1e30)


@lean_kernel
def _label_rows(
    block: Floats, block_labels: Ints, block_own: Floats, step: _Step, block_bounds: Floats,
    scratch: _Scratch,
) -> None:  # fmt: skip
    """Label a block's rows, a chunk at a time."""
    for begin in range(0, len(block), _CHUNK_ROWS):
        end, bounds = begin + _CHUNK_ROWS, block_bounds[begin // _CHUNK_ROWS]
        x, labels, own = block[begin:end], block_labels[begin:end], block_own[begin:end]
        most = len(x) * (len(step.centers) // _SCREENED_PER_EXACT + _EXACT_PER_ROW)
        listed = most + 1
        if len(step.drift):
            for row in range(len(x)):
                own[row, _SLACK] += step.drift[np.uintp(labels[row])]
            listed = _list_doubts(own, step, bounds, scratch, len(x) // 2)
            if listed > len(x) // 2:
                for row in range(len(x)):
                    _measure_own(x, row, step, labels, own)
                listed = _list_doubts(own, step, bounds, scratch, most)
        if listed > most:
            _renew(x, step, bounds, scratch, labels, own)
            listed = _list_doubts(own, step, bounds, scratch, bounds.size)
        _resolve(x, step, bounds, scratch.pairs[:listed], labels, own)
