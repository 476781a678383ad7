"""Mean shift with a flat window (Fukunaga and Hostetler, 1975; Comaniciu and Meer, 2002).

Climbs start from seeds, which are rows, and every row takes the peak that its nearest seed reached.
So a cluster is a basin of the density, of any shape, and new rows can be placed without the data.
"""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import distances_from
from service.core.modes.bandwidth import estimate_bandwidth
from service.core.modes.index import Index, index_type
from service.core.modes.peaks import Peaks, find_peaks
from service.core.modes.sizes import ALL_ROWS_SEED, first_draw, seed_cell, suits_span
from service.core.progress import Progress, stage, unwatched
from service.core.span import row_span
from service.core.spatial.duplicates import distinct_rows

_LEAST_BASIN = 0.2  # of the rows in its window, a true peak draws at least this share
_MOST_STEPS = 512
_RADII = 1e-150, 1e150  # anything beyond has no square
_SPAN_SLACK = 1 + 1e-6  # keeps a row at exactly the bandwidth inside, whatever the span rounds


@dataclass(frozen=True, slots=True, eq=False)
class Basins:
    """All that is needed to place a row."""

    centers: Floats  # (k, d): the peaks
    seeds: Index
    seed_labels: Ints

    def place(self, x: Floats) -> tuple[Ints, Floats]:
        """Each row's cluster, and its distance from that cluster's peak."""
        labels = self.seed_labels[self.seeds.nearest(x)[0]]
        return labels, distances_from(x, labels, self.centers)


@dataclass(frozen=True, slots=True, eq=False)
class MeanShift:
    basins: Basins
    labels: Ints  # (n,)
    distances: Floats  # (n,)
    bandwidth: float
    iterations: int  # of the longest climb
    converged: bool


@dataclass(frozen=True, slots=True, eq=False)
class _Seeds:
    rows: Ints  # their numbers
    index: Index
    nearest: Ints  # (n,): each row's seed


def mean_shift(
    x: Floats, bandwidth: float | None = None, seed: int = 0, progress: Progress = unwatched
) -> MeanShift:
    """Find the peaks of the density of `x`, as seen through a window of radius `bandwidth`."""
    random, (n, d) = np.random.default_rng(seed), x.shape
    span = row_span(x) if suits_span(n, d) else None
    rows = x if span is None else span.rows
    if bandwidth is None:
        # The estimate has its own draws, so that giving its value changes nothing else.
        bandwidth = estimate_bandwidth(rows, random.spawn(1)[0], stage(progress, 0, 0.2))
    radius = float(np.clip(bandwidth, *_RADII)) * (1 if span is None else _SPAN_SLACK)
    seeds = _sow_all(x) if n <= ALL_ROWS_SEED else _sow(x, radius, random)
    progress(0.35)

    starts = np.asarray(rows[seeds.rows], np.float64)
    index = index_type(rows.shape[1], len(starts))
    peaks = find_peaks(index(rows), starts, radius, _MOST_STEPS, stage(progress, 0.4, 1))
    centers, seed_labels = _without_ledges(peaks, starts, seeds.nearest, index)
    basins = Basins(centers if span is None else span.lift(centers), seeds.index, seed_labels)
    labels = seed_labels[seeds.nearest]
    distances = distances_from(x, labels, basins.centers)
    return MeanShift(basins, labels, distances, bandwidth, peaks.steps, peaks.converged)


def _without_ledges(
    peaks: Peaks, seeds: Floats, nearest: Ints, index: type[Index]
) -> tuple[Floats, Ints]:
    """The peaks and each seed's label, less the peaks that most rows in their window flow from.

    A flat window can stall on a slope or a saddle. Seeds that did join the nearest that did not.
    """
    sizes = np.bincount(peaks.labels, np.bincount(nearest, minlength=len(seeds)))
    kept = (sizes >= _LEAST_BASIN * peaks.counts) | (sizes == sizes.max())
    labels = (np.cumsum(kept, dtype=np.int32) - 1)[peaks.labels]
    if (stalled := ~kept[peaks.labels]).any():
        labels[stalled] = labels[~stalled][index(seeds[~stalled]).nearest(seeds[stalled])[0]]
    return peaks.centers[kept], labels


def _sow_all(x: Floats) -> _Seeds:
    firsts, places = distinct_rows(x)
    distinct = x if len(firsts) == len(x) else x[firsts]
    return _Seeds(firsts, _indexed(distinct), places)


def _sow(x: Floats, radius: float, random: np.random.Generator) -> _Seeds:
    """Seeds that leave no row further than `radius` from one.

    Each round draws more of the rows that are still too far, so no small cluster is missed.
    """
    n, d = x.shape
    seeds, far = np.empty(0, np.intp), np.arange(n)
    draw, side = first_draw(d), seed_cell(radius, d)
    while True:
        drawn = np.sort(random.choice(far, min(draw, len(far)), replace=False))
        cells = np.floor(np.subtract(x[drawn], x[drawn[0]], dtype=np.float64) / side)
        seeds = np.concatenate([seeds, drawn[distinct_rows(cells)[0]]])
        index = _indexed(x[seeds])
        nearest, squares = index.nearest(x)
        if not len(far := np.flatnonzero(squares > radius * radius)):
            return _Seeds(seeds, index, nearest)
        draw *= 4


def _indexed(seeds: Floats) -> Index:
    return index_type(seeds.shape[1], len(seeds))(seeds)
