"""Means and scatter matrices, of all rows or per label, in one threaded pass.

Rows are measured from a provisional centre, the mean of a few of them, and the sums are then
corrected to the true mean (Chan, Golub and LeVeque 1983, the shifted-data algorithm). A constant
column has exactly its value as mean and exactly zero scatter.
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.gaussian.tiles import (
    PANEL,
    add_products,
    add_squares,
    pack_deviations,
    padded_width,
)
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.runtime.compiler import kernel, lean_kernel

_TILE_ROWS = 128
_CENTER_SAMPLE = 128
_PARTIAL_SUM_BYTES = 64 << 20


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
    rows, bounds = _group_rows(len(x), labels, k)
    centers = np.zeros((k, padded_width(columns)))
    _sample_means(x, rows, bounds, centers)
    totals, scatters = _sum_blocks(x, rows, bounds, centers, diagonal, pooled, progress)

    counts = np.diff(bounds)
    totals = totals[:, :columns]
    shifts = totals / np.maximum(counts, 1)[:, None]
    if diagonal:
        scatters = np.maximum(scatters[:, 0, :columns] - totals * shifts, 0.0)
        scatters = scatters.sum(axis=0, keepdims=True) if pooled else scatters
    else:
        excess = (totals.T @ shifts)[None] if pooled else totals[:, :, None] * shifts[:, None, :]
        scatters = mirror_lower(scatters[:, :columns, :columns] - excess)
    return Moments(counts, centers[:, :columns] + shifts, scatters)


def covariance(x: Floats) -> Floats:
    """The (d, d) covariance of all rows, divided by n."""
    matrix: Floats = moments(x).scatters[0] / len(x)
    return matrix


def mirror_lower(matrices: Floats) -> Floats:
    """The symmetric matrices that have these lower triangles."""
    lower = np.tri(matrices.shape[-1], dtype=bool)
    return np.ascontiguousarray(np.where(lower, matrices, matrices.swapaxes(-1, -2)))


def block_limit(partial_sum_bytes: int) -> int:
    """How many blocks a pass may use when each keeps partial sums of that size."""
    return min(32, max(2, _PARTIAL_SUM_BYTES // partial_sum_bytes // 2 * 2))


def _group_rows(count: int, labels: Ints | None, k: int) -> tuple[Ints, Ints]:
    """Rows ordered by label, and where each label starts. No rows stands for all, in order."""
    if labels is None:
        return np.empty(0, np.intp), np.array([0, count], np.intp)
    # NumPy's stable sort is linear for 16-bit keys.
    rows = np.argsort(labels.astype(np.int16) if k < 2**15 else labels, kind="stable")
    return rows, np.cumsum(np.bincount(labels + 1, minlength=k + 1))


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
        cuts = np.clip(bounds, bounds[0] + start, bounds[0] + stop)
        present = np.flatnonzero(np.diff(cuts))
        groups = slice(present[0], present[-1] + 1)
        totals = np.zeros_like(centers[groups])
        scatters = np.zeros((1 if shared else len(totals), *shape))
        _accumulate(x, rows, cuts[groups.start :], centers[groups], totals, scatters)
        finished.append(stop - start)
        progress(sum(finished) / count)
        return groups, totals, scatters

    totals, scatters = np.zeros((k, width)), np.zeros((1 if shared else k, *shape))
    # A block must outweigh both a thread hand-off and the clearing of its own sums.
    block_rows = _TILE_ROWS * max(2048 // width, 1 if diagonal else 16)
    limit = block_limit(8 * shape[0] * width)
    for groups, total, scatter in parallel.map_blocks(sum_block, count, block_rows, limit):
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


@kernel
def _accumulate(
    x: Floats, rows: Ints, bounds: Ints, centers: Floats, totals: Floats, scatters: Floats
) -> None:
    """Add each group's deviations to `totals` and their products to `scatters`.

    The shape of `scatters` says which products: one row for squares only, one matrix for all
    groups together.
    """
    columns, width = x.shape[1], centers.shape[1]
    tile = np.zeros((_TILE_ROWS, width))
    panels = np.empty((width // PANEL, _TILE_ROWS, PANEL))
    members, ones = np.empty(_TILE_ROWS, np.intp), np.empty(_TILE_ROWS)
    for member in range(_TILE_ROWS):
        members[member], ones[member] = member, 1.0
    for group in range(len(centers)):
        for start in range(bounds[group], bounds[group + 1], _TILE_ROWS):
            count = min(_TILE_ROWS, bounds[group + 1] - start)
            for member in range(count):
                row = rows[start + member] if len(rows) else start + member
                for column in range(columns):
                    tile[member, column] = x[row, column]
            if scatters.shape[1] == 1:
                add_squares(tile, members, ones, count, centers, group, totals, scatters)
            else:
                pack_deviations(tile, members, ones, count, centers, group, totals, panels)
                add_products(panels, count, columns, scatters, min(group, len(scatters) - 1))
