"""Means and scatter matrices, of all rows or per label, in one threaded pass.

Rows are measured from a provisional centre, the mean of a few of them, and the sums are then
corrected to the true mean (Chan, Golub and LeVeque 1983, the shifted-data algorithm). A constant
column has exactly its value as mean and exactly zero scatter.
"""

import math
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.blocks import block_limit
from service.core.covariance.tiles import (
    PANEL,
    TILE_ROWS,
    add_products,
    add_squares,
    pack_deviations,
    padded_width,
)
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel, lean_kernel

_CENTER_SAMPLE = 128
_HAND_OFF_PRODUCTS = 2**24
_FOLDED_VALUES = 2**17


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """Sizes, means and scatter Σ (x − mean)(x − mean)ᵀ. An empty group is all zeros."""

    counts: Ints  # (k,)
    means: Floats  # (k, d)
    scatters: Floats  # (k, d, d); the first axis is 1 if pooled, the last is absent if diagonal


def moments(
    x: Floats,
    labels: Ints | None = None,
    k: int = 1,
    *,
    diagonal: bool = False,
    pooled: bool = False,
    progress: Progress = unwatched,
) -> Moments:
    """The moments of each of `k` labels, or of all rows as one group. Label -1 is left out.

    `diagonal` keeps only each column's own sum of squares. `pooled` adds the groups' scatters
    into one, the within-cluster scatter, without ever holding k matrices.
    """
    columns = x.shape[1]
    rows, bounds = group_rows(len(x), labels, k)
    centers = np.zeros((k, padded_width(columns)))
    _sample_means(x, rows, bounds, centers)
    totals, scatters = _sum_blocks(x, rows, bounds, centers, diagonal, pooled, progress)

    counts = bounds[1:] - bounds[:-1]
    totals = totals[:, :columns]
    shifts = totals / np.maximum(counts, 1)[:, None]
    if diagonal:
        scatters = np.maximum(scatters[:, 0, :columns] - totals * shifts, 0.0)
        scatters = scatters.sum(axis=0, keepdims=True) if pooled else scatters
    else:
        about_centers, scatters = scatters, np.empty((len(scatters), columns, columns))
        _recenter(about_centers, np.ascontiguousarray(totals), shifts, scatters)
    return Moments(counts, centers[:, :columns] + shifts, scatters)


def covariance(x: Floats) -> Floats:
    """The (d, d) covariance of all rows, divided by n."""
    matrix: Floats = moments(x).scatters[0] / len(x)
    return matrix


def covariance_root(x: Floats) -> tuple[Floats, Floats]:
    """The mean, and an (n − 1, d) root R of the covariance RᵀR.

    The n deviations add up to zero, so a reflection folds the first into the others.
    """
    n, d = x.shape
    mean, root = np.empty(d), np.empty((n - 1, d))

    def fold(start: int, stop: int) -> None:
        gaps = np.subtract(x[1:, start:stop], x[0, start:stop], dtype=np.float64)
        shift = gaps.sum(axis=0) / n
        gaps -= shift / (1 + 1 / math.sqrt(n))
        np.multiply(gaps, 1 / math.sqrt(n), out=root[:, start:stop])
        mean[start:stop] = x[0, start:stop] + shift

    parallel.map_blocks(fold, d, max(64, _FOLDED_VALUES // n))
    return mean, root


def overall_mean(groups: Moments) -> tuple[Floats, Floats]:
    """The mean of all rows, and each group's offset from it: exactly 0 in a constant column."""
    gaps = groups.means - groups.means[0]
    shift = groups.counts @ gaps / groups.counts.sum()
    return groups.means[0] + shift, gaps - shift


def group_rows(count: int, labels: Ints | None, k: int) -> tuple[Ints, Ints]:
    """Rows ordered by label, and where each label starts. No rows stands for all, in order."""
    if labels is None:
        return np.empty(0, np.intp), np.array([0, count], np.intp)
    rows, bounds = np.empty(count, np.intp), np.zeros(k + 2, np.intp)
    _sort_by_label(np.require(labels, np.int32, ["C", "W"]), rows, bounds)
    return rows, bounds[:-1]


@lean_kernel
def _sort_by_label(labels: Ints, rows: Ints, bounds: Ints) -> None:
    """A counting sort. It leaves in `bounds`, which are zero, where each label from -1 ends."""
    for label in labels:
        bounds[np.uintp(label + 2)] += 1
    for label in range(1, len(bounds)):
        bounds[label] += bounds[label - 1]
    for row in range(len(labels)):
        slot = np.uintp(labels[row] + 1)
        rows[np.uintp(bounds[slot])] = row
        bounds[slot] += 1


def _sum_blocks(
    x: Floats,
    rows: Ints,
    bounds: Ints,
    centers: Floats,
    diagonal: bool,
    pooled: bool,
    progress: Progress,
) -> tuple[Floats, Floats]:
    """Sums of deviations from `centers`, and of their products or squares."""
    k, width = centers.shape
    shape = (1 if diagonal else width, width)
    shared = pooled and not diagonal
    count = int(bounds[-1] - bounds[0])
    finished: list[int] = []

    def sum_block(start: int, stop: int) -> tuple[slice, Floats, Floats]:
        cuts = np.minimum(np.maximum(bounds, bounds[0] + start), bounds[0] + stop)
        present = (cuts[1:] > cuts[:-1]).nonzero()[0]
        groups = slice(present[0], present[-1] + 1)
        totals = np.zeros((groups.stop - groups.start, width))
        scatters = np.zeros((1 if shared else len(totals), *shape))
        _accumulate(x, rows, cuts[groups.start :], centers[groups], totals, scatters)
        finished.append(stop - start)
        progress(sum(finished) / count)
        return groups, totals, scatters

    totals, scatters = np.zeros((k, width)), np.zeros((1 if shared else k, *shape))
    # A block must outweigh both a thread hand-off and the clearing of its own sums.
    least_rows = TILE_ROWS * max(2048 // width, 1 if diagonal else 32)
    pairs = count // (2 * least_rows) or int(count * shape[0] * width > _HAND_OFF_PRODUCTS)
    blocks = min(2 * pairs or 1, block_limit(8 * shape[0] * width))
    for groups, total, scatter in parallel.map_blocks(sum_block, count, TILE_ROWS, blocks):
        totals[groups] += total
        scatters[slice(1) if shared else groups] += scatter
    return totals, scatters


@lean_kernel
def _sample_means(x: Floats, rows: Ints, bounds: Ints, centers: Floats) -> None:
    """Write the mean of a few evenly spaced rows of each group to `centers`, which are zero."""
    for group in range(len(centers)):
        size = bounds[group + 1] - bounds[group]
        taken = min(size, _CENTER_SAMPLE)
        for pick in range(taken):
            place = bounds[group] + pick * size // taken
            row = rows[place] if len(rows) else place
            for column in range(x.shape[1]):
                centers[group, column] += (x[row, column] - centers[group, column]) / (pick + 1)


@lean_kernel
def _recenter(lower: Floats, totals: Floats, shifts: Floats, scatters: Floats) -> None:
    """Write symmetric `scatters` about the means, from lower triangles about provisional centres.

    Where there is one matrix, it is that of all groups together.
    """
    for group in range(len(totals)):
        slot = min(group, len(scatters) - 1)
        for row in range(totals.shape[1]):
            for column in range(row + 1):
                lower[slot, row, column] -= totals[group, row] * shifts[group, column]
    for slot in range(len(scatters)):
        for row in range(totals.shape[1]):
            for column in range(totals.shape[1]):
                scatters[slot, row, column] = lower[slot, max(row, column), min(row, column)]


@kernel
def _accumulate(
    x: Floats, rows: Ints, bounds: Ints, centers: Floats, totals: Floats, scatters: Floats
) -> None:
    """Add each group's deviations to `totals` and their products to `scatters`.

    The shape of `scatters` says which products: one row for squares only, one matrix for all
    groups together.
    """
    columns, width = x.shape[1], centers.shape[1]
    tile = np.zeros((TILE_ROWS, width))
    panels = np.empty((width // PANEL, TILE_ROWS + 1, PANEL))
    members, ones = np.empty(TILE_ROWS, np.intp), np.empty(TILE_ROWS)
    for member in range(TILE_ROWS):
        members[member], ones[member] = member, 1.0
    for group in range(len(centers)):
        for start in range(bounds[group], bounds[group + 1], TILE_ROWS):
            count = min(TILE_ROWS, bounds[group + 1] - start)
            for member in range(count):
                row = rows[start + member] if len(rows) else start + member
                for column in range(columns):
                    tile[member, column] = x[row, column]
            if scatters.shape[1] == 1:
                add_squares(tile, members, ones, count, centers, group, totals, scatters)
            else:
                pack_deviations(tile, members, ones, count, centers, group, totals, panels)
                upcoming = x[:0] if len(rows) else x[start + count : start + 2 * count]
                slot = min(group, len(scatters) - 1)
                add_products(panels, count, columns, scatters, slot, upcoming)
