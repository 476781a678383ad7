"""What describes clusters: their spread, their typical rows, and how far features vary."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.runtime.compiler import kernel

_SAMPLE_VALUES = 2**16
_SAMPLE_LEAST_ROWS = 256
_GOLDEN = 0.6180339887498949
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
    squares, nearest = np.zeros(len(chosen)), np.full((len(chosen), count), -1)
    distances = np.zeros(len(labels)) if distances is None else np.asarray(distances, np.float64)
    _rank_rows(
        labels.astype(np.int32, copy=False),
        distances,
        slots,
        squares,
        nearest,
        np.full(nearest.shape, np.inf),
    )
    return np.sqrt(squares / sizes[chosen]), nearest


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

    step = max(1, len(x) // max(_SAMPLE_VALUES // x.shape[1], _SAMPLE_LEAST_ROWS))
    squares, counts = np.zeros((2, x.shape[1]))
    _add_squares(x, labels.astype(np.int32, copy=False), step, means, squares, counts)
    spread = np.sqrt(weights @ gaps**2 / total + squares / np.maximum(counts, 1))
    varies = spread > _ROUNDING * np.abs(overall)  # A constant column's means differ by rounding.
    return Contrast(overall, spread * varies, gaps / np.where(varies, spread, np.inf))


@kernel
def _add_squares(
    x: Floats, labels: Ints, step: int, means: Floats, squares: Floats, counts: Floats
) -> None:
    """Per column, sum and count rows' squared gaps from their cluster's mean.

    One row of each `step` is taken. Its place moves by the golden ratio, which cannot fall in with
    a period in the data.
    """
    for stretch in range(len(x) // step):
        row = stretch * step + int(stretch * _GOLDEN % 1 * step)
        label = labels[row]
        if label >= 0:
            for column in range(x.shape[1]):
                gap = x[row, column] - means[label, column]
                squares[column] += gap * gap if gap == gap else 0.0
                counts[column] += gap == gap


@kernel
def _rank_rows(
    labels: Ints, distances: Floats, slots: Ints, squares: Floats, nearest: Ints, least: Floats
) -> None:
    """Per slot, sum the squared distances and keep the nearest rows, by insertion sort."""
    last = nearest.shape[1] - 1
    for row in range(len(labels)):
        if labels[row] < 0 or slots[labels[row]] < 0:
            continue
        slot, distance = slots[labels[row]], distances[row]
        squares[slot] += distance * distance
        if distance < least[slot, last] or nearest[slot, last] < 0:
            place = last
            while place > 0 and (distance < least[slot, place - 1] or nearest[slot, place - 1] < 0):
                least[slot, place] = least[slot, place - 1]
                nearest[slot, place] = nearest[slot, place - 1]
                place -= 1
            least[slot, place], nearest[slot, place] = distance, row
