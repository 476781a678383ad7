"""Euclidean distances from dot products: |a − b|² = |a|² + |b|² − 2 a·b.

The rounding error of that form is a share of |a|² + |b|², however near the rows are. So each cell
that such an error could spoil is measured anew, by direct differences.
"""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import squared_distance
from service.core.distance.panels import PANEL, padded, to_panels
from service.core.distance.space import EUCLIDEAN, SQUARED, WIDE_COLUMNS, Space
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel

_LEAST_WORK = 6e6  # size² × width, below which differences are done before products are set up
_FLOAT32_COLUMNS = 8  # From this width on, float32 products are quicker than differences.
_ROUGH_WORK = 2e8  # Less is done too quickly to be worth a loss of digits.
_SAMPLE_ROWS = 32
_MOST_DOUBTFUL = 0.02  # Measuring more than this share of cells anew costs what float32 saves.
_FLOAT32_NORMS = 1e-25, 1e35
_SPARSE = 0.3  # the share of non-zero values below which skipping the rest beats BLAS
_STRETCH = 96  # This many columns of a panel stay in the first-level cache.
_BLOCK_VALUES = 2**18


class Doubt(NamedTuple):
    """A square is measured anew if it lies within `share` × (|a|² + |b|²) of `focus`."""

    focus: float
    share: float


class Need(NamedTuple):
    """How accurate distances must be. By default, to about eleven digits."""

    rough: bool = False  # six digits will do
    limit: float | None = None  # it matters only on which side of this a squared distance lies

    def doubt(self, dtype: type[np.floating], width: int) -> Doubt:
        """What products of this type must leave to differences."""
        if self.limit is not None:
            return Doubt(float(self.limit), (width + 8) * float(np.finfo(dtype).eps))
        return Doubt(0.0, 0.02 if dtype is np.float32 else 1e-4)


class DenseProducts:
    """By BLAS, on the rows less `origin`, whose squared lengths are `norms`."""

    def __init__(
        self, rows: Floats, origin: Floats, norms: Floats, dtype: type[np.floating]
    ) -> None:
        self.norms, self._rows = _in_whole_panels(norms, dtype), rows
        if origin.any() or dtype is np.float32:
            self._rows = np.empty(rows.shape, dtype)
            parallel.map_blocks(
                lambda a, b: np.subtract(rows[a:b], origin, out=self._rows[a:b]),
                len(rows),
                _BLOCK_VALUES // len(origin) + 1,
            )

    def fill(self, first: int, start: int, stop: int, out: Floats) -> None:
        """Products of the rows from `first` on with those from `start` to `stop`."""
        left = self._rows[first : first + len(out)]
        # NumPy does half the work where it is given the same rows twice.
        own = len(left) if start == first and stop - start >= len(left) else 0
        if own:
            np.matmul(left, left.T, out=out[:, :own])
        np.matmul(left, self._rows[start + own : stop].T, out=out[:, own : stop - start])


class SparseProducts:
    """By the vector kernel, over one side's non-zero values only: pixels, counts, one-hot codes."""

    def __init__(self, rows: Floats) -> None:
        self.norms = _in_whole_panels(np.einsum("ij,ij->i", rows, rows), np.float64)
        self._panels = to_panels(rows)
        count = np.count_nonzero(rows) + 1
        self._starts = np.empty((-(-rows.shape[1] // _STRETCH), len(rows) + 1), np.uint64)
        self._offsets, self._values = np.empty(count, np.uint32), np.empty(count)
        _list_values(rows, self._starts, self._offsets, self._values)

    def fill(self, first: int, start: int, stop: int, out: Floats) -> None:
        """Products of the rows from `first` on with those from `start` to `stop`."""
        panels = self._panels[start // PANEL : padded(stop) // PANEL]
        _multiply(self._starts, self._offsets, self._values, first, panels, out)


def products_of(space: Space, need: Need) -> DenseProducts | SparseProducts | None:
    """The fastest way to the distances that are needed, or None if that is by differences."""
    rows, (size, width) = space.rows, space.rows.shape
    work = size * size * width
    may_round = need.limit is not None or (need.rough and work >= _ROUGH_WORK)
    fewest_columns = _FLOAT32_COLUMNS if may_round else WIDE_COLUMNS
    if space.code not in (SQUARED, EUCLIDEAN) or width < fewest_columns or work < _LEAST_WORK:
        return None
    sample = rows[:: max(1, size // _SAMPLE_ROWS)]
    if width >= WIDE_COLUMNS and np.count_nonzero(sample != 0) < _SPARSE * sample.size:
        return SparseProducts(rows)
    squares = _rough_squares(sample)
    origin = _origin(sample, squares)
    norms = _norms(rows, origin)
    if may_round and _suits_float32(norms, squares, need.doubt(np.float32, width)):
        return DenseProducts(rows, origin, norms, np.float32)
    return DenseProducts(rows, origin, norms, np.float64) if width >= WIDE_COLUMNS else None


def _in_whole_panels(norms: Floats, dtype: type[np.floating]) -> Floats:
    """`norms` in the type of the products, with zeros up to the end of the last panel."""
    return np.concatenate([norms, np.zeros(-len(norms) % PANEL)], dtype=dtype)


def _rough_squares(sample: Floats) -> Floats:
    """The squared distances among a few rows, well enough to choose a method by."""
    centered = sample - sample[len(sample) // 2]
    products = centered @ centered.T
    return np.asarray(np.add.outer(products.diagonal(), products.diagonal()) - 2 * products)


def _origin(sample: Floats, squares: Floats) -> Floats:
    """A central row, about which whole numbers stay whole; or zero, if that is nearly as good."""
    typical = np.sort(squares)[:, len(sample) // 2]
    lengths = np.sort(np.einsum("ij,ij->i", sample, sample))
    if lengths[len(sample) // 2] <= 2 * typical.min():
        return np.zeros(sample.shape[1])
    return np.array(sample[typical.argmin()])


def _norms(rows: Floats, origin: Floats) -> Floats:
    norms = np.empty(len(rows))
    parallel.map_blocks(
        lambda a, b: _measure_from(origin[None], rows[a:b], norms[a:b]),
        len(rows),
        _BLOCK_VALUES // len(origin) + 1,
    )
    return norms


def _suits_float32(norms: Floats, squares: Floats, doubt: Doubt) -> bool:
    """Whether the rows are within its range, and few of the sample's `squares` are in doubt."""
    least, most = _FLOAT32_NORMS
    if norms.max() > most or ((norms > 0) & (norms < least)).any():
        return False
    sampled = norms[:: max(1, len(norms) // _SAMPLE_ROWS)]
    doubtful = np.abs(squares - doubt.focus) < doubt.share * np.add.outer(sampled, sampled)
    np.fill_diagonal(doubtful, False)
    return bool(doubtful.mean() <= _MOST_DOUBTFUL)


@lean_kernel
def _measure_from(origin: Floats, rows: Floats, norms: Floats) -> None:
    """Write each row's squared distance from the one row of `origin`."""
    for row in range(len(rows)):
        norms[row] = squared_distance(rows, row, origin, np.int64(0))


@lean_kernel
def _list_values(rows: Floats, starts: Ints, offsets: Ints, values: Floats) -> None:
    """List the non-zero values, and their offsets in a panel, by stretch and then by row."""
    count = 0
    for stretch in range(len(starts)):
        for row in range(len(rows)):
            starts[stretch, row] = count
            for column in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, rows.shape[1])):
                offsets[count], values[count] = column * PANEL, rows[row, column]
                count += rows[row, column] != 0
        starts[stretch, -1] = count


@lean_kernel
def _multiply(
    starts: Ints, offsets: Ints, values: Floats, first: int, panels: Floats, out: Floats
) -> None:
    """Fill `out` with the products of the listed rows and the panels."""
    for index in range(len(panels)):
        panel = panels[index]
        for stretch in range(len(starts)):
            bounds = starts[stretch, first:]
            for row in range(len(out)):
                target = row * out.shape[1] + index * PANEL
                total = simd.load_wide(out, target) if stretch else simd.splat_wide(0.0)
                for entry in range(bounds[row], bounds[row + 1]):
                    others = simd.load_wide(panel, offsets[entry])
                    total = simd.multiply_add(simd.splat_wide(values[entry]), others, total)
                simd.store(out, target, total)


@lean_kernel
def to_distances(
    space: Space,
    norms: Floats,
    doubt: Doubt,
    first: int,
    start: int,
    stop: int,
    products: Floats,
    tile: Floats,
) -> None:
    """Fill `tile` with distances, from the `products` of the same rows and in their precision."""
    code, rows, _ = space
    focus = simd.splat_wide(norms.dtype.type(doubt.focus))
    share = simd.splat_wide(norms.dtype.type(doubt.share))
    for i in range(len(tile)):
        own = simd.splat_wide(norms[first + i])
        for left in range(start, stop, PANEL):
            at = i * tile.shape[1] + left - start
            both, dots = own + simd.load_wide(norms, left), simd.load_wide(products, at)
            squares = both - (dots + dots)
            doubtful = simd.mask_bits(simd.absolute(squares - focus) < share * both)
            distances = simd.sqrt(squares) if code == EUCLIDEAN else squares
            simd.store(tile, at, simd.to_float64(distances))
            doubtful &= (1 << min(PANEL, stop - left)) - 1
            while doubtful:
                other = left + simd.lowest_bit(doubtful)
                doubtful &= doubtful - 1
                square = squared_distance(rows, first + i, rows, other)
                tile[i, other - start] = np.sqrt(square) if code == EUCLIDEAN else square
