"""The types of covariance, and the layouts that hold one. Loads no compiler.

An array's last two axes, (height, d), hold a covariance in the layout that its height implies:

- d: the matrix itself.
- 1: the diagonal of a diagonal matrix.
- anything between: a *root* R of the matrix RᵀR. A covariance of few rows is far smaller so.
"""

from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import Floats

CovarianceType: TypeAlias = Literal["full", "tied", "diagonal", "spherical"]


def is_diagonal(covariance_type: CovarianceType) -> bool:
    """Whether covariances of this type are held as diagonals."""
    return covariance_type in ("diagonal", "spherical")


def covariance_parameters(covariance_type: CovarianceType, k: int, d: int) -> int:
    """How many numbers the covariances of k components in d dimensions are free to choose."""
    triangle = d * (d + 1) // 2
    counts = {"full": k * triangle, "tied": triangle, "diagonal": k * d, "spherical": k * min(d, 1)}
    return counts[covariance_type]


def root_height(rank: int, d: int) -> int | None:
    """The height of a root of up to that rank; None if it would be no smaller than the matrix."""
    height = max(rank, 2)
    return height if height < d else None


def variances_of(covariances: Floats) -> Floats:
    """The (..., d) diagonals."""
    height, d = covariances.shape[-2:]
    if height == d:
        return covariances.diagonal(0, -2, -1)
    if height == 1:
        return covariances[..., 0, :]
    return np.asarray(np.einsum("...ij,...ij->...j", covariances, covariances))


def as_matrices(covariances: Floats, rows: slice = slice(None)) -> Floats:
    """The (..., d, d) matrices, or some rows of each."""
    *leading, height, d = covariances.shape
    if height == d:
        return covariances[..., rows, :]
    if height > 1:
        return np.asarray(covariances[..., rows].mT @ covariances)
    columns = np.arange(d)[rows]
    matrices = np.zeros((*leading, len(columns), d))
    matrices[..., np.arange(len(columns)), columns] = covariances[..., 0, rows]
    return matrices


def rescaled(covariances: Floats, scale: Floats) -> Floats:
    """The covariances, in the same layout, once each column is multiplied by its `scale`."""
    height, d = covariances.shape[-2:]
    scaled: Floats = covariances * scale
    if height in (1, d):
        scaled *= scale if height == 1 else scale[:, None]
    return scaled


def constrain(covariances: Floats, counts: Floats, covariance_type: CovarianceType) -> Floats:
    """The likeliest matrices or diagonals of that type, given each component's own and its rows.

    `counts` is (k,), or (m, k) where the covariances are those of m mixtures.
    """
    if covariance_type == "tied":
        shares = counts / counts.sum(axis=-1, keepdims=True)
        shared = shares[..., None, :] @ covariances.reshape(*counts.shape, -1)
        return np.repeat(shared, counts.shape[-1], axis=-2).reshape(covariances.shape)
    if covariance_type == "spherical":
        total = covariances.sum(axis=2, keepdims=True)
        return np.repeat(total / max(1, covariances.shape[2]), covariances.shape[2], axis=2)
    return covariances


def squared_like(vectors: Floats, covariances: Floats) -> Floats:
    """v vᵀ for each of (k, d) vectors, as matrices or diagonals like `covariances`."""
    rows = vectors[:, None, :]
    return rows * rows if covariances.shape[1] == 1 else rows * rows.mT
