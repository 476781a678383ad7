"""The one rule for the rank of a covariance or scatter matrix, and what follows from it.

Rank is judged on correlations, so the columns' units play no part: it is the number of
eigenvalues of the correlation matrix above `RANK_TOLERANCE`. Constant columns count for nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from service.core.arrays import Floats, Ints

RANK_TOLERANCE = 1e-10
"""A column that others predict to a hundred-thousandth of its spread is redundant. That is well
above the rounding of float32 or of six decimals, which is how derived columns usually arrive."""


@dataclass(frozen=True, slots=True, eq=False)
class Whitening:
    """A covariance C, factored on the subspace that it spans."""

    matrix: Floats
    """(d, rank): `(x - mean) @ matrix` has unit covariance, so its norm is the Mahalanobis
    distance. What lies outside the subspace is ignored, whatever the columns' units."""
    _deviations: Floats  # (d,)
    _axes: Floats | None  # (d, rank), the eigenvectors of the correlations, if singular
    _log_correlation: float  # the log of the product of their non-zero eigenvalues

    @property
    def rank(self) -> int:
        """The dimension of the subspace."""
        return int(self.matrix.shape[1])

    @property
    def singular(self) -> bool:
        """Whether some column is constant or follows from the others."""
        return self._axes is not None

    def inverse(self) -> Floats:
        """The inverse of C; if singular, a generalised inverse that is exact on the subspace."""
        inverse: Floats = self.matrix @ self.matrix.T
        return inverse

    def log_determinant(self, units: Floats | float = 1.0) -> float:
        """The log of the product of C's non-zero eigenvalues, each column times its `units`."""
        lengths = self._deviations * units
        if self._axes is None:
            return self._log_correlation + 2 * float(np.log(lengths).sum())
        return self._log_correlation + 2 * log_volume(self._axes * lengths[:, None])


def whiten(covariance: Floats) -> Whitening:
    """Factor a symmetric (d, d) covariance or scatter matrix."""
    deviations, reciprocals, correlation = correlations(covariance)
    if eigenvalues_exceed(correlation, RANK_TOLERANCE):
        upper = linalg.lapack.dpotrf(correlation)[0]
        matrix = linalg.lapack.dtrtri(upper)[0] * reciprocals[:, None]
        log_correlation = 2 * float(np.log(upper.diagonal()).sum())
        return Whitening(np.ascontiguousarray(matrix), deviations, None, log_correlation)

    values, axes = np.linalg.eigh(correlation)
    kept = values > RANK_TOLERANCE
    values, axes = values[kept], axes[:, kept]
    matrix = np.ascontiguousarray(axes * reciprocals[:, None] / np.sqrt(values))
    return Whitening(matrix, deviations, None if kept.all() else axes, float(np.log(values).sum()))


def correlations(covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Standard deviations, their reciprocals, and correlations: all zero for a constant column."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    reciprocals = np.divide(1.0, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    return deviations, reciprocals, covariance * reciprocals[:, None] * reciprocals


def eigenvalues_exceed(matrix: Floats, bound: float) -> bool:
    """Whether all do. One Cholesky factorisation tells, at a tenth of the cost of finding them."""
    return bool(linalg.lapack.dpotrf(matrix - bound * np.eye(len(matrix)))[1] == 0)


def independent_columns(covariance: Floats) -> Ints:
    """As many columns as the rank, in order, from which all others follow."""
    rank = whiten(covariance).rank
    if rank in (0, len(covariance)):
        return np.arange(rank)
    pivots = linalg.lapack.dpstrf(correlations(covariance)[2])[1]
    return np.sort(pivots[:rank] - 1).astype(np.intp)


def log_volume(edges: Floats) -> float:
    """The log of the volume that the columns of a (d, r) matrix span."""
    if not edges.size:
        return 0.0
    # Pivoted QR keeps short rows accurate only when the long ones come first.
    longest_first = edges[np.argsort(-np.abs(edges).max(axis=1))]
    triangle = linalg.qr(longest_first, mode="r", pivoting=True, check_finite=False)[0]
    return float(np.log(np.abs(triangle.diagonal())).sum())
