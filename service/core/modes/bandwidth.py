"""The default bandwidth: the one that shows the most peaks with real valleys between them.

On a sample, the bandwidth climbs a ladder from the spacing of neighbouring rows until one peak is
left, the peaks of each rung starting the climbs of the next (scale-space clustering: Leung, Zhang
and Xu, 2000). A peak counts for its rung if rows are clearly scarcer on the way to the nearest
other peak, and against it if they are not.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.covariance.moments import group_rows
from service.core.modes.index import index_type
from service.core.modes.peaks import find_peaks
from service.core.modes.sizes import sample_size
from service.core.progress import Progress, unwatched
from service.core.spatial.duplicates import distinct_rows
from service.core.valleys import depth, nearest_others, sides_and_valleys

_SPACED_ROWS = 1000  # the spacing of neighbours is that among so many
_RUNG_STEPS = 8  # A climb that needs more goes on at the next rung.
_MAJOR_SHARE = 0.002  # of the rows; a peak with fewer is a straggler
_COVERED_SHARE = 0.85  # a rung is judged only if its major peaks hold this share of the rows
_STRAGGLER_COST = 0.05
_VALLEY_REACH = 1 / 5  # of the distance between two peaks
_LASTING = 2.0  # with too few rows to show valleys, peaks must last while the bandwidth grows so
_ROUNDED_LEVELS = 10  # a column with more values than this is a measurement, not a code
_ROUNDED_COLUMNS = 32  # with more that vary, no one column's rounding sets the spacing


class _Rung(NamedTuple):
    bandwidth: float
    majors: int  # 0 if they hold too few of the rows
    merit: float  # about one for each peak with a valley, less one for each without
    convincing: bool  # whether its valleys are too deep to be chance


def estimate_bandwidth(
    x: Floats, random: np.random.Generator, progress: Progress = unwatched
) -> float:
    """A bandwidth for `x`. Where no valley shows, it is one that gives a single major peak."""
    size = sample_size(*x.shape)
    sample = np.asarray(x[np.sort(random.choice(len(x), size, replace=False))], np.float64)
    rungs = list(_climb_ladder(sample, progress))
    if not rungs:
        return 1.0
    if any(rung.convincing for rung in rungs):
        best = max(rungs, key=lambda rung: rung.merit)
        peers = [
            rung for rung in rungs if rung.majors == best.majors and rung.merit > best.merit - 1
        ]
        fewest_stragglers = [
            rung for rung in peers if rung.merit > best.merit - _STRAGGLER_COST / 2
        ]
        return max(peers[len(peers) // 2].bandwidth, fewest_stragglers[0].bandwidth)

    runs = (list(run) for majors, run in itertools.groupby(rungs, lambda r: r.majors) if majors > 1)
    longest = max(runs, key=len, default=rungs[-1:])
    if longest[-1].bandwidth >= _LASTING * longest[0].bandwidth:
        return longest[len(longest) // 2].bandwidth
    # All rows reach further into the tails than the sample does, and climb from more places.
    return 1.25 * rungs[-1].bandwidth


def _climb_ladder(sample: Floats, progress: Progress) -> Iterator[_Rung]:
    firsts, labels = distinct_rows(sample)
    if len(firsts) == 1:
        return
    centers, rows = sample[firsts], index_type(sample.shape[1], 0)(sample)
    bandwidth = _lowest_rung(centers)
    # The more columns, the more alike all distances are, and the finer the ladder must be.
    growth = math.exp(np.clip(0.5 / math.sqrt(sample.shape[1]), 0.05, 0.1))
    rung = None
    while len(centers) > 1:
        peaks = find_peaks(rows, centers, bandwidth, _RUNG_STEPS)
        if rung is not None and peaks.steps == 1 and len(peaks.centers) == len(centers):
            rung = rung._replace(bandwidth=bandwidth)
        else:
            centers, labels = peaks.centers, peaks.labels[labels]
            rung = _judge(sample, centers, labels, bandwidth)
        yield rung
        bandwidth *= growth
        progress(1 - math.log(len(centers)) / math.log(len(firsts)))


def _lowest_rung(points: Floats) -> float:
    """Just under the spacing of neighbours, but over the step to which a column was rounded."""
    few = points[:: -(-len(points) // _SPACED_ROWS)]
    closest, usual = np.sqrt(np.quantile(nearest_others(few)[1], [0.05, 0.25]))
    # With many columns, the usual spacing is hardly over the least, below which nothing moves.
    spacing = max(0.95 * float(usual), 1.000001 * float(closest))
    points = points[:, (points != points[0]).any(axis=0)]
    if points.shape[1] > _ROUNDED_COLUMNS:
        return max(spacing, 1e-150)
    gaps = np.diff(np.sort(points, axis=0), axis=0)
    measured = gaps[:, np.count_nonzero(gaps, axis=0) >= _ROUNDED_LEVELS]
    steps = np.where(measured > 0, measured, np.inf).min(axis=0)
    return max(spacing, 1.5 * float(steps.max(initial=0.0)), 1e-150)


def _judge(sample: Floats, centers: Floats, labels: Ints, bandwidth: float) -> _Rung:
    sizes = np.bincount(labels)
    majors = np.flatnonzero(sizes >= max(2, _MAJOR_SHARE * len(sample)))
    if sizes[majors].sum() < _COVERED_SHARE * len(sample):
        return _Rung(bandwidth, 0, -math.inf, False)
    if len(majors) == 1:
        return _Rung(bandwidth, 1, -math.inf, False)
    depths = _valley_depths(sample, centers, labels, majors)
    merit = np.clip(depths - 1.25, -1, 1).sum() - _STRAGGLER_COST * (len(sizes) - len(majors))
    return _Rung(bandwidth, len(majors), float(merit), np.clip(depths - 2, -1, 1).sum() >= 1.5)


def _valley_depths(sample: Floats, centers: Floats, labels: Ints, majors: Ints) -> Floats:
    """For each major peak, how far the count of rows falls half way to the nearest other.

    Only the rows of those two count, since their border already follows the density.
    """
    peaks, count = centers[majors], len(majors)
    partners, squares = nearest_others(peaks)
    directions = (peaks[partners] - peaks) / squares[:, None]
    sizes, rows = _members(labels, np.concatenate([majors, majors[partners]]))
    lines = np.repeat(np.tile(np.arange(count), 2), sizes)
    gaps = sample.take(rows, axis=0)
    gaps -= peaks.take(lines, axis=0)
    along = np.einsum("ij,ij->i", gaps, directions.take(lines, axis=0))
    return depth(*sides_and_valleys(along, lines, count, [0.5], _VALLEY_REACH))


def _members(labels: Ints, clusters: Ints) -> tuple[Ints, Ints]:
    """The sizes of some `clusters`, and the rows of one after another."""
    rows, bounds = group_rows(len(labels), labels, int(labels.max()) + 1)
    sizes = np.diff(bounds)[clusters]
    shifts = np.repeat(bounds[clusters + 1] - np.cumsum(sizes), sizes)
    return sizes, rows.take(np.arange(len(shifts)) + shifts)
