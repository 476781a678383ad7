"""Mean shift with a flat window (Fukunaga and Hostetler, 1975; Comaniciu and Meer, 2002).

Climbs start from seeds, which are rows, and every row takes the peak that its nearest seed reached.
So a cluster is a basin of the density, of any shape, and new rows can be placed without the data.
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import distances_from
from service.core.modes.bandwidth import estimate_bandwidth
from service.core.modes.peaks import Peaks, distinct_rows, find_peaks, grid_cells
from service.core.modes.windows import index, index_windows, nearest_rows
from service.core.progress import Progress, stage, unwatched
from service.core.spatial.kdtree import KdTree

ALL_ROWS_SEED = 1000
"""Up to this many rows, every one is a seed."""

_FIRST_DRAW = 4096
_FIRST_DRAW_VALUES = 2**17
_SEED_CELL = 1 / 8  # of the bandwidth: drawn rows in one grid cell of this side give one seed
_LEAST_BASIN = 0.2  # of the rows in its window, a true peak draws at least this share
_FINEST_BANDWIDTH = 1e-150  # anything finer has no square


@dataclass(frozen=True, slots=True, eq=False)
class Basins:
    """All that is needed to place a row."""

    centers: Floats  # (k, d): the peaks
    seeds: KdTree
    seed_labels: Ints

    def place(self, x: Floats) -> tuple[Ints, Floats]:
        """Each row's cluster, and its distance from that cluster's peak."""
        labels = self.seed_labels[nearest_rows(self.seeds, x)[0]]
        return labels, distances_from(x, labels, self.centers)


@dataclass(frozen=True, slots=True, eq=False)
class MeanShift:
    basins: Basins
    labels: Ints  # (n,)
    distances: Floats  # (n,)
    bandwidth: float
    iterations: int  # of the longest climb
    converged: bool


def mean_shift(
    x: Floats, bandwidth: float | None = None, seed: int = 0, progress: Progress = unwatched
) -> MeanShift:
    """Find the peaks of the density of `x`, as seen through a window of radius `bandwidth`."""
    random = np.random.default_rng(seed)
    if bandwidth is None:
        # The estimate has its own draws, so that giving its value changes nothing else.
        bandwidth = estimate_bandwidth(x, random.spawn(1)[0], stage(progress, 0, 0.2))
    radius = max(bandwidth, _FINEST_BANDWIDTH)
    seeds, tree, nearest = _sow(x, radius, random)
    progress(0.35)
    peaks = find_peaks(index_windows(x), seeds, radius, stage(progress, 0.4, 1))
    basins = _without_ledges(peaks, seeds, tree, np.bincount(nearest, minlength=len(seeds)))
    labels = basins.seed_labels[nearest]
    distances = distances_from(x, labels, basins.centers)
    return MeanShift(basins, labels, distances, bandwidth, peaks.steps, peaks.converged)


def _without_ledges(peaks: Peaks, seeds: Floats, tree: KdTree, seed_rows: Ints) -> Basins:
    """Drop the peaks that most rows in their own window flow away from.

    A flat window can stall on a slope or a saddle. Seeds that did join the nearest that did not.
    """
    sizes = np.bincount(peaks.labels, seed_rows)
    kept = (sizes >= _LEAST_BASIN * peaks.counts) | (sizes == sizes.max())
    labels = (np.cumsum(kept, dtype=np.int32) - 1)[peaks.labels]
    if (stalled := ~kept[peaks.labels]).any():
        labels[stalled] = labels[~stalled][nearest_rows(index(seeds[~stalled]), seeds[stalled])[0]]
    return Basins(peaks.centers[kept], tree, labels)


def _sow(x: Floats, bandwidth: float, random: np.random.Generator) -> tuple[Floats, KdTree, Ints]:
    """Seeds that leave no row further than `bandwidth` from one; their index; each row's nearest.

    Each round draws more of the rows that are still too far, so no small cluster is missed.
    """
    seeds, far = np.empty((0, x.shape[1])), np.arange(len(x))
    draw = max(ALL_ROWS_SEED, min(_FIRST_DRAW, _FIRST_DRAW_VALUES // x.shape[1]))
    while True:
        drawn = np.sort(random.choice(far, min(draw, len(far)), replace=False))
        rows = np.asarray(x[drawn], np.float64)
        thinned = len(x) > ALL_ROWS_SEED
        firsts, _ = grid_cells(rows, _seed_cell(bandwidth, x)) if thinned else distinct_rows(rows)
        seeds = np.concatenate([seeds, rows[firsts]])
        tree = index(seeds)
        nearest, squares = nearest_rows(tree, x)
        if not len(far := np.flatnonzero(squares > bandwidth * bandwidth)):
            return seeds, tree, nearest
        draw *= 4


def _seed_cell(bandwidth: float, x: Floats) -> float:
    """A side so short that the whole cell lies well inside a seed's window."""
    return bandwidth * min(_SEED_CELL, 0.5 / float(np.sqrt(x.shape[1])))
