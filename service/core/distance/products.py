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
_FLOAT32_COLUMNS = 8  # From this width on, a limit is checked more quickly by float32 products.
_ROUGH_WORK = 4e8  # Less is done too quickly to be worth a loss of digits.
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
        self.norms, self.dtype, self._rows = norms, dtype, rows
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
        np.matmul(left, self._rows[start : start + own].T, out=out[:, :own])
        np.matmul(left, self._rows[start + own : stop].T, out=out[:, own : stop - start])


class SparseProducts:
    """By the vector kernel, over one side's non-zero values only: pixels, counts, one-hot codes."""

    dtype = np.float64

    def __init__(self, rows: Floats) -> None:
        self.norms = np.einsum("ij,ij->i", rows, rows)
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
    fewest_columns = WIDE_COLUMNS if need.limit is None else _FLOAT32_COLUMNS
    if space.code not in (SQUARED, EUCLIDEAN):
        return None
    if width < fewest_columns or (work := size * size * width) < _LEAST_WORK:
        return None
    sample = rows[:: max(1, size // _SAMPLE_ROWS)]
    if width >= WIDE_COLUMNS and np.count_nonzero(sample != 0) < _SPARSE * sample.size:
        return SparseProducts(rows)
    squares = _rough_squares(sample)
    origin = _origin(sample, squares)
    norms = _norms(rows, origin)
    may_round = need.limit is not None or (need.rough and work >= _ROUGH_WORK)
    if may_round and _suits_float32(norms, squares, need.doubt(np.float32, width)):
        return DenseProducts(rows, origin, norms, np.float32)
    return DenseProducts(rows, origin, norms, np.float64) if width >= WIDE_COLUMNS else None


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
    """Fill `tile` with distances, from the `products` of the same rows."""
    code, rows, _ = space
    others, (focus, share) = norms[start:stop], doubt
    for i in range(len(tile)):
        line, dots, own = tile[i, : stop - start], products[i], norms[first + i]
        doubtful = 0
        for j in range(len(line)):
            line[j] = own + others[j] - 2 * np.float64(dots[j])
            doubtful += abs(line[j] - focus) < share * (own + others[j])
        if doubtful:
            for j in range(len(line)):
                if abs(line[j] - focus) < share * (own + others[j]):
                    line[j] = squared_distance(rows, first + i, rows, start + j)
        if code == EUCLIDEAN:
            for j in range(len(line)):
                line[j] = np.sqrt(line[j])
