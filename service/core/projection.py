"""Rows in a few dimensions: principal components, or principal coordinates under any distance."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from service.core.arrays import Floats
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles

_SPARE_DIRECTIONS = 14
_SEARCH_STEPS = 4
_LANDMARKS = 500


def principal_axes(centered: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` leading axes, as columns, and their shares of the variance."""
    centered = centered / (np.abs(centered).max() or 1.0)
    variances, axes = _leading_eigenvectors(
        lambda basis: centered.T @ (centered @ basis.astype(centered.dtype, copy=False)),
        centered.shape[1],
        count,
    )
    return axes, np.maximum(variances, 0) / (np.vdot(centered, centered) or 1.0)


def principal_coordinates(space: Space, count: int) -> tuple[Floats, Floats]:
    """(n, count) points that keep the distances best, and each column's share of the variation.

    Classical scaling of some landmarks, among which every row is then placed (de Silva and
    Tenenbaum, 2004). With every row a landmark, this is Gower's method.
    """
    size = space.size
    order, landmarks = np.random.default_rng(0).permutation(size), min(size, _LANDMARKS)
    distances = Tiles(space.take(order)).tile(0, landmarks, 0, size)[:, :size]
    unit = distances.max() or 1.0
    squares = (distances / unit) ** 2
    squares -= squares[:, :landmarks].mean(axis=1, keepdims=True)
    products = (squares.mean(axis=0) - squares) / 2
    among = products[:, :landmarks]
    values, axes = _leading_eigenvectors(lambda basis: among @ basis, landmarks, count)
    real = np.count_nonzero(values > 1e-10 * max(values[0], 1e-10))
    points, shares = np.zeros((size, count)), np.zeros(count)
    points[order, :real] = products.T @ axes[:, :real] * (unit / values[:real] ** 0.5)
    # Distances that no points have give negative eigenvalues, which lower the trace.
    shares[:real] = values[:real] / (max(among.trace(), values[:real].sum()) or 1.0)
    return points, shares


def _leading_eigenvectors(
    multiply: Callable[[Floats], Floats], size: int, count: int
) -> tuple[Floats, Floats]:
    """The largest eigenvalues of the symmetric matrix that `multiply` applies, and their vectors.

    By subspace iteration (Halko, Martinsson and Tropp, 2011), which never forms the matrix.
    """
    searched = count + _SPARE_DIRECTIONS
    if size <= 2 * searched:
        basis = np.eye(size)
    else:
        basis = np.random.default_rng(0).random((size, searched)) - 0.5
        for _ in range(_SEARCH_STEPS - 1):
            # A triangular factor keeps the columns apart for a fraction of the cost of QR.
            basis = linalg.lu(multiply(basis), permute_l=True, check_finite=False)[0]
        basis = np.linalg.qr(multiply(basis)).Q
    values, turn = np.linalg.eigh(basis.T @ multiply(basis))
    leading = slice(None, -count - 1, -1)
    return values[leading], _pointing_up(basis @ turn[:, leading])


def _pointing_up(axes: Floats) -> Floats:
    """Settle the sign of each column, which an eigenvector leaves open."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=0)[None], axis=0)
    return np.asarray(axes * np.sign(largest))
