"""k-means for a whole range of k. Each fit starts from the one before, with one more centre."""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import BUDGETS, Effort
from service.core.kmeans.fit import kmeans
from service.core.kmeans.nearest import nearest_centers
from service.core.kmeans.sampling import Sample, all_rows, draw_evenly, sensitive_sample
from service.core.kmeans.seeding import far_rows, plus_plus

_STEPS = 20


def growing_centers(
    x: Floats, counts: range, effort: Effort, spherical: bool = False, seed: int = 0
) -> Iterator[Floats]:
    """Centres for each count in turn, until every distinct row has its own.

    A good start leaves little to search for, so each fit takes one level of effort less.
    """
    random = np.random.default_rng(seed)
    lesser: Effort = "balanced" if effort == "thorough" else "fast"
    sample = _sample(x, counts[-1], BUDGETS[lesser].sample_size(counts[-1]), random)
    start = None
    for k in counts:
        found = kmeans(
            sample.x, k, effort=lesser, weights=sample.weights, spherical=spherical,
            initial_centers=start, max_iter=_STEPS, seed=seed + k,
        )  # fmt: skip
        yield found.centers
        added = far_rows(sample.x, sample.weights, found.squared_distances, 1, random)
        if len(found.centers) < k or not len(added):
            return
        start = np.concatenate([found.centers, sample.x[added]])


def _sample(x: Floats, k: int, size: int, random: np.random.Generator) -> Sample:
    """All rows, or a sample that misses no small, far cluster."""
    if len(x) <= 2 * size:
        return all_rows(x, None)
    few = x[draw_evenly(len(x), None, size, random)]
    rough = nearest_centers(x, few[plus_plus(few, None, k, random)])
    if not rough.squared_distances.any():
        return all_rows(few, None)
    return sensitive_sample(x, None, rough.labels, rough.squared_distances, size, random)
