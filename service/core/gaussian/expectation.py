"""One pass over the rows under a mixture: the likelihood, with the sums or the memberships.

Each tile of rows is measured against every component, and its memberships are found in log
space. A row then adds to the sums of only those components in which it has a share, so that
well-separated clusters cost little more than one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.blocks import block_limit
from service.core.covariance.tiles import (
    LANES,
    PANEL,
    TILE_ROWS,
    add_products,
    add_squares,
    pack_deviations,
)
from service.core.gaussian.components import FARTHEST, Density
from service.core.gaussian.costs import seconds_per_row
from service.core.gaussian.mahalanobis import (
    STRIP,
    are_round,
    fill_strips,
    scaled_distances,
    whiten_strips,
    whitened_distances,
)
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import inline_kernel, kernel, lean_kernel, spliced_kernel
from service.core.runtime.exponential import exp2
from service.core.runtime.vector_pairs import add_pair, store_pair

NEGLIGIBLE = -32.0
"""The log of a membership, beside the row's largest, that counts as zero."""

_BLOCK_SECONDS = 1.5e-4
_LEAST_BLOCK_ROWS = 8 * TILE_ROWS
_LOG2_E = math.log2(math.e)


class Sums(NamedTuple):
    """Sums over the rows, weighted by membership r, about each component's mean m."""

    counts: Floats  # (k,): Σ r
    totals: Floats  # (k, width): Σ r (x − m)
    scatters: Floats  # (k, width, width): the lower triangle of Σ r (x − m)(x − m)ᵀ; or (k, 1, ·)


class Placement(NamedTuple):
    """Where each row falls."""

    labels: Ints  # (n,): the likeliest component; of equals, the first
    distances: Floats  # (n,): the Mahalanobis distance from it
    log_density: Floats  # (n,)
    memberships: Floats  # (n, k)


_NO_SUMS = Sums(np.empty(0), np.empty((0, 0)), np.empty((0, 0, 0)))
_NO_PLACEMENT = Placement(np.empty(0, np.int32), np.empty(0), np.empty(0), np.empty((0, 0)))


def tally(x: Floats, columns: Ints, density: Density, diagonal: bool) -> tuple[float, Sums]:
    """The log-likelihood of those columns of `x`, and the sums from which a step is made."""

    def sweep(start: int, stop: int, sums: Sums) -> float:
        _sweep(x, columns, start, stop, *density, *sums, *_NO_PLACEMENT, reached := np.empty(1))
        return float(reached[0])

    return sum_blocks(sweep, len(x), columns, density, diagonal)


def sum_blocks(
    sweep: Callable[[int, int, Sums], float],
    rows: int,
    columns: Ints,
    density: Density,
    diagonal: bool,
) -> tuple[float, Sums]:
    """Add up what `sweep` returns for each block of the rows, and what it adds to their sums."""
    k, width = density.means.shape
    shape = (k, 1 if diagonal else width, width)

    def tally_block(start: int, stop: int) -> tuple[float, Sums]:
        sums = Sums(np.zeros(k), np.zeros((k, width)), np.zeros(shape))
        return sweep(start, stop, sums), sums

    if (blocks := _block_count(rows, columns, density)) == 1:
        return tally_block(0, rows)
    blocks = min(block_limit(8 * (k + math.prod(shape))), blocks)
    (total, sums), *others = parallel.map_blocks(tally_block, rows, TILE_ROWS, blocks)
    for log_likelihood, more in others:
        total += log_likelihood
        for array, addition in zip(sums, more, strict=True):
            array += addition
    return total, sums


def tally_each(
    x: Floats, columns: Ints, densities: Density, k: int, diagonal: bool
) -> tuple[Floats, Sums]:
    """`tally` for mixtures of k components that are listed one after another."""
    count, width = densities.means.shape
    scatters = np.zeros((count, 1 if diagonal else width, width))
    sums = Sums(np.zeros(count), np.zeros((count, width)), scatters)
    reached = np.empty(count // k)

    def tally_some(start: int, stop: int) -> None:
        own = slice(k * start, k * stop)
        density, sum_of = Density(*(a[own] for a in densities)), Sums(*(a[own] for a in sums))
        _sweep(x, columns, 0, len(x), *density, *sum_of, *_NO_PLACEMENT, reached[start:stop])

    seconds = len(x) * seconds_per_row(k, len(columns), diagonal)
    parallel.map_blocks(tally_some, len(reached), 1 + int(_BLOCK_SECONDS / 2 / seconds))
    return reached, sums


def place(x: Floats, columns: Ints, density: Density) -> Placement:
    """Place each row by those of its columns, to the same bits whatever rows come with it."""
    n, k = len(x), len(density.means)
    placement = Placement(np.empty(n, np.int32), np.empty(n), np.empty(n), np.empty((n, k)))
    parallel.map_blocks(
        lambda a, b: _sweep(x, columns, a, b, *density, *_NO_SUMS, *placement, np.empty(1)),
        n,
        TILE_ROWS,
        min(64, _block_count(n, columns, density)),
    )
    return placement


def _block_count(rows: int, columns: Ints, density: Density) -> int:
    """Each outweighs a thread hand-off and, unless there are only two, the clearing of its sums."""
    seconds = seconds_per_row(len(density.means), len(columns), density.factors.shape[1] == 1)
    return max(1, min(int(rows * seconds / _BLOCK_SECONDS), max(2, rows // _LEAST_BLOCK_ROWS)))


@kernel
def _sweep(
    x: Floats, columns: Ints, start: int, stop: int,
    means: Floats, factors: Floats, offsets: Floats, tied_means: Floats,
    counts: Floats, totals: Floats, scatters: Floats,
    labels: Ints, distances: Floats, log_density: Floats, memberships: Floats,
    reached: Floats,
) -> None:  # fmt: skip
    """Add some rows to `Sums` or, if it is empty, place them.

    The arguments are the arrays of a `Density`, a `Sums` and a `Placement`. The first two list one
    mixture after another, for each of which `reached` gets the rows' log-likelihood.
    """
    k = len(means) // len(reached)
    for mixture in range(len(reached)):
        a, b = k * mixture, k * (mixture + 1)
        reached[mixture] = _sweep_one(
            x, columns, start, stop,
            means[a:b], factors[a:b], offsets[a:b], tied_means[a:b],
            counts[a:b], totals[a:b], scatters[a:b],
            labels, distances, log_density, memberships,
        )  # fmt: skip


@spliced_kernel
def _sweep_one(
    x: Floats,
    columns: Ints,
    start: int,
    stop: int,
    means: Floats,
    factors: Floats,
    offsets: Floats,
    tied_means: Floats,
    counts: Floats,
    totals: Floats,
    scatters: Floats,
    labels: Ints,
    distances: Floats,
    log_density: Floats,
    memberships: Floats,
) -> float:
    """`_sweep` for one mixture."""
    (k, width), d = means.shape, len(columns)
    tile, strips = np.zeros((TILE_ROWS, width)), np.zeros((TILE_ROWS // STRIP, width, STRIP))
    # The extra panel keeps the components' rows out of each other's cache sets.
    squares, shares = np.zeros((k, TILE_ROWS + PANEL)), np.zeros((k, TILE_ROWS + PANEL))
    peaks, masses, unit = np.zeros(TILE_ROWS), np.zeros(TILE_ROWS), np.empty((1, 1, 1))
    unit[0, 0, 0], is_tied = 1.0, len(factors) < k
    centers, scales = (tied_means, unit) if is_tied else (means, factors)
    is_round = is_tied or are_round(factors, d)
    log_likelihood = 0.0
    for first in range(start, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - first)
        _load_tile(x[first : first + count], columns, tile)
        fill_strips(tile, count, d, strips)

        if is_tied:
            whiten_strips(strips, count, d, means, factors)
        if is_tied or factors.shape[1] == 1:
            scaled_distances(strips, count, d, centers, scales, is_round, squares)
        else:
            whitened_distances(strips, count, d, means, factors, squares)
        _share_out(squares, count, offsets, shares, peaks, masses)

        if len(counts):
            log_likelihood += _sum_log_densities(peaks, masses, count)
            _add_shares(tile, count, d, shares, masses, means, counts, totals, scatters)
            continue
        for row in range(count):
            label, inverse = 0, 1 / masses[row]
            for j in range(k - 1, -1, -1):
                memberships[first + row, j] = shares[j, row] * inverse
                label = j if shares[j, row] == 1 else label
            labels[first + row], log_density[first + row] = (
                label,
                peaks[row] + math.log(masses[row]),
            )
            distances[first + row] = math.sqrt(min(squares[label, row], FARTHEST))
    return log_likelihood


@spliced_kernel
def _load_tile(rows: Floats, columns: Ints, tile: Floats) -> None:
    """Copy those columns of the rows. All of many columns go by whole vectors."""
    if len(columns) == rows.shape[1] > PANEL:
        for row in range(len(rows)):
            for column in range(len(columns)):
                tile[row, column] = rows[row, column]
    else:
        for row in range(len(rows)):
            for column in range(len(columns)):
                tile[row, column] = rows[row, np.uintp(columns[column])]


@spliced_kernel
def _sum_log_densities(peaks: Floats, masses: Floats, count: int) -> float:
    """Σ peak + log(mass). No mass exceeds k, so 32 of them can share one logarithm."""
    total = 0.0
    for first in range(0, count, 32):
        product = 1.0
        for row in range(first, min(first + 32, count)):
            total, product = total + peaks[np.uintp(row)], product * masses[np.uintp(row)]
        total += math.log(product)
    return total


@lean_kernel
def _share_out(
    squares: Floats, count: int, offsets: Floats, shares: Floats, peaks: Floats, masses: Floats
) -> None:
    """Turn squared distances into weighted densities, relative to each row's largest.

    Writes those to `shares`, the log of the largest to `peaks`, and their sum to `masses`.
    """
    stride, zero, negligible = squares.shape[1], simd.splat(0.0), simd.splat(NEGLIGIBLE)
    for row in range(0, count, PANEL):
        store_pair(peaks, row, simd.splat(-np.inf), simd.splat(-np.inf))
        store_pair(masses, row, zero, zero)
    for j in range(len(offsets)):
        offset = offsets[j]
        for row in range(0, count, PANEL):
            log0, log1 = _log_shares(squares, j * stride + row, offset)
            peak0, peak1 = simd.load(peaks, row), simd.load(peaks, row + LANES)
            store_pair(peaks, row, simd.maximum(peak0, log0), simd.maximum(peak1, log1))
    for j in range(len(offsets)):
        offset = offsets[j]
        for row in range(0, count, PANEL):
            log0, log1 = _log_shares(squares, j * stride + row, offset)
            log0, log1 = log0 - simd.load(peaks, row), log1 - simd.load(peaks, row + LANES)
            share0 = share1 = zero
            if simd.mask_bits(simd.maximum(log0, log1) > negligible):
                share0 = simd.select(log0 > negligible, exp2(log0 * simd.splat(_LOG2_E)), zero)
                share1 = simd.select(log1 > negligible, exp2(log1 * simd.splat(_LOG2_E)), zero)
                add_pair(masses, row, share0, share1)
            store_pair(shares, j * stride + row, share0, share1)


@inline_kernel
def _log_shares(squares: Floats, index: int, offset: float) -> tuple[Floats, Floats]:
    """The log of a component's weighted density, from a panel of squared distances to it."""
    farthest, half, base = simd.splat(FARTHEST), simd.splat(-0.5), simd.splat(offset)
    low = simd.minimum(simd.load(squares, index), farthest)
    high = simd.minimum(simd.load(squares, index + LANES), farthest)
    return simd.multiply_add(low, half, base), simd.multiply_add(high, half, base)


@kernel
def _add_shares(
    tile: Floats,
    count: int,
    d: int,
    shares: Floats,
    masses: Floats,
    means: Floats,
    counts: Floats,
    totals: Floats,
    scatters: Floats,
) -> None:
    """Add the tile's rows to the sums of the components in which they have a share."""
    members, weights = np.empty(TILE_ROWS, np.intp), np.empty(TILE_ROWS)
    panels = np.empty((tile.shape[1] // PANEL, TILE_ROWS + 1, PANEL))
    inverses = np.empty(TILE_ROWS)
    for row in range(count):
        inverses[row] = 1 / masses[row]
    for j in range(len(means)):
        found, mass = 0, 0.0
        for first in range(0, count, 64):
            sharing = _positive_bits(shares, j * shares.shape[1] + first, min(64, count - first))
            while sharing:
                row = first + simd.lowest_bit(sharing)
                sharing &= sharing - 1
                weight = shares[j, np.uintp(row)] * inverses[np.uintp(row)]
                members[np.uintp(found)], weights[np.uintp(found)] = row, weight
                found, mass = found + 1, mass + weight
        if not found:
            continue
        counts[j] += mass
        if scatters.shape[1] == 1:
            add_squares(tile, members, weights, found, means, j, totals, scatters)
        else:
            for member in range(found):
                weights[member] = math.sqrt(weights[member])
            pack_deviations(tile, members, weights, found, means, j, totals, panels)
            add_products(panels, found, d, scatters, j, tile[:0])


@spliced_kernel
def _positive_bits(values: Floats, start: int, count: int) -> int:
    """One bit for each of up to 64 values from a flat index on, set where it is positive."""
    bits = 0
    for lane in range(0, 64, LANES):
        bits |= simd.mask_bits(simd.load(values, start + lane) > simd.splat(0.0)) << lane
    return bits if count == 64 else bits & ((1 << count) - 1)
