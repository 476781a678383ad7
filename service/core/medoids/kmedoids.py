"""k-medoids on a space of any size: the whole matrix where it fits, otherwise a sample's."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Ints
from service.core.distance.matrices import square_matrix
from service.core.distance.nearest import Nearest, nearest_rows, tiles_between
from service.core.distance.space import SHARED_FRACTION, Space, fingerprints
from service.core.medoids.budgets import BUDGETS, LEAST_REFINED_CELLS
from service.core.medoids.refinement import refine
from service.core.medoids.search import search_matrix
from service.core.progress import Progress, stage, unwatched
from service.core.spatial.duplicates import first_copies

_PROBED_VALUES = 2**16


@dataclass(frozen=True, slots=True, eq=False)
class Medoids:
    """Distinct medoids, each in its own cluster. Fewer than asked for if no more would help."""

    rows: Ints  # (k,)
    nearest: Nearest

    @property
    def cost(self) -> float:
        return float(self.nearest.distances.sum())


class MedoidSearch:
    """Minimises the sum of distances to the nearest of k rows, for one k or many.

    It holds a float32 matrix of `sample_size` (≥ k) rows. If the space has more, the sample's
    medoids are then refined against all rows, in about as much memory again.
    """

    def __init__(
        self, space: Space, sample_size: int, seed: int = 0, progress: Progress = unwatched
    ) -> None:
        self._space, self._seed = space, seed
        self._originals, self._scale = _originals(space), _float32_scale(space)
        self._sample = np.arange(space.size)
        if sample_size < space.size:
            drawn = np.random.default_rng(seed).choice(space.size, sample_size, replace=False)
            self._sample = np.sort(drawn)
            space = space.take(self._sample)
        self._eligible = np.sort(np.unique(self._originals[self._sample], return_index=True)[1])
        self._matrix = square_matrix(space, self._scale, progress)

    def solve(
        self,
        k: int,
        effort: str = "balanced",
        progress: Progress = unwatched,
        start: Ints | None = None,
        start_cost: float = 0.0,
    ) -> Medoids:
        """The best k medoids found. They cost no more than `start`, which may be fewer.

        Where its cost is known, `start` is not measured again unless the search ends above that.
        """
        space, originals = self._space, self._originals
        turns = BUDGETS[effort].refinements if len(self._sample) < space.size else 0
        searching = stage(progress, 0, 0.4) if turns else progress
        chosen = search_matrix(self._matrix, self._eligible, k, effort, self._seed, searching)
        found = _assign(space, originals[self._sample[chosen]], k, originals)
        if start is not None and found.cost > start_cost:
            found = min(found, _assign(space, start, k, originals), key=lambda each: each.cost)
        return self._refined(found, k, turns, stage(progress, 0.4, 1)) if turns else found

    def _refined(self, found: Medoids, k: int, turns: int, progress: Progress) -> Medoids:
        space, originals = self._space, self._originals
        random = np.random.default_rng(self._seed)
        cells = max(self._matrix.size, LEAST_REFINED_CELLS)
        for turn in range(turns):
            rows = refine(space, found.rows, found.nearest, self._scale, cells, random)
            refined = _assign(space, originals[rows], k, originals)
            if refined.cost >= found.cost:
                break
            found = refined
            progress((turn + 1) / turns)
        return found


def _originals(space: Space) -> Ints:
    """For each row, the one that may be a medoid in its stead.

    Equal rows are apart under `shared_fraction`, so nothing else keeps them from both being chosen.
    """
    if space.code != SHARED_FRACTION:
        return np.arange(space.size)
    return first_copies(fingerprints(space)).astype(np.int64)


def _float32_scale(space: Space) -> float:
    """A factor that brings the distances into float32's range: 1 for all but extreme units."""
    step = max(1, space.size // max(8, min(256, _PROBED_VALUES // space.rows.shape[1])))
    probes, others = space.take(np.arange(3) * space.size // 3), np.arange(0, space.size, step)
    tiles = tiles_between(probes, space.take(others), 0, len(others))
    seen = np.concatenate([tile[tile > 0] for _, _, tile in tiles])
    if not len(seen) or 1e-15 < seen.max() < 1e20:
        return 1.0
    # Large distances may be capped, but small ones decide the answer and must not vanish.
    largest, small = float(seen.max()), float(np.sort(seen)[len(seen) // 20])
    scale = min(1e15 / largest, 1e300)
    return scale if largest < 1 else max(scale, min(1, 1e-10 / small))


def _assign(space: Space, medoids: Ints, k: int, originals: Ints) -> Medoids:
    """Label the rows. Medoids that serve none give way to the worst served rows."""
    medoids = _without_twins(space, np.unique(medoids))
    nearest = nearest_rows(space.take(medoids), space)
    serving = medoids[np.bincount(nearest.labels, minlength=len(medoids)) > 0]
    if len(serving) < k:
        medoids = _with_farthest(space, serving, k, nearest, originals)
        nearest = nearest_rows(space.take(medoids), space)
    nearest.labels[medoids] = np.arange(len(medoids))  # Gaps can put two medoids at distance 0.
    return Medoids(medoids, nearest)


def _without_twins(space: Space, medoids: Ints) -> Ints:
    """Leave out each medoid that only rounding sets apart from an earlier one."""
    if not space.resolution:
        return medoids
    chosen = space.take(medoids)
    firsts = [
        (tile[:, : right - left] <= space.resolution).argmax(axis=0)
        for left, right, tile in tiles_between(chosen, chosen, 0, chosen.size)
    ]
    return np.asarray(medoids[np.concatenate(firsts) == np.arange(chosen.size)])


def _with_farthest(space: Space, medoids: Ints, k: int, nearest: Nearest, originals: Ints) -> Ints:
    rows = medoids.tolist()
    distances = np.where(originals == np.arange(space.size), nearest.distances, 0.0)
    while len(rows) < k and distances[farthest := int(distances.argmax())] > space.resolution:
        rows.append(farthest)
        added = nearest_rows(space.take(slice(farthest, farthest + 1)), space)
        np.minimum(distances, added.distances, out=distances)
    return np.sort(rows)
