"""Nearest centres by measuring every distance, for work too small to repay any preparation."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Index, Ints
from service.core.distance.pair import squared_distance
from service.core.runtime import parallel
from service.core.runtime.compiler import inline_kernel, lean_kernel

UNLABELLED = -1

_BLOCK_WORK = 250_000


class Answers(NamedTuple):
    """Where a labelling writes. What is not wanted is empty."""

    labels: Ints  # (n,) int32
    distances: Floats = np.empty(0)  # (n,) exact, and squared
    rivals: Ints = np.empty(0, np.int32)  # (n,) the second-nearest centre, or one about as near
    spans: Floats = np.empty((2, 0))  # (2, n) about the distances to both; comes with `rivals`


def direct_work(n: int, d: int, k: int) -> float:
    """The work of `label_directly`."""
    return n * k * (d + 14) / 7


def label_directly(x: Floats, centers: Floats, answers: Answers) -> None:
    """Fill in the answers for every row."""
    rows = int(_BLOCK_WORK / direct_work(1, x.shape[1], len(centers))) + 1
    parallel.map_blocks(lambda a, b: _label_rows(x, a, b, centers, answers), len(x), rows, 16)


@inline_kernel
def two_nearest(
    x: Floats, row: Index, centers: Floats, first: Index, last: Index
) -> tuple[int, float, int, float]:
    """The nearest of `centers[first:last]` and its distance², then the same for the next.

    Ties go to the lowest index.
    """
    best = rival = int(first)
    least = second = np.inf
    for center in range(first, last):
        distance = squared_distance(x, row, centers, center)
        rival = best if distance < least else center if distance < second else rival
        best = center if distance < least else best
        least, second = min(least, distance), min(second, max(least, distance))
    return best, least, rival, second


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
