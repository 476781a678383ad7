"""Statistics of a matrix's columns, in bounded memory and at any magnitude."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from service.tables.blocks import BLOCK_VALUES, Array, map_ahead, row_blocks, run_ahead

LARGEST = 1e140  # sums of many squares stay finite up to here, and nonzero down to its inverse
SORTED_VALUES = 1 << 22
_SAMPLE_ROWS = 4096
_FOLDED_WIDTH = 1024
_STRIPE_VALUES = 1 << 21  # one thread's share at a time
# How blocks join their sums, counts of gaps, of infinities and of fractions, and extremes.
_TALLIES = (np.add, np.add, np.add, np.add, np.fmin, np.fmax)


@dataclass(frozen=True, slots=True, eq=False)
class Statistics:
    """Of each column's finite values, (d,) each; NaN where a column has none."""

    count: Array
    low: Array
    high: Array
    mean: Array
    std: Array  # the sample standard deviation; 0 for one value
    whole: Array
    infinite: Array  # how many values are infinite


def column_statistics(x: Array) -> Statistics:
    """Two passes over `x`: one for extremes and sums, one for squares about the mean."""
    with np.errstate(all="ignore"):
        total, gaps, infinite, fractions, low, high = _over_blocks(x, _tally, _TALLIES)
        count = len(x) - gaps.astype(np.int64)
        mean = np.minimum(np.maximum(total / count, low), high)
        (squares,) = _over_blocks(x, partial(_squares_about, mean), [np.add])
        std = np.sqrt(squares / np.maximum(count - 1, 1))
        size = np.maximum(high, -low)
        for column in ((size > LARGEST) | ((size < 1 / LARGEST) & (size > 0))).nonzero()[0]:
            unit = np.ldexp(1.0, np.frexp(size[column])[1] - 1)
            shrunk = column_statistics(x[:, column : column + 1] / unit)
            mean[column] = shrunk.mean[0] * unit
            std[column] = min(shrunk.std[0] * unit, np.finfo(np.float64).max)
    return Statistics(count, low, high, mean, std, fractions == 0, infinite.astype(np.int64))


def _tally(block: Array) -> Array:
    """A row for each of `_TALLIES`."""
    tallies = np.zeros((len(_TALLIES), block.shape[1]))
    total, gaps, infinite, fractions, low, high = tallies
    np.add.reduce(block, 0, np.float64, out=total)
    if not np.isfinite(total).all():
        finite = np.isfinite(block)
        gaps[:] = len(block) - finite.sum(axis=0)
        if (endless := np.isinf(block)).any():
            infinite[:], block = endless.sum(axis=0), np.where(endless, np.nan, block)
        np.add.reduce(np.where(finite, block, 0), 0, np.float64, out=total)
    low[:], high[:] = np.fmin.reduce(block), np.fmax.reduce(block)
    fractions[:] = (np.floor(low) < low) | (np.floor(high) < high)
    if not fractions.all():
        fractions[:] = (np.floor(block) < block).any(axis=0)
    return tallies


def _squares_about(mean: Array, block: Array) -> Array:
    fold = block.shape[1] // len(mean)
    deviations = block - (np.tile(mean, fold) if fold > 1 else mean)
    squares: Array = np.einsum("ij,ij->j", deviations, deviations)
    if not np.isfinite(squares).all():
        deviations[~np.isfinite(deviations)] = 0
        squares = np.einsum("ij,ij->j", deviations, deviations)
    return squares[None]


def _over_blocks(x: Array, measure: Callable[[Array], Array], joins: Sequence[np.ufunc]) -> Array:
    """Measure each block, and join the figures in row `i` by `joins[i]`, always in one order."""

    def join(figures: Array) -> Array:
        figures = figures.reshape(len(joins), -1, x.shape[1])
        return np.array([ufunc.reduce(row) for ufunc, row in zip(joins, figures, strict=True)])

    def measure_stripe(rows: slice) -> Array:
        with np.errstate(all="ignore"):  # which each thread must set for itself
            return reduce(join_two, map(measure, _folded_blocks(x[rows])))

    def join_two(one: Array, other: Array) -> Array:
        return join(np.concatenate([one, other], axis=1))

    if x.size <= _FOLDED_WIDTH * 16:
        return measure(x)
    stripes = row_blocks(len(x), x.shape[1], _STRIPE_VALUES)
    return join(reduce(join_two, map_ahead(measure_stripe, stripes)))


def _folded_blocks(x: Array) -> Iterator[Array]:
    """Blocks with several rows side by side: NumPy reduces short rows slowly."""
    rows, width = x.shape
    fold = max(1, _FOLDED_WIDTH // width) if rows > _FOLDED_WIDTH else 1
    even = rows - rows % fold
    for block in row_blocks(even // fold, width * fold, max(BLOCK_VALUES, 6 * width)):
        yield x[block.start * fold : block.stop * fold].reshape(-1, width * fold)
    if even < rows:
        yield x[even:]


def weighted_statistics(x: Array, plain: Statistics, weights: Array) -> Statistics:
    """As if each row were there `weights` times. `plain` are the statistics without them."""
    unit = np.where(plain.std > 0, plain.std, 1.0)  # keeps the squares in range
    has_gaps, blocks = plain.count.min() < len(x), row_blocks(*x.shape)

    def moments(centre: Array, rows: slice) -> Array:
        """The weighted count, sum and sum of squares of the deviations from `centre`."""
        deviations = (x[rows] - centre) / unit
        count = np.full(len(centre), weights[rows].sum())
        if has_gaps:
            count = np.einsum("i,ij->j", weights[rows], deviations == deviations)
            deviations[deviations != deviations] = 0
        total = np.einsum("i,ij->j", weights[rows], deviations)
        return np.array([count, total, np.einsum("i,ij->j", weights[rows], deviations**2)])

    low, high = plain.low, plain.high
    if not weights.all():
        low = high = np.full(len(low), np.nan)
        for rows in blocks:
            counted = x[rows][weights[rows] > 0]
            low = np.fmin(low, np.fmin.reduce(counted, initial=np.nan))
            high = np.fmax(high, np.fmax.reduce(counted, initial=np.nan))
    count, total, _ = reduce(np.add, map_ahead(partial(moments, plain.mean), blocks))
    mean = np.clip(plain.mean + total / np.where(count > 0, count, 1) * unit, low, high)
    *_, squares = reduce(np.add, map_ahead(partial(moments, mean), blocks))
    std = np.sqrt(squares / np.maximum(count - 1, 1)) * unit
    return replace(plain, count=count, low=low, high=high, mean=mean, std=std)


def column_quantiles(x: Array, quantiles: list[float], weights: Array | None) -> Array:
    """(len(quantiles), d), interpolated and ignoring NaN. Every column must have a value."""
    found: list[Array] = []
    for group in row_blocks(x.shape[1], len(x), SORTED_VALUES):
        columns = _transposed(x[:, group])
        parts = (columns[some] for some in row_blocks(*columns.shape))
        found += map_ahead(partial(_quantiles, np.array(quantiles), weights), parts)
        del columns
    return np.concatenate(found, axis=1)


def _transposed(x: Array) -> Array:
    columns = np.empty(x.shape[::-1], x.dtype)
    run_ahead(lambda rows: np.copyto(columns[:, rows], x[rows].T), row_blocks(*x.shape))
    return columns


def _quantiles(quantiles: Array, weights: Array | None, columns: Array) -> Array:
    """Of each row of `columns`, which this sorts."""
    order = None if weights is None else columns.argsort(axis=1)
    columns.sort(axis=1)  # NaN goes last
    if weights is None:
        position = np.multiply.outer(quantiles, (columns == columns).sum(axis=1) - 1)
        places = np.array([np.floor(position), np.ceil(position)], np.intp)
    else:
        copies = weights[order]
        copies[columns != columns] = 0
        copies.cumsum(axis=1, out=copies)
        position = np.multiply.outer(quantiles, np.maximum(copies[:, -1] - 1, 0))
        ranks = np.array([np.floor(position), np.ceil(position)])
        last = (copies < copies[:, -1:]).sum(axis=1)
        places = np.minimum((copies <= ranks[..., None]).sum(axis=-1), last)
    below, above = columns[np.arange(len(columns)), places].astype(np.float64)
    between: Array = below + (above - below) * (position % 1)
    return between


def sample_rows(rows: int, width: int, most: int = _SAMPLE_ROWS) -> Array:
    """Rows from all over a table, in order and always the same; fewer when it is wide."""
    wanted = max(64, min(most, 64 * most // max(1, width)))
    if rows <= wanted:
        return np.arange(rows)
    # Steps of the golden ratio cannot fall in with a period in the data.
    return np.unique((np.arange(wanted) * 0.6180339887498949 % 1 * rows).astype(np.intp))


def count_distinct(values: Array, most: int) -> int | None:
    """The number of different finite values in a column, or None if there are over `most`."""
    seen = values[:0]
    for block in row_blocks(len(values), 1):
        seen = np.sort(np.concatenate([seen, values[block]]))
        seen = seen[np.isfinite(seen) & np.append(True, seen[1:] != seen[:-1])]
        if len(seen) > most:
            return None
    return len(seen)
