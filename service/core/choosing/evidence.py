"""Whether data has clusters at all, judged on a sample's leading principal components."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.choosing.gap import Gaps, gap_statistic
from service.core.choosing.valleys import valley_evidence
from service.core.covariance.moments import moments
from service.core.covariance.rank import whiten
from service.core.distance.space import COORDINATE_CODES, SQUARED, Space
from service.core.projection import principal_axes, principal_coordinates
from service.core.span import row_span

_MOST_COMPONENTS = 32
_MOST_CURVED_COMPONENTS = 8  # With more, directions cost what rows that fill a box do.
_LEAST_ERRORS = 3.0
_LEAST_GAP = 0.2  # over the dimension: about a tenth less volume than the reference fills
_LEAST_VALLEY = 1.0
_ROWS_TO_WHITEN = 10  # for each cluster and dimension


class Evidence:
    """Compares some rows with rows that have no clusters, for every k up to `k_max`."""

    def __init__(self, space: Space, k_max: int, seed: int) -> None:
        has_coordinates = space.code in COORDINATE_CODES
        points = (
            space.rows if has_coordinates else principal_coordinates(space, _MOST_COMPONENTS)[0]
        )
        self._points, self._seed = _components(points), seed
        curved = space.code == SQUARED and 1 < self._points.shape[1] <= _MOST_CURVED_COMPONENTS
        self.gaps = gap_statistic(self._points, k_max, seed, on_sphere=curved)

    def supports(self, labels: Ints, k: int, elongated: bool = False) -> bool:
        """Whether k clusters are tighter than by chance, and the rows thin out between them.

        Skewed data passes the first test, and many small clusters pass the second, without having
        any structure. `elongated` clusters get a second look with their common shape taken out.
        """
        if _passes(self._points, self.gaps, labels, k):
            return True
        rows, width = self._points.shape
        if not elongated or rows < _ROWS_TO_WHITEN * k * width:
            return False
        within = whiten(moments(self._points, labels.astype(np.int32), k, pooled=True).scatters[0])
        if within.singular:
            return False
        points = _components(self._points @ within.matrix)
        return _passes(points, gap_statistic(points, k, self._seed), labels, k)


def _passes(points: Floats, gaps: Gaps, labels: Ints, k: int) -> bool:
    least_gap = max(_LEAST_ERRORS * gaps.errors[k - 1], _LEAST_GAP / points.shape[1])
    # Lone rows as clusters are the mark of a long tail, whose rows also fall into chance lumps.
    least_valley = _LEAST_VALLEY + min(2, int(np.sum(np.bincount(labels) == 1)))
    return bool(gaps.values[k - 1] > least_gap and valley_evidence(points, labels) > least_valley)


def _components(points: Floats) -> Floats:
    """Centred, uncorrelated columns that all vary, unless none does."""
    if points.shape[1] > len(points) and (span := row_span(points)):
        points = span.rows
    centered = points - points[0]
    centered -= centered.mean(axis=0)
    centered /= np.abs(centered).max() or 1.0
    axes, shares = principal_axes(centered, min(_MOST_COMPONENTS, max(1, len(points) - 1)))
    return np.ascontiguousarray(centered @ axes[:, : max(1, np.count_nonzero(shares > 1e-14))])
