"""Nearest centres by measuring every distance, for work too small to repay any preparation.

That is so for few rows, and for any number of narrow rows with few centres.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import LANES, squared_distance
from service.core.runtime import parallel, simd
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import inline_kernel, lean_kernel

UNLABELLED = -1

_BLOCK_WORK = 250_000
_TILE_ROWS = 128
_FOUND = 4  # values for each row, as `two_nearest` returns them


class Answers(NamedTuple):
    """Where a labelling writes. What is not wanted is empty."""

    labels: Ints  # (n,) int32
    distances: Floats = np.empty(0)  # (n,) exact, and squared
    rivals: Ints = np.empty(0, np.int32)  # (n,) the second-nearest centre, or one about as near
    spans: Floats = np.empty((2, 0))  # (2, n) about the distances to both; comes with `rivals`


def direct_work(n: int, d: int, k: int) -> float:
    """The work of `label_directly`."""
    if _is_tiled(n, d):
        return n * (d + 1 + k * (d + 2) / LANES) / 2
    return n * k * (d + 14) / 7


def beats_screening(n: int, d: int, k: int) -> bool:
    """Whether this way is the quickest even for many rows."""
    return k <= (2 * LANES if _is_tiled(n, d) else 1)


def label_directly(x: Floats, centers: Floats, answers: Answers) -> None:
    """Fill in the answers for every row."""
    n = len(x)
    rows = int(_BLOCK_WORK * n / max(1, direct_work(n, x.shape[1], len(centers)))) + 1
    parallel.map_blocks(partial(label_block, x, centers, answers), n, rows, 16)


def label_block(x: Floats, centers: Floats, answers: Answers, start: int, stop: int) -> None:
    """Fill in the answers for rows `start` to `stop`."""
    if _is_tiled(*x.shape):
        tile = aligned_full((_FOUND + x.shape[1], _TILE_ROWS), 0.0)
        _label_tiles(x, start, stop, centers, answers, tile)
    else:
        _label_rows(x, start, stop, centers, answers)


def _is_tiled(n: int, d: int) -> bool:
    """`squared_distance` sums narrow rows in column order, which tiles can match to the bit."""
    return d < 2 * LANES and n >= 4 * _TILE_ROWS


@inline_kernel
def two_nearest(
    x: Floats, row: Index, centers: Floats, first: Index, last: Index
) -> tuple[int, float, int, float]:
    """The nearest of `centers[first:last]` and its distance², then the same for the next.

    Ties go to the lowest index.
    """
    # In vectors, since the compiler would turn a choice between scalars into a branch.
    found = _unranked(first)
    for center in range(first, last):
        found = _ranked(found, simd.splat(squared_distance(x, row, centers, center)), center)
    best, least, rival, second = found
    return (
        int(simd.first_lane(best)), simd.first_lane(least),
        int(simd.first_lane(rival)), simd.first_lane(second),
    )  # fmt: skip


@inline_kernel
def _unranked(first: Index) -> Any:
    """What `_ranked` starts from."""
    number, far = simd.splat(np.float64(first)), simd.splat(np.inf)
    return number, far, number, far


@inline_kernel
def _ranked(found: Any, distance: Any, center: Index) -> Any:
    """The vectors of what `two_nearest` has `found`, with one more centre taken into account."""
    (best, least, rival, second), number = found, simd.splat(np.float64(center))
    is_best = distance < least
    return (
        simd.select(is_best, number, best),
        simd.minimum(distance, least),
        simd.select(is_best, best, simd.select(distance < second, number, rival)),
        simd.minimum(simd.maximum(distance, least), second),
    )


@inline_kernel
def record(answers: Answers, row: int, found: tuple[int, float, int, float]) -> None:
    """Write what `two_nearest` found for a row."""
    (best, least, rival, second), at = found, np.uintp(row)
    answers.labels[at] = best
    if len(answers.distances):
        answers.distances[at] = least
    if len(answers.rivals):
        answers.rivals[at] = rival
        answers.spans[0, at], answers.spans[1, at] = np.sqrt(least), np.sqrt(second)


@lean_kernel
def _label_rows(x: Floats, start: int, stop: int, centers: Floats, answers: Answers) -> None:
    """Label rows `start` to `stop` by their distances to all centres."""
    for row in range(start, stop):
        record(answers, row, two_nearest(x, row, centers, np.int64(0), len(centers)))


@lean_kernel
def _label_tiles(
    x: Floats, start: int, stop: int, centers: Floats, answers: Answers, tile: Floats
) -> None:
    """`_label_rows` to the bit, with one row to a lane. `tile` holds findings, then the columns."""
    d, labels, distances = x.shape[1], answers.labels, answers.distances
    for first in range(start, stop, _TILE_ROWS):
        count, begin = np.uintp(min(_TILE_ROWS, stop - first)), np.uintp(first)
        for column in range(d):
            for row in range(count):
                tile[np.uintp(_FOUND + column), row] = x[begin + row, np.uintp(column)]
        for lane in range(0, np.int64(count), LANES):
            _rank_centers(tile, lane, centers)
        if len(answers.rivals):
            for row in range(count):
                found = int(tile[0, row]), tile[1, row], int(tile[2, row]), tile[3, row]
                record(answers, first + int(row), found)
        else:  # The same in a form that the compiler vectorises.
            for row in range(count):
                labels[begin + row] = np.int32(tile[0, row])
            for row in range(count if len(distances) else np.uintp(0)):
                distances[begin + row] = tile[1, row]


@inline_kernel
def _rank_centers(tile: Floats, lane: int, centers: Floats) -> None:
    """`two_nearest` for a vector of the tile's rows."""
    k, d = centers.shape
    found = _unranked(np.int64(0))
    for center in range(k):
        distance = simd.splat(0.0)
        for column in range(d):
            values = simd.load(tile, (_FOUND + column) * _TILE_ROWS + lane)
            gap = values - simd.load_splat(centers, center * d + column)
            distance = distance + gap * gap
        found = _ranked(found, distance, center)
    for place in range(_FOUND):
        simd.store(tile, place * _TILE_ROWS + lane, found[place])
