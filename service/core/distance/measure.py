"""The metrics by name: what each learns from the data, and how it turns rows into a `Space`."""

from dataclasses import dataclass, field

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import moments
from service.core.covariance.rank import whiten
from service.core.directions import unit_rows
from service.core.distance import space as codes
from service.core.distance.space import Space, coordinate_space, given_space
from service.core.errors import UnusableDataError
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel

_PLAIN_CODES = {
    "euclidean": codes.EUCLIDEAN,
    "manhattan": codes.MANHATTAN,
    "chebyshev": codes.CHEBYSHEV,
}
_BIT_CODES = {
    "tanimoto": codes.TANIMOTO,
    "shared_fraction": codes.SHARED_FRACTION,
    "hamming": codes.HAMMING,
}
_MINKOWSKI_SHORTCUTS = {1.0: "manhattan", 2.0: "euclidean"}
_BLOCK_ROWS = 2048


@dataclass(frozen=True, slots=True, eq=False)
class Measure:
    """A metric with what it learned from the fitted rows, so that it can place new ones.

    Each row is transformed on its own, to the same bits whatever rows come with it.
    """

    metric: str  # A name from the API, or "given" for a condensed matrix.
    constant: float = 0.0  # Minkowski's p, or the bits in a fingerprint.
    origin: Floats = field(default_factory=lambda: np.empty(0))  # (d,)
    scaling: Floats = field(default_factory=lambda: np.empty(0))  # Ranges (d,), whitening (d, r).

    def space(self, x: Floats, first_row: int = 0) -> Space:
        """The space of `x`, whose rows are numbered from `first_row`.

        Only `shared_fraction` reads the numbers, to tell a row from an equal one.
        """
        if self.metric in _PLAIN_CODES:
            return coordinate_space(x, _PLAIN_CODES[self.metric])
        if self.metric in _BIT_CODES:
            rows = _counted_words(x, first_row)
            return Space(_BIT_CODES[self.metric], rows, np.array([float(self.constant)]))
        if self.metric == "minkowski":
            return Space(codes.MINKOWSKI, coordinate_space(x).rows, np.array([self.constant]))
        if self.metric == "mahalanobis":
            return coordinate_space(_whitened(x, self.origin, self.scaling))
        if self.metric == "gower":
            _refuse_empty_rows(x)
            rows = x - self.origin
            rows /= self.scaling
            return coordinate_space(rows, codes.GOWER)
        if self.metric == "given":
            return given_space(x)
        # Between rows of length √½, the squared distance is one minus the cosine.
        rows = unit_rows(x, np.float64, centered=self.metric == "correlation", length=0.5**0.5)
        return coordinate_space(rows, codes.SQUARED)


def fit_measure(
    metric: str, x: Floats, p: float = 2.0, bits: int = 0, categorical: Bools | None = None
) -> Measure:
    """Learn what `metric` needs from `x`.

    `x` holds numbers; or for the bit metrics uint64 words of `bits` bits a row; or for `gower`
    numbers, codes in the `categorical` columns, and NaN for gaps.
    """
    if metric == "minkowski":
        return Measure(_MINKOWSKI_SHORTCUTS.get(p, metric), float(p))
    if metric in _BIT_CODES:
        return Measure(metric, bits)
    if metric == "mahalanobis":
        return Measure(metric, 0.0, *_whitening(x))
    if metric == "gower":
        low = np.nan_to_num(np.fmin.reduce(x, axis=0))
        ranges = np.nan_to_num(np.fmax.reduce(x, axis=0)) - low
        unscaled = ranges == 0 if categorical is None else (ranges == 0) | categorical
        return Measure(metric, 0.0, low, np.where(unscaled, 1.0, ranges))
    return Measure(metric)


def _refuse_empty_rows(x: Floats) -> None:
    if len(empty := np.flatnonzero(np.isnan(x).all(axis=1))):
        message = (
            "gower needs at least one value in each row. "
            "Remove the rows without, or choose another metric."
        )
        raise UnusableDataError("empty_rows", message, empty.tolist())


def _counted_words(words: Ints, first_row: int) -> Floats:
    rows = np.empty((len(words), words.shape[1] + 2))
    rows.view(np.uint64)[:, :-2] = words
    rows[:, -2] = np.bitwise_count(words).sum(axis=1)
    rows[:, -1] = np.arange(first_row, first_row + len(words))
    return rows


def _whitening(x: Floats) -> tuple[Floats, Floats]:
    """The mean, and a map to unit sample covariance on the subspace that the rows span."""
    summary = moments(x)
    matrix = whiten(summary.scatters[0] / max(len(x) - 1, 1)).matrix
    return summary.means[0], matrix if matrix.size else np.zeros((x.shape[1], 1))


def _whitened(x: Floats, mean: Floats, whitening: Floats) -> Floats:
    rows = np.zeros((len(x), whitening.shape[1]))

    def project(start: int, stop: int) -> None:
        _add_product(x[start:stop] - mean, whitening, rows[start:stop])

    parallel.map_blocks(project, len(x), _BLOCK_ROWS)
    return rows


@lean_kernel
def _add_product(left: Floats, right: Floats, out: Floats) -> None:
    """Add `left @ right` to `out`. BLAS would round a row differently in different company."""
    for first in range(0, len(left), 16):
        for inner in range(len(right)):
            for row in range(first, min(first + 16, len(left))):
                factor = left[row, inner]
                for column in range(right.shape[1]):
                    out[row, column] += factor * right[inner, column]
