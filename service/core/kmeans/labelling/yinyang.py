"""Exact nearest-centre labels, with distance bounds that spare most of the work next time.

Each row keeps an upper bound on the distance to its own centre, and for each group of centres a
lower bound on the distance to the others. With one group this is Hamerly's algorithm (SDM 2010),
with several it is Yinyang k-means (Ding et al., ICML 2015). Rows that the bounds leave open are
screened in float32, and close calls are settled in float64.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.kmeans.budgets import BOUND_BYTES, pass_work
from service.core.kmeans.labelling.direct import UNLABELLED, Answers
from service.core.kmeans.labelling.screening import (
    BEST,
    BEST_LOWER,
    BEST_UPPER,
    DOWN,
    FINDINGS,
    LANES,
    SECOND,
    SECOND_LOWER,
    TILE_ROWS,
    UP,
    Follower,
    fill_tile,
    new_tile,
    screen_tile,
)
from service.core.kmeans.totals import Totals
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, lean_kernel, spliced_kernel

_CHUNK_ROWS = 1024
_WORD_ROWS = 64  # Chunks are whole words, of one bit for each row.
_BLOCK_WORK = 250_000  # Worth a thread hand-off.
_FEW_CENTERS = 128  # With more, reading the rows twice costs less than having fewer blocks.


class _Centers(NamedTuple):
    exact: Floats  # (k, d)
    packed: Floats
    axes: Floats  # of the frame, in whose units the bounds and the drift are
    group_bits: int  # a centre's number, shifted right by this, is its group
    drift: Floats  # of each centre, then the most in each group; empty for a fresh start
    only_unlabelled: bool  # in a fresh start


class _Scratch(NamedTuple):
    """One thread's space for one chunk of rows."""

    tile: Floats
    open_rows: Ints  # those whose label is not proven
    standing: Floats  # (FINDINGS, open rows) over all groups
    places: Ints  # where each open row is among them
    rows: Ints  # those that one group must be screened for
    findings: Floats  # (FINDINGS, those rows)


class Labeller:
    """Labels the rows of `x` by their nearest centre; ties go to the lowest index.

    With `keep_bounds`, it follows the same centres as they move and skips what it can prove.
    """

    def __init__(self, x: Floats, centers: Floats, *, keep_bounds: bool = False) -> None:
        (n, d), k = x.shape, len(centers)
        self._x, self._follower = x, Follower(x, centers)
        self._group_bits = _group_bits(n, d, k, keep_bounds)
        self._chunk = min(_CHUNK_ROWS, _WORD_ROWS * (n // 512 + 1))
        # For each chunk of rows: the lower bounds of each group, then the upper bounds.
        self._layout = (((k - 1) >> self._group_bits) + 2, self._chunk)
        self._this_thread = threading.local()
        chunks = -(-n // self._chunk)
        self._bounds = np.zeros((chunks, *self._layout), np.float32) if keep_bounds else None

    def label(self, centers: Floats, answers: Answers, only_unlabelled: bool = False) -> None:
        """Fill in the answers. With bounds kept, only labels, which must be the last call's."""
        n, d = self._x.shape
        label_block = self._block_labeller(centers, answers, only_unlabelled)
        chunks = int(_BLOCK_WORK // pass_work(self._chunk, d, len(centers))) + 1
        parallel.map_blocks(label_block, n, self._chunk * chunks, 8 * parallel.thread_count())

    def count(self, totals: Totals, answers: Answers) -> None:
        """Fill in the answers, whose labels are those of `totals`, and sum the rows anew."""
        if len(totals.centers) <= _FEW_CENTERS:
            totals.recount(self._block_labeller(totals.centers, answers, False), self._chunk)
        else:
            self.label(totals.centers, answers)
            totals.recount()

    def follow(self, totals: Totals, labels: Ints) -> None:
        """Bring `labels`, and then `totals`, into line with the centres of `totals`."""
        if len(totals.centers) <= _FEW_CENTERS:
            label_block = self._block_labeller(totals.centers, Answers(labels), False)
            totals.follow(labels, label_block, self._chunk)
        else:
            self.label(totals.centers, Answers(labels))
            totals.follow(labels)

    def _block_labeller(
        self, centers: Floats, answers: Answers, only_unlabelled: bool
    ) -> Callable[[int, int], None]:
        """A function that labels the rows from the start of one chunk to the end of another."""
        x, (packed, axes, drift) = self._x, self._follower.follow(centers)
        if len(drift) and self._bounds is not None:
            firsts = np.arange(0, len(drift), 1 << self._group_bits)
            drift = np.concatenate([drift, np.maximum.reduceat(drift, firsts)])
        else:
            drift = drift[:0]
        prepared = _Centers(centers, packed, axes, self._group_bits, drift, only_unlabelled)

        def label_block(start: int, stop: int) -> None:
            bounds = (
                np.zeros((1, *self._layout), np.float32) if self._bounds is None else self._bounds
            )
            _label_rows(x, start, stop, prepared, bounds, self._scratch(), answers)

        return label_block

    def _scratch(self) -> _Scratch:
        """This thread's own. Making one costs as much as a late step over thousands of rows."""
        scratch: _Scratch | None = getattr(self._this_thread, "scratch", None)
        if scratch is None:
            scratch = self._this_thread.scratch = self._new_scratch()
        return scratch

    def _new_scratch(self) -> _Scratch:
        width = self._chunk + 2 * TILE_ROWS
        open_rows, places, rows = np.empty((3, width), np.int32)
        standing, findings = np.empty((2, len(FINDINGS), width), np.float32)
        return _Scratch(new_tile(self._x.shape[1]), open_rows, standing, places, rows, findings)


def _group_bits(n: int, d: int, k: int, keep_bounds: bool) -> int:
    """Small groups prune best, but each costs a copy of the row and a bound's upkeep."""
    bits = 5 if keep_bounds else 9
    while d << bits < 2048 or (keep_bounds and 4 * n * (k >> bits) > BOUND_BYTES):
        bits += 1
    return min(bits, max(2, (k - 1).bit_length()))


@inline_kernel
def _list_unproven(bounds: Floats, lower: Floats, group: Index, count: int, rows: Ints) -> int:
    """List the rows whose bound in `lower[group]` does not exceed their upper bound."""
    listed, upper_at = 0, (len(bounds) - 1) * bounds.shape[1]
    for word in range(0, count, _WORD_ROWS):
        bits, lower_at = 0, group * lower.shape[1] + word
        for lane in range(0, _WORD_ROWS, LANES):
            upper = simd.load(bounds, upper_at + word + lane)
            bits |= simd.mask_bits(simd.load(lower, lower_at + lane) <= upper) << lane
        while bits:
            rows[np.uintp(listed)] = word + simd.lowest_bit(bits)
            bits, listed = bits & (bits - 1), listed + 1
    while listed and rows[listed - 1] >= count:
        listed -= 1
    return listed


@spliced_kernel
def _loosen(labels: Ints, drift: Floats, bounds: Floats, least: Floats) -> None:
    """Widen a chunk's bounds by the drift, and put each row's least lower bound in `least[0]`."""
    groups, width = len(bounds) - 1, bounds.shape[1]
    for row in range(len(labels)):
        least[0, row] = drift[np.uintp(labels[row])]
    for first in range(0, len(labels), LANES):
        upper = simd.load(bounds, groups * width + first) + simd.load(least, first)
        simd.store(bounds, groups * width + first, upper * simd.splat(UP))
        lowest = simd.splat(np.float32(np.inf))
        for group in range(groups):
            moved = simd.load_splat(drift, len(drift) - groups + group)
            lower = (simd.load(bounds, group * width + first) - moved) * simd.splat(DOWN)
            simd.store(bounds, group * width + first, lower)
            lowest = simd.minimum(lower, lowest)
        simd.store(least, first, lowest)


@spliced_kernel
def _open_rows(
    x: Floats, labels: Ints, centers: _Centers, bounds: Floats, scratch: _Scratch
) -> int:
    """List the rows of a chunk whose label the bounds do not prove. Returns their number."""
    groups, rows, least = len(bounds) - 1, scratch.open_rows, scratch.findings
    opened = 0
    if centers.only_unlabelled:
        for row in range(len(x)):
            is_open = labels[row] == UNLABELLED
            rows[np.uintp(opened)], bounds[groups, row] = row, np.inf if is_open else -1
            opened += is_open
    elif len(centers.drift) == 0:
        opened = len(x)
        for row in range(len(x)):
            rows[row], bounds[groups, row] = row, np.inf
    if len(centers.drift) == 0:
        for group in range(groups):
            for row in range(len(x)):
                bounds[group, row] = 0
    else:
        _loosen(labels, centers.drift, bounds, least)
        opened = _list_unproven(bounds, least, np.int64(0), len(x), rows)
        if groups > 1:  # One exact distance may spare a row some groups, or all.
            unproven, opened, scale = opened, 0, centers.axes[1, 0] * np.float64(UP)
            for place in range(unproven):
                at = np.int64(rows[place])
                own = np.int64(labels[at])
                bounds[groups, at] = np.sqrt(squared_distance(x, at, centers.exact, own)) * scale
                if bounds[groups, at] >= least[0, at]:
                    rows[opened], bounds[own >> centers.group_bits, at] = at, 0
                    opened += 1
    return opened


@spliced_kernel
def _merge_findings(group: int, listed: int, bounds: Floats, scratch: _Scratch) -> None:
    """Fold what was found in one group into its rows' best and second-best so far."""
    findings, standing = scratch.findings, scratch.standing
    for turn in range(listed):
        row = np.uintp(scratch.rows[turn])
        place, lower = np.uintp(scratch.places[row]), findings[BEST_LOWER, turn]
        bounds[group, row] = lower
        if findings[BEST_UPPER, turn] < standing[BEST_UPPER, place]:
            if findings[SECOND_LOWER, turn] > standing[BEST_LOWER, place]:
                findings[SECOND_LOWER, turn] = standing[BEST_LOWER, place]
                findings[SECOND, turn] = standing[BEST, place]
            for finding in range(len(standing)):
                standing[finding, place] = findings[finding, turn]
        elif lower < standing[SECOND_LOWER, place]:
            standing[SECOND_LOWER, place], standing[SECOND, place] = lower, findings[BEST, turn]


@spliced_kernel
def _screen(x: Floats, opened: int, centers: _Centers, bounds: Floats, scratch: _Scratch) -> None:
    """Fill in the open rows' standing, from the groups that their bounds do not rule out."""
    groups, size, standing = len(bounds) - 1, 1 << centers.group_bits, scratch.standing
    rows, findings, listed = scratch.open_rows, standing, opened
    if groups > 1:
        for place in range(opened):
            scratch.places[np.uintp(rows[place])] = place
            standing[BEST_UPPER, place] = standing[BEST_LOWER, place] = np.inf
            standing[SECOND_LOWER, place], standing[BEST, place] = np.inf, 0
        rows, findings = scratch.rows, scratch.findings
    for group in range(groups):
        if groups > 1:
            listed = _list_unproven(bounds, bounds, group, len(x), rows)
        for padding in range(listed, listed + TILE_ROWS):
            rows[padding] = 0
        for first in range(0, listed, TILE_ROWS):
            fill_tile(x, rows, first, centers.axes, scratch.tile)
            screen_tile(scratch.tile, centers.packed, group * size, size, findings, first)
        if groups > 1:
            _merge_findings(group, listed, bounds, scratch)


@spliced_kernel
def _settle(
    x: Floats, row: Index, centers: _Centers, bounds: Floats, standing: Floats, place: int
) -> None:
    """Decide a close call by exact distances to every group that may hold the nearest centre."""
    groups, bits = len(bounds) - 1, centers.group_bits
    reach = min(bounds[groups, row], standing[BEST_UPPER, place]) if groups > 1 else np.inf
    least = second = np.inf
    best = rival = 0
    for group in range(groups):
        if not bounds[group, row] > reach:
            for center in range(group << bits, min(len(centers.exact), (group + 1) << bits)):
                distance = squared_distance(x, row, centers.exact, center)
                if distance < least:
                    least, second, best, rival = distance, least, center, best
                elif distance < second:
                    second, rival = distance, center
    lower = min(np.sqrt(second) * centers.axes[1, 0] * DOWN, 1e30)
    for group in range(groups):
        if not bounds[group, row] > reach:
            bounds[group, row] = lower
    standing[BEST_UPPER, place] = np.sqrt(least) * centers.axes[1, 0] * UP
    standing[SECOND_LOWER, place], standing[BEST, place], standing[SECOND, place] = (
        lower,
        best,
        rival,
    )


@spliced_kernel
def _conclude(
    x: Floats, opened: int, centers: _Centers, bounds: Floats, scratch: _Scratch, labels: Ints
) -> None:
    """Give the open rows their labels and new bounds."""
    standing, upper = scratch.standing, np.uintp(len(bounds) - 1)
    for first in range(0, opened, LANES):
        best_upper = simd.load(standing, BEST_UPPER * standing.shape[1] + first)
        is_clear = best_upper < simd.load(standing, SECOND_LOWER * standing.shape[1] + first)
        close_calls = ~simd.mask_bits(is_clear) & (1 << min(LANES, opened - first)) - 1
        while close_calls:
            place = first + simd.lowest_bit(close_calls)
            _settle(x, np.int64(scratch.open_rows[place]), centers, bounds, standing, place)
            close_calls &= close_calls - 1
    if opened == len(x) and upper == 1:  # The same in a form that the compiler vectorises.
        for at in range(opened):
            labels[at] = np.int32(standing[BEST, at])
            bounds[0, at], bounds[1, at] = standing[SECOND_LOWER, at], standing[BEST_UPPER, at]
    else:
        for place in range(opened):
            row = np.uintp(scratch.open_rows[place])
            labels[row] = best = np.int32(standing[BEST, place])
            bounds[upper, row] = standing[BEST_UPPER, place]
            bounds[np.uintp(best >> centers.group_bits), row] = standing[SECOND_LOWER, place]


@lean_kernel
def _label_rows(
    all_x: Floats, start: int, stop: int, centers: _Centers, all_bounds: Floats, scratch: _Scratch,
    answers: Answers,
) -> None:  # fmt: skip
    """Label rows `start` to `stop`, a chunk at a time. See `Labeller.label`."""
    all_labels, distances, rivals, spans = answers
    chunk, unit = all_bounds.shape[2], 1 / np.float64(centers.axes[1, 0])
    for begin in range(start, stop, chunk):
        x, labels = all_x[begin : begin + chunk], all_labels[begin : begin + chunk]
        bounds = all_bounds[begin // chunk % len(all_bounds)]
        opened = _open_rows(x, labels, centers, bounds, scratch)
        _screen(x, opened, centers, bounds, scratch)
        _conclude(x, opened, centers, bounds, scratch, labels)
        for place in range(opened if len(rivals) else 0):
            at = np.uintp(begin + scratch.open_rows[place])
            rivals[at] = min(np.int32(scratch.standing[SECOND, place]), len(centers.exact) - 1)
            spans[0, at] = scratch.standing[BEST_UPPER, place] * unit
            spans[1, at] = scratch.standing[SECOND_LOWER, place] * unit
        for place in range(opened if len(distances) else 0):
            row = np.int64(scratch.open_rows[place])
            own = squared_distance(x, row, centers.exact, np.int64(labels[row]))
            distances[np.uintp(begin + row)] = own
