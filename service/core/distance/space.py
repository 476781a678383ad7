"""A set of rows together with the way to measure between them."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints

# What the kernels compute. The other metrics are one of these on transformed rows: Mahalanobis
# is EUCLIDEAN on whitened rows, cosine and correlation are SQUARED on rows of length √½.
SQUARED, EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, GOWER = range(6)
TANIMOTO, SHARED_FRACTION, HAMMING, GIVEN = range(6, 10)
COORDINATE_CODES = (SQUARED, EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI)

BOXED_COLUMNS = 24
"""Up to this width, the boxes of a k-d tree can rule out enough pairs to pay for themselves."""

WIDE_COLUMNS = 96
"""From this width on, dot products are quicker than differences."""


class Space(NamedTuple):
    """Every kind of data in one layout, so that each kernel is compiled once.

    | code | a row holds | `constants` |
    |---|---|---|
    | `SQUARED` to `CHEBYSHEV` | coordinates | none |
    | `MINKOWSKI` | coordinates | p |
    | `GOWER` | numbers over their range, category codes, NaN for gaps | none |
    | `TANIMOTO` to `HAMMING` | 64-bit words, the count of set bits, its own number | bits a row |
    | `GIVEN` | its number in the matrix | the condensed matrix |
    """

    code: int
    rows: Floats  # (n, width) float64
    constants: Floats  # float64

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.rows)

    @property
    def suits_matrix(self) -> bool:
        """Whether the rows are few for their width; see `most_matrix_rows`."""
        return self.size <= most_matrix_rows(self.rows.shape[1])

    @property
    def is_whole_matrix(self) -> bool:
        """Whether this is a given matrix with all its rows, in their own order."""
        if self.code != GIVEN or len(self.constants) != self.size * (self.size - 1) // 2:
            return False
        return bool((np.diff(self.rows[:, 0]) > 0).all())

    @property
    def resolution(self) -> float:
        """Distances up to this are only rounding, as between a row's multiples under cosine."""
        return 1e-24 if self.code == SQUARED else 0.0

    def take(self, chosen: Ints | slice) -> "Space":
        """The space of some rows, in the order given."""
        rows = self.rows[chosen] if isinstance(chosen, slice) else self.rows.take(chosen, axis=0)
        return Space(self.code, rows, self.constants)


def most_matrix_rows(width: int) -> int:
    """Up to this many rows are wide enough to be measured once, into a condensed matrix.

    That matrix is no larger than four copies of the rows.
    """
    return 8 * width if width >= WIDE_COLUMNS else 0


def coordinate_space(x: Floats, code: int = EUCLIDEAN) -> Space:
    """The rows of `x` as they are. Float64 rows are shared, not copied."""
    return Space(code, np.ascontiguousarray(x, dtype=np.float64), np.empty(0))


def given_space(condensed: Floats) -> Space:
    """The rows of a distance matrix in SciPy's condensed order."""
    size = round((1 + np.sqrt(1 + 8 * len(condensed))) / 2)
    numbers = np.arange(size, dtype=np.float64).reshape(size, 1)
    return Space(GIVEN, numbers, np.ascontiguousarray(condensed, dtype=np.float64))


def fingerprints(space: Space) -> Ints:
    """A copy of the uint64 words of a space under one of the yes/no metrics."""
    return space.rows[:, :-2].copy().view(np.uint64)
