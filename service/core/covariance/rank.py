"""The one rule for the rank of a covariance or scatter matrix, and what follows from it.

Rank is judged on correlations, so the columns' units play no part: it is the number of
eigenvalues of the correlation matrix above `RANK_TOLERANCE`. Constant columns count for nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from service.core.arrays import Floats, Ints
from service.core.runtime.blas import inner_products, product

RANK_TOLERANCE = 1e-10
"""A column that others predict to a hundred-thousandth of its spread is redundant. That is well
above the rounding of float32 or of six decimals, which is how derived columns usually arrive."""

_WELL_SPREAD = 1e-6  # Vectors whose cosines have no lower eigenvalue lose little when squared.


@dataclass(frozen=True, eq=False)
class Whitening:
    """A covariance C, factored on the subspace that it spans."""

    deviations: Floats  # (d,)
    root: Floats  # (rank, d): R, where C = RᵀR; a triangle unless C is singular
    overlaps: Floats | None  # if singular, the Cholesky factor of R D⁻² Rᵀ, for the deviations D

    @cached_property
    def matrix(self) -> Floats:
        """(d, rank): `(x - mean) @ matrix` has unit covariance, so its norm is the Mahalanobis
        distance. What lies outside the subspace is ignored, whatever the columns' units."""
        if self.overlaps is None:
            return np.asarray(linalg.lapack.dtrtri(self.root.T, lower=True)[0].T)
        scales = reciprocals(self.deviations)
        matrix = product((self.root * scales).T, unmixed(self.overlaps, np.eye(self.rank)))
        matrix *= scales[:, None]
        return matrix

    @property
    def rank(self) -> int:
        """The dimension of the subspace."""
        return len(self.root)

    @property
    def singular(self) -> bool:
        """Whether some column is constant or follows from the others."""
        return self.rank < len(self.deviations)

    def inverse(self) -> Floats:
        """The inverse of C; if singular, a generalised inverse that is exact on the subspace."""
        inverse: Floats = self.matrix @ self.matrix.T
        return inverse

    def log_determinant(self, units: Floats | float = 1.0) -> float:
        """The log of the product of C's non-zero eigenvalues, each column times its `units`."""
        units = np.broadcast_to(units, self.deviations.shape)
        if self.singular:
            return 2 * log_volume(self.root, units)
        return 2 * float(np.log(self.root.diagonal()).sum() + np.log(units).sum())


def whiten(covariance: Floats) -> Whitening:
    """Factor a covariance or scatter matrix, given as itself or by a root with fewer rows."""
    if len(covariance) < covariance.shape[1]:
        return _whiten_root(covariance, np.sqrt(np.einsum("ij,ij->j", covariance, covariance)))
    deviations, _, correlation = correlations(covariance)
    if not eigenvalues_exceed(correlation, RANK_TOLERANCE):
        return _whiten_root(_pivoted_root(correlation) * deviations, deviations)
    return Whitening(deviations, _cholesky(correlation).T * deviations, None)


def _whiten_root(root: Floats, deviations: Floats) -> Whitening:
    """The correlations D⁻¹RᵀRD⁻¹ have the eigenvalues of the smaller R D⁻² Rᵀ."""
    products = inner_products(root, scale=reciprocals(deviations))
    if not (used := products.diagonal() > 0).all():
        root, products = root[used], products[np.ix_(used, used)]
    if len(root) and eigenvalues_exceed(products, RANK_TOLERANCE):
        return Whitening(deviations, root, _cholesky(products))
    values, axes = np.linalg.eigh(products)
    # Rounding may not overturn the judgement that it is singular.
    kept = np.flatnonzero(values > RANK_TOLERANCE)[::-1][: len(deviations) - 1]
    return Whitening(deviations, product(root.T, axes[:, kept]).T, np.diag(np.sqrt(values[kept])))


def unmixed(overlaps: Floats, vectors: Floats) -> Floats:
    """Row vectors times (L Lᵀ)⁻¹, for the lower triangle L."""
    return np.asarray(linalg.cho_solve((overlaps, True), vectors.T, check_finite=False).T)


def _cholesky(matrix: Floats) -> Floats:
    """The lower factor of a positive definite matrix, in its own memory."""
    return np.asarray(linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)[0])


def square_root(covariance: Floats) -> Floats:
    """A root of a (d, d) covariance, with a row for each direction that outweighs rounding."""
    deviations, _, correlation = correlations(covariance)
    return np.asarray(_pivoted_root(correlation) * deviations)


def _pivoted_root(correlation: Floats) -> Floats:
    factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, lower=True)
    return np.asarray(np.tril(factor[:, :rank])[np.argsort(pivots)].T)


def correlations(covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Standard deviations, their reciprocals, and correlations: all zero for a constant column."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    scales = reciprocals(deviations)
    correlation = covariance * scales[:, None]
    correlation *= scales
    return deviations, scales, correlation


def reciprocals(values: Floats) -> Floats:
    """One over each value, but zero for zero."""
    return np.asarray(np.divide(1.0, values, out=np.zeros_like(values), where=values > 0))


def eigenvalues_exceed(matrix: Floats, bound: float) -> bool:
    """Whether all do. One Cholesky factorisation tells, at a tenth of the cost of finding them."""
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] -= bound
    return bool(linalg.lapack.dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)[1] == 0)


def independent_columns(covariance: Floats) -> Ints:
    """As many columns as the rank, in order, from which all others follow."""
    correlation = correlations(covariance)[2]
    if eigenvalues_exceed(correlation, RANK_TOLERANCE):
        return np.arange(len(covariance))
    pivots = linalg.lapack.dpstrf(correlation)[1]
    return np.sort(pivots[: whiten(covariance).rank] - 1).astype(np.intp)


def log_volume(edges: Floats, units: Floats) -> float:
    """The log of the volume that the rows of `edges` span, each column times its `units`."""
    if not edges.size:
        return 0.0
    reaches = np.maximum(edges.max(axis=0), -edges.min(axis=0)) * units
    unit = reaches.max()  # taken out, so that no square overflows
    lengths, _, cosines = correlations(inner_products(edges, scale=(reaches > 0) * units / unit))
    if lengths.min() > 1e-100 and eigenvalues_exceed(cosines, _WELL_SPREAD):
        heights = unit * lengths * _cholesky(cosines).diagonal()
    else:
        # Pivoted QR keeps short columns accurate only when the long ones come first.
        ordered = (edges * units).T[np.argsort(-reaches)]
        heights = linalg.qr(ordered, mode="r", pivoting=True, check_finite=False)[0].diagonal()
    return float(np.log(np.abs(heights)).sum())
