"""What describes clusters: their spread, their typical rows, and how far features vary."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import map_labels
from service.core.runtime import parallel
from service.core.runtime.alignment import aligned_full
from service.core.runtime.compiler import lean_kernel

_SAMPLE_VALUES = 2**16
_SAMPLE_LEAST_ROWS = 256
_BLOCK_VALUES = 2**18
_GOLDEN = 0x9E3779B9  # the golden ratio's fraction, in 32 bits
_ROUNDING = 1e-11


class Contrast(NamedTuple):
    overall: Floats  # (d,) means
    spread: Floats  # (d,) standard deviations
    deviations: Floats  # (k, d) gaps from `overall`, in standard deviations; 0 where unknown


def summarize_distances(
    labels: Ints, distances: Floats | None, chosen: Ints, sizes: Ints, count: int
) -> tuple[Floats, Ints]:
    """For the `chosen` clusters: the root mean square distance, and the `count` nearest rows.

    Ties go to the earlier row, and without distances all rows tie. -1 pads a small cluster.
    """
    slots = np.full(len(sizes), -1, np.int32)
    slots[chosen] = np.arange(len(chosen))
    labels = labels.astype(np.int32, copy=False)
    distances = np.zeros(len(labels)) if distances is None else np.asarray(distances, np.float64)

    def rank(start: int, stop: int) -> tuple[Floats, Ints, Floats]:
        squares = aligned_full((len(chosen),), 0.0)
        nearest, least = np.full((len(chosen), count), -1), np.full((len(chosen), count), np.nan)
        _rank_rows(labels, distances, start, stop, slots, squares, nearest, least)
        return squares, nearest, least

    squares, nearest, least = zip(*map_labels(rank, len(labels), len(chosen)), strict=True)
    typical = nearest[0]
    if len(nearest) > 1:
        order = np.hstack(least).argsort(kind="stable")[:, :count]
        typical = np.take_along_axis(np.hstack(nearest), order, axis=1)
    return np.sqrt(sum(squares) / sizes[chosen]), typical


def pool_others(labels: Ints, sizes: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Labels and sizes with the `chosen` clusters first, and all others as one last."""
    groups = np.full(len(sizes) + 1, len(chosen), np.int32)
    groups[chosen], groups[-1] = np.arange(len(chosen)), -1
    return groups.take(labels), np.append(sizes[chosen], sizes.sum() - sizes[chosen].sum())


def contrast(x: Floats, labels: Ints, means: Floats, sizes: Ints) -> Contrast:
    """How the clusters' `means` stand out from all clustered rows. NaN cells are skipped.

    The mean and the variance between clusters come from `means`. On large data, the variance
    within clusters comes from one row of each stretch.
    """
    means = np.ascontiguousarray(means, np.float64)
    is_known, weights = means == means, sizes.astype(np.float64)
    total = np.maximum(weights @ is_known, 1)
    overall = weights @ np.where(is_known, means, 0) / total
    gaps = np.where(is_known, means - overall, 0)
    within = _variance_within(x, labels.astype(np.int32, copy=False), means)
    spread = np.sqrt(weights @ gaps**2 / total + within)
    varies = spread > _ROUNDING * np.abs(overall)  # A constant column's means differ by rounding.
    gaps /= np.where(varies, spread, np.inf)
    return Contrast(overall, spread * varies, gaps)


def _variance_within(x: Floats, labels: Ints, means: Floats) -> Floats:
    n, d = x.shape
    step = max(1, n // max(_SAMPLE_VALUES // d, _SAMPLE_LEAST_ROWS))

    def add_up(start: int, stop: int) -> Floats:
        totals = np.zeros((2, d))
        _add_squares(x, labels, start, stop, step, means, totals[0], totals[1])
        return totals

    squares, counts = parallel.sum_blocks(add_up, n // step, _BLOCK_VALUES // d + 1)
    variance: Floats = squares / np.maximum(counts, 1)
    return variance


@lean_kernel
def _add_squares(
    x: Floats, labels: Ints, start: int, stop: int, step: int,
    means: Floats, squares: Floats, counts: Floats,
) -> None:  # fmt: skip
    """Per column, sum and count rows' squared gaps from their cluster's mean.

    One row is taken from each stretch of `step`, from stretch `start` to `stop`. Its place moves by
    the golden ratio, which cannot fall in with a period in the data.
    """
    for stretch in range(start, stop):
        row = stretch * step + ((stretch * _GOLDEN & 0xFFFFFFFF) * step >> 32)
        label = labels[row]
        if label >= 0:
            for column in range(x.shape[1]):
                gap = x[row, column] - means[label, column]
                squares[column] += gap * gap if gap == gap else 0.0
                counts[column] += gap == gap


@lean_kernel
def _rank_rows(
    labels: Ints, distances: Floats, start: int, stop: int,
    slots: Ints, squares: Floats, nearest: Ints, least: Floats,
) -> None:  # fmt: skip
    """Per slot, sum the squared distances and keep the nearest rows, by insertion sort.

    `least` has the distances of `nearest`, and NaN where a place is still free.
    """
    last = nearest.shape[1] - 1
    for row in range(np.uintp(start), np.uintp(stop)):
        if labels[row] < 0 or slots[np.uintp(labels[row])] < 0:
            continue
        slot, distance = np.uintp(slots[np.uintp(labels[row])]), distances[row]
        squares[slot] += distance * distance
        if not distance >= least[slot, np.uintp(last)]:
            place = last
            while place > 0 and not distance >= least[slot, place - 1]:
                least[slot, place] = least[slot, place - 1]
                nearest[slot, place] = nearest[slot, place - 1]
                place -= 1
            least[slot, place], nearest[slot, place] = distance, row
