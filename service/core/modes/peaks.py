"""Climb from many points to the peaks of the density, and merge peaks that lie close."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.modes.index import Index
from service.core.progress import Progress, unwatched

_AT_REST = 1e-3  # a shift below this share of the bandwidth ends a climb
_SHARED_PATH = 1 / 20  # climbers within this share of the bandwidth of another go on as one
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
    rows: Index, starts: Floats, bandwidth: float, most_steps: int, progress: Progress = unwatched
) -> Peaks:
    """Move each start to the mean of the rows within `bandwidth` until it rests.

    A peak within `bandwidth` of a denser one gives way to it.
    """
    points, index = np.array(starts, np.float64), type(rows)
    counts, leaders = np.zeros(len(points), np.intp), np.arange(len(points))
    moving, steps = leaders.copy(), 0
    while len(moving) and steps < most_steps:
        climbers = points[moving]
        found, shifts = rows.pull(climbers, bandwidth)
        shifts /= np.maximum(found, 1)[:, None]
        points[moving], counts[moving], steps = climbers + shifts, found, steps + 1
        moving = moving[np.einsum("ij,ij->i", shifts, shifts) > (_AT_REST * bandwidth) ** 2]
        if len(moving) > 1 and len(moving) * rows.size > _UNSHARED_WORK:
            leaders[moving] = moving[index(points[moving]).claims(_SHARED_PATH * bandwidth)]
            leaders, moving = leaders[leaders], moving[leaders[moving] == moving]
        progress(1 - len(moving) / len(points))

    ends = np.flatnonzero(leaders == np.arange(len(points)))
    ends = ends[np.argsort(-counts[ends], kind="stable")]
    owners = index(points[ends]).claims(bandwidth)
    kept = owners == np.arange(len(ends))
    labels = np.empty(len(points), np.int32)
    labels[ends] = (np.cumsum(kept) - 1)[owners]
    return Peaks(points[ends[kept]], counts[ends[kept]], labels[leaders], steps, not len(moving))
