"""Euclidean distances between wide rows, from dot products: |a − b|² = |a|² + |b|² − 2 a·b.

That form cancels for near rows, so each such cell is measured anew by direct differences.
"""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.pair import squared_distance
from service.core.distance.panels import PANEL, padded, to_panels
from service.core.distance.space import EUCLIDEAN, Space
from service.core.runtime import simd
from service.core.runtime.compiler import lean_kernel

_CANCELLED = 1e-4  # Below this share of the two squared norms, four digits or more are lost.
_SPARSE = 0.3  # the share of non-zero values below which skipping the rest beats BLAS
_STRETCH = 96  # This many columns of a panel stay in the first-level cache.


class DenseProducts:
    """By BLAS, on rows about a typical value. Whole numbers stay whole, and so exact."""

    def __init__(self, rows: Floats) -> None:
        sample = np.sort(rows[:: max(1, len(rows) // 32)], axis=0)
        self._centered = rows - sample[len(sample) // 2]
        self.norms = np.einsum("ij,ij->i", self._centered, self._centered)

    def fill(self, first: int, start: int, stop: int, out: Floats) -> None:
        """Products of the rows from `first` on with those from `start` to `stop`."""
        left, right = self._centered[first : first + len(out)], self._centered[start:stop]
        np.matmul(left, right.T, out=out[:, : stop - start])


class SparseProducts:
    """By the vector kernel, over one side's non-zero values only: pixels, counts, one-hot codes."""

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


def products_of(rows: Floats) -> DenseProducts | SparseProducts:
    """The faster way for these rows."""
    sample = rows[:: max(1, len(rows) // 256)]
    sparse = np.count_nonzero(sample) < _SPARSE * sample.size
    return SparseProducts(rows) if sparse else DenseProducts(rows)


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
    space: Space, norms: Floats, first: int, start: int, stop: int, tile: Floats
) -> None:
    """Turn a tile of products into distances, in place."""
    code, rows, _ = space
    others = norms[start:stop]
    for i in range(len(tile)):
        line, own = tile[i, : stop - start], norms[first + i]
        doubtful = 0
        for j in range(len(line)):
            line[j] = own + others[j] - 2 * line[j]
            doubtful += line[j] < _CANCELLED * (own + others[j])
        if doubtful:
            for j in range(len(line)):
                if line[j] < _CANCELLED * (own + others[j]):
                    line[j] = squared_distance(rows, first + i, rows, start + j)
        if code == EUCLIDEAN:
            for j in range(len(line)):
                line[j] = np.sqrt(line[j])
