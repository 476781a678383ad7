"""Rows in a few dimensions: principal components, or principal coordinates under any distance."""

import numpy as np

from service.core.arrays import Floats
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles

_SPARE_DIRECTIONS = 14
_SEARCH_STEPS = 6
_LANDMARKS = 500


def principal_axes(centered: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` leading axes, as columns, and their shares of the variance.

    By subspace iteration (Halko, Martinsson and Tropp, 2011), whose time is linear in the width.
    """
    centered = centered / (np.abs(centered).max() or 1.0)
    width, searched = centered.shape[1], count + _SPARE_DIRECTIONS
    basis = np.eye(width, min(width, searched))
    if width > searched:
        basis = np.random.default_rng(0).normal(size=basis.shape)
        for _ in range(_SEARCH_STEPS):
            basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    within = centered @ basis
    variances, turn = np.linalg.eigh(within.T @ within)
    leading = slice(None, -count - 1, -1)
    shares = np.maximum(variances[leading], 0) / (np.vdot(centered, centered) or 1.0)
    return _pointing_up(basis @ turn[:, leading]), shares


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
    values, vectors = np.linalg.eigh(products[:, :landmarks])
    real = min(count, np.count_nonzero(values > 1e-10 * max(values[-1], 1e-10)))
    leading, axes = values[::-1][:real], _pointing_up(vectors[:, ::-1][:, :real])
    points, shares = np.zeros((size, count)), np.zeros(count)
    points[order, :real] = products.T @ axes * (unit / leading**0.5)
    shares[:real] = leading / (values[values > 0].sum() or 1.0)
    return points, shares


def _pointing_up(axes: Floats) -> Floats:
    """Settle the sign of each column, which an eigenvector leaves open."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=0)[None], axis=0)
    return np.asarray(axes * np.sign(largest))
