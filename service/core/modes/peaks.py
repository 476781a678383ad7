"""Climb from many points to the peaks of the density, and merge peaks that lie close."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.modes.windows import Windows, claim_neighbors, shift
from service.core.progress import Progress, unwatched
from service.core.spatial.duplicates import first_copies

_MOST_STEPS = 512
_SHARED_PATH = 1 / 16  # climbers in one grid cell of this share of the bandwidth go on as one
_UNSHARED_WORK = 2**20  # up to this many points times values, every point climbs for itself


@dataclass(frozen=True, slots=True, eq=False)
class Peaks:
    """Where the climbs ended."""

    centers: Floats  # (k, d), densest first
    counts: Ints  # (k,): the rows in each one's window
    labels: Ints  # for each starting point
    steps: int  # of the longest climb
    converged: bool


def find_peaks(
    windows: Windows, starts: Floats, bandwidth: float, progress: Progress = unwatched
) -> Peaks:
    """Climb from each start. A peak within `bandwidth` of a denser one gives way to it."""
    points = np.array(starts, np.float64)
    counts, leaders = np.zeros(len(points), np.intp), np.arange(len(points))
    moving, taken = leaders.copy(), 0
    while len(moving) and taken < _MOST_STEPS:
        is_cheap = len(moving) * windows.tree.columns.size <= _UNSHARED_WORK
        steps = _MOST_STEPS - taken if is_cheap else min(1 + taken // 2, _MOST_STEPS - taken)
        climbers = points[moving]
        counts[moving], rests = shift(windows, climbers, bandwidth, steps)
        points[moving] = climbers
        taken += int(rests.max()) if rests.all() else steps
        if len(moving := moving[rests == 0]):
            firsts, cells = grid_cells(points[moving], _SHARED_PATH * bandwidth)
            leaders[moving] = moving[firsts[cells]]
            leaders, moving = leaders[leaders], moving[firsts]
        progress(1 - len(moving) / len(points))

    ends = np.flatnonzero(leaders == np.arange(len(points)))
    ends = ends[np.argsort(-counts[ends], kind="stable")]
    owners = claim_neighbors(points[ends], bandwidth)
    kept = owners == np.arange(len(ends))
    labels = np.empty(len(points), np.int32)
    labels[ends] = (np.cumsum(kept) - 1)[owners]
    return Peaks(points[ends[kept]], counts[ends[kept]], labels[leaders], taken, not len(moving))


def grid_cells(points: Floats, side: float) -> tuple[Ints, Ints]:
    """The first point in each occupied cell of a grid, and each point's place in that list."""
    return distinct_rows(np.floor((points - points[0]) / side))


def distinct_rows(rows: Floats) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, and each row's place in that list."""
    copies = first_copies(rows + 0.0)  # the sum makes −0 equal to 0 as bits
    is_first = copies == np.arange(len(rows))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[copies]
