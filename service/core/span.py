"""Few rows of many columns, in coordinates of the space that they span.

n rows lie in at most n − 1 dimensions, whatever their width. A method that depends only on
Euclidean distances finds the same answer there.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from service.core.arrays import Floats, Ints
from service.core.runtime import parallel
from service.core.runtime.blas import inner_products

_BLOCK_COLUMNS = 256
_BLURRED = 1e-6  # A squared distance below this share of its rows' squares has lost too much.


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    x: Floats  # (n, d)
    origin: Floats  # (d,) the mean
    rows: Floats  # (n, r) as far from each other as those of `x`; equal rows stay equal
    pivots: Ints  # (r,) rows that span the others, and whose coordinates form a triangle

    def lift(self, points: Floats) -> Floats:
        """Points given by (m, r) coordinates, with the columns of `x`."""
        shares = solve_triangular(self.rows[self.pivots], points.T, trans="T", lower=True)
        lifted = np.empty((len(points), len(self.origin)))

        def lift_columns(start: int, stop: int) -> None:
            origin = self.origin[start:stop]
            lifted[:, start:stop] = origin + shares.T @ (self.x[self.pivots, start:stop] - origin)

        parallel.map_blocks(lift_columns, len(self.origin), _BLOCK_COLUMNS)
        return lifted


def row_span(x: Floats) -> Span | None:
    """The pivoted Cholesky factor of the rows' inner products, in n²d multiply-adds.

    None if all rows are equal, or if some differ by too little for those products to show.
    """
    origin = x.mean(axis=0, dtype=np.float64)
    products = inner_products(x, origin)
    squares = products.diagonal().copy()
    twins = (2 * products >= (1 - _BLURRED) * np.add.outer(squares, squares)).argmax(axis=1)
    repeats = np.flatnonzero(twins != np.arange(len(x)))
    if not twins.any() or not np.array_equal(x[repeats], x[twins[repeats]]):
        return None

    # As cosines, so that the rank is judged alike for near rows and far ones.
    lengths = np.sqrt(np.where(squares > 0, squares, 1))
    products /= np.outer(lengths, lengths)
    factor, order, rank, _ = dpstrf(products.T, tol=1e-13, lower=True, overwrite_a=True)
    rows = np.empty((len(x), rank))
    rows[order - 1] = np.tril(factor[:, :rank]) * lengths[order - 1, None]
    rows[repeats] = rows[twins[repeats]]
    return Span(x, origin, rows, order[:rank] - 1)
