"""k-means for a whole range of k. Each fit starts from the one above, less its cheapest merge."""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import BUDGETS, Effort
from service.core.kmeans.fit import kmeans
from service.core.kmeans.nearest import nearest_centers
from service.core.kmeans.sampling import Sample, all_rows, draw_evenly, sensitive_sample
from service.core.kmeans.search.merging import merge_down
from service.core.kmeans.seeding import plus_plus
from service.core.kmeans.small import SmallFit
from service.core.progress import Progress, unwatched

_STEPS = 10
_TOL = 1e-3


def sweep_centers(
    x: Floats, counts: range, effort: Effort, spherical: bool = False, seed: int = 0,
    progress: Progress = unwatched, search: bool = True,
) -> list[Floats]:  # fmt: skip
    """Centres for each of `counts` in turn, as far as the number of distinct rows allows.

    If that is below them all, the one answer is those rows. Without `search`, the centres that
    are left by a merge are only settled, which is enough for the start of another model.
    """
    # So good a start leaves little to search for.
    lesser: Effort = "balanced" if effort == "thorough" else "fast"
    surplus = min(len(x), counts[-1] * 5 // 4 + 2)
    sample = _sample(x, surplus, BUDGETS[lesser].sample_size(surplus), np.random.default_rng(seed))

    def fit(k: int, start: Floats | None) -> tuple[Floats, Floats]:
        if start is not None and not search:
            small = SmallFit(sample.x.astype(np.float64, copy=False), sample.weights, k)
            if len(centers := small.settled(start, _TOL)) == k:
                return centers, np.bincount(small.labels, sample.weights)
        found = kmeans(
            sample.x, k, effort=lesser, weights=sample.weights, spherical=spherical,
            initial_centers=start, max_iter=_STEPS, seed=seed + k,
        )  # fmt: skip
        return found.centers, np.bincount(found.labels, sample.weights)

    centers, mass = fit(surplus, None)
    fitted = []
    for k in reversed(counts):
        if k < len(centers):
            centers, mass = fit(k, merge_down(centers, mass, k))
        if k == len(centers):
            fitted.append(centers)
        progress(len(fitted) / len(counts))
    return fitted[::-1] or [centers]


def _sample(x: Floats, k: int, size: int, random: np.random.Generator) -> Sample:
    """All rows, or a sample that misses no small, far cluster."""
    if len(x) <= 2 * size:
        return all_rows(x, None)
    few = x[draw_evenly(len(x), None, size, random)]
    rough = nearest_centers(x, few[plus_plus(few, None, k, random)])
    if not rough.squared_distances.any():
        return all_rows(few, None)
    return sensitive_sample(x, None, rough.labels, rough.squared_distances, size, random)
