"""Exact nearest-centre labels, with distance bounds that spare most of the work next time.

Each row keeps an upper bound on the distance to its own centre, and for each group of centres a
lower bound on the distance to the others. With one group this is Hamerly's algorithm (SDM 2010),
with several it is Yinyang k-means (Ding et al., ICML 2015). Rows that the bounds leave open are
screened in float32, and close calls are settled in float64.
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.budgets import BOUND_BYTES
from service.core.kmeans.exact import squared_distance
from service.core.kmeans.screening import (
    FINDINGS,
    FIRST_LOWER,
    FIRST_TAG,
    FIRST_UPPER,
    SECOND_LOWER,
    SECOND_TAG,
    TILE_ROWS,
    Frame,
    fill_tile,
    in_range,
    screen_tile,
)
from service.core.runtime import parallel
from service.core.runtime.compiler import inline_kernel, kernel

_CHUNK_ROWS = 1024
_BLOCK_WORK = 6_000_000  # Multiply-adds that are worth a thread hand-off.
_UP, _DOWN = np.float32(1 + 2.0**-22), np.float32(1 - 2.0**-22)  # Bounds are rounded outwards.

# The rows of the scratch arrays, which hold one column for each row of a chunk.
_BEST_UPPER, _BEST_LOWER, _GROUP_SECOND, _RIVAL_LOWER = range(4)
_BEST, _RIVAL = range(2)

_NO_INTS, _NO_DRIFT = np.empty(0, np.int32), np.empty(0, np.float32)
_NO_DISTANCES, _NO_SPANS = np.empty(0), np.empty((2, 0))


class Labeller:
    """Labels the rows of `x` by their nearest centre; ties go to the lowest index.

    With `keep_bounds`, it follows the same centres as they move and skips what it can prove.
    """

    def __init__(self, x: Floats, centers: Floats, *, keep_bounds: bool = False) -> None:
        (n, d), k = x.shape, len(centers)
        self._x = x
        self._frame = Frame.around(x, centers)
        self._group_size = _group_size(n, d, k, keep_bounds)
        self._chunk = min(_CHUNK_ROWS, 64 * (n // 512 + 1))
        self._upper = np.empty(n if keep_bounds else 0, np.float32)
        chunks = -(-n // self._chunk) if keep_bounds else 0
        self._lower = np.empty((chunks, -(-k // self._group_size), self._chunk), np.float32)
        self._followed: Floats | None = None

    def label(
        self,
        centers: Floats,
        labels: Ints,
        *,
        distances: Floats = _NO_DISTANCES,
        rivals: Ints = _NO_INTS,
        spans: Floats = _NO_SPANS,
    ) -> None:
        """Write `labels`, which must hold the last call's answer if bounds are kept.

        `distances` gets the exact squared distances. If no bounds are kept, `rivals` can get each
        row's second-nearest centre and `spans` (2, n) the estimated distances to both.
        """
        x, packed = self._x, self._frame.pack(centers)
        if not in_range(packed):
            self._frame, self._followed = Frame.around(x, centers), None
            packed = self._frame.pack(centers)
        drift = self._drift(centers)

        def label_block(start: int, stop: int) -> None:
            _label_rows(
                x, start, stop, centers, packed, self._frame.axes, self._group_size,
                drift, self._upper, self._lower, labels, distances, rivals, spans,
            )  # fmt: skip

        chunk_work = self._chunk * (len(centers) + 16) * (x.shape[1] + 8)
        parallel.map_blocks(label_block, len(x), self._chunk * (_BLOCK_WORK // chunk_work + 1))

    def _drift(self, centers: Floats) -> Floats:
        """How far each centre has moved since the last call, then the most in each group."""
        before = self._followed
        if len(self._upper):
            self._followed = centers.copy()
        if before is None:
            return _NO_DRIFT
        shift = (centers - before) * self._frame.scale
        each = np.sqrt(np.einsum("ij,ij->i", shift, shift))
        most = np.maximum.reduceat(each, np.arange(0, len(each), self._group_size))
        return np.minimum(np.concatenate([each, most]), 1e30).astype(np.float32) * _UP


def _group_size(n: int, d: int, k: int, keep_bounds: bool) -> int:
    """Small groups prune best, but each costs a copy of the row and a bound's upkeep."""
    size = 32 if keep_bounds else 128
    while size * d < 2048 or (keep_bounds and 4 * n * (k // size) > BOUND_BYTES):
        size *= 2
    return min(size, max(4, 1 << (k - 1).bit_length()))


@inline_kernel
def _loosen(
    labels: Ints, start: int, count: int, drift: Floats, upper: Floats, lower: Floats, least: Floats
) -> None:
    """Widen a chunk's bounds by the centres' drift, and note each row's least lower bound."""
    for row in range(count):
        upper[row] = (upper[row] + drift[np.uintp(labels[np.uintp(start + row)])]) * _UP
        least[row] = np.inf
    for group in range(len(lower)):
        moved = drift[len(drift) - len(lower) + group]
        for row in range(count):
            bound = (lower[group, row] - moved) * _DOWN
            lower[group, row] = bound
            least[row] = bound if bound < least[row] else least[row]


@kernel
def _merge_findings(
    findings: Floats,
    tags: Ints,
    rows: Ints,
    first: int,
    count: int,
    group: int,
    group_size: int,
    lower: Floats,
    standing: Floats,
    leaders: Ints,
) -> None:
    """Fold what one tile found in one group into its rows' best and second-best so far."""
    base, mask = group * group_size, group_size - 1
    for lane in range(count):
        row = np.uintp(rows[np.uintp(first + lane)])
        bound, center = findings[FIRST_LOWER + lane], base + (tags[FIRST_TAG + lane] & mask)
        lower[np.uintp(group), row] = bound
        if findings[FIRST_UPPER + lane] < standing[_BEST_UPPER, row]:
            second = findings[SECOND_LOWER + lane]
            if second <= standing[_BEST_LOWER, row]:
                standing[_RIVAL_LOWER, row] = second
                leaders[_RIVAL, row] = base + (tags[SECOND_TAG + lane] & mask)
            else:
                standing[_RIVAL_LOWER, row] = standing[_BEST_LOWER, row]
                leaders[_RIVAL, row] = leaders[_BEST, row]
            standing[_BEST_UPPER, row] = findings[FIRST_UPPER + lane]
            standing[_BEST_LOWER, row], standing[_GROUP_SECOND, row] = bound, second
            leaders[_BEST, row] = center
        elif bound < standing[_RIVAL_LOWER, row]:
            standing[_RIVAL_LOWER, row], leaders[_RIVAL, row] = bound, center


@kernel
def _settle(
    x: Floats, start: int, row: int, centers: Floats, group_size: int, scale: float,
    reach: float, upper: Floats, lower: Floats, leaders: Ints,
) -> None:  # fmt: skip
    """Decide a close call by exact distances to every group that may lie within `reach`."""
    least = second = np.inf
    best = rival = 0
    for group in range(len(lower)):
        if not lower[group, row] > reach:
            for center in range(group * group_size, min(len(centers), (group + 1) * group_size)):
                distance = squared_distance(x, start + row, centers, center)
                if distance < least:
                    least, second, best, rival = distance, least, center, best
                elif distance < second:
                    second, rival = distance, center
    for group in range(len(lower)):
        if not lower[group, row] > reach:
            lower[group, row] = min(np.sqrt(second) * scale * _DOWN, 1e30)
    upper[row] = np.sqrt(least) * scale * _UP
    leaders[_BEST, row], leaders[_RIVAL, row] = best, rival


@kernel
def _label_rows(
    x: Floats, start: int, stop: int, centers: Floats, packed: Floats, axes: Floats,
    group_size: int, drift: Floats, all_upper: Floats, all_lower: Floats,
    labels: Ints, distances: Floats, rivals: Ints, spans: Floats,
) -> None:  # fmt: skip
    """Label rows `start` to `stop`, chunk by chunk. An empty `drift` means a fresh start."""
    groups, chunk = all_lower.shape[1:]
    scale, shift = np.float64(axes[1, 0]), round(np.log2(group_size))
    unit = 1 / scale
    tile = np.empty(x.shape[1] * TILE_ROWS, np.float32)
    findings = np.empty(FINDINGS, np.float32)
    tags = findings.view(np.int32)
    upper, least = np.empty(chunk, np.float32), np.empty(chunk, np.float32)
    lower, standing = np.empty((groups, chunk), np.float32), np.empty((4, chunk), np.float32)
    leaders = np.empty((2, chunk), np.int32)
    open_rows, rows = np.empty(chunk + 1, np.int32), np.empty(chunk + TILE_ROWS, np.int32)

    for begin in range(start, stop, chunk):
        count = min(chunk, stop - begin)
        if len(all_upper):
            upper, lower = all_upper[begin : begin + count], all_lower[begin // chunk]
        if len(drift):
            _loosen(labels, begin, count, drift, upper, lower, least)
        else:
            for row in range(count):
                upper[row], least[row] = np.inf, 0.0

        opened = 0
        for row in range(count):
            open_rows[np.uintp(opened)] = row
            opened += upper[row] >= least[row]
        if len(drift) and groups > 1:
            unproven, opened = opened, 0
            for place in range(unproven):
                row = np.int64(open_rows[place])
                own = squared_distance(x, begin + row, centers, np.int64(labels[begin + row]))
                upper[row] = np.sqrt(own) * scale * _UP
                open_rows[opened] = row
                opened += upper[row] >= least[row]
        for place in range(opened):
            at = np.uintp(open_rows[place])
            standing[_BEST_UPPER, at] = standing[_BEST_LOWER, at] = np.inf
            standing[_RIVAL_LOWER, at], leaders[_BEST, at] = np.inf, 0

        for group in range(groups):
            listed = 0
            if len(drift) and groups > 1:
                for place in range(opened):
                    at = np.uintp(open_rows[place])
                    rows[np.uintp(listed)] = at
                    is_own = labels[np.uintp(begin) + at] >> shift == group
                    listed += is_own | (lower[group, at] <= upper[at])
            else:
                listed = opened
                for place in range(opened):
                    rows[place] = open_rows[place]
            for place in range(listed, listed + TILE_ROWS):
                rows[place] = rows[0]
            for first in range(0, listed, TILE_ROWS):
                fill_tile(x, begin, rows, first, axes, tile)
                screen_tile(tile, packed, group, group_size, findings)
                filled = min(TILE_ROWS, listed - first)
                _merge_findings(
                    findings, tags, rows, first, filled, group, group_size, lower, standing, leaders
                )

        for place in range(opened):
            at = np.uintp(open_rows[place])
            reach = standing[_BEST_UPPER, at]
            if reach < standing[_RIVAL_LOWER, at]:
                upper[at] = reach
                lower[np.uintp(leaders[_BEST, at] >> shift), at] = standing[_GROUP_SECOND, at]
            else:
                reach = min(reach, upper[at])
                _settle(
                    x, begin, np.int64(at), centers, group_size, scale, reach, upper, lower, leaders
                )
            labels[np.uintp(begin) + at] = leaders[_BEST, at]
        if len(rivals):
            for row in range(count):
                at, rival = np.uintp(begin + row), min(leaders[_RIVAL, row], len(centers) - 1)
                rivals[at], spans[0, at] = rival, upper[row] * unit
                spans[1, at] = lower[np.uintp(rival >> shift), row] * unit
        if len(distances):
            for row in range(begin, begin + count):
                own = squared_distance(x, row, centers, np.int64(labels[np.uintp(row)]))
                distances[np.uintp(row)] = own
