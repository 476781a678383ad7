"""Each row's sum of distances to each cluster, measuring every pair of rows once."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.panels import PANEL
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles
from service.core.progress import Progress
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import kernel, lean_kernel

_BLOCKS = 12


class _Cells(NamedTuple):
    """Runs of consecutive rows on which all the labellings agree."""

    of_row: Ints  # (n,)
    ends: Ints  # (cells,) one past each one's last row
    clusters: Ints  # (cells, labellings)


def cluster_sums(space: Space, clusters: Ints, progress: Progress) -> Floats:
    """The (clusters, n) sums. `clusters` is (n, labellings), numbered on through the labellings.

    It is fastest when rows with the same labels lie together.
    """
    size, tiles = space.size, Tiles(space, rough=True)
    starts_cell = np.append(True, (clusters[1:] != clusters[:-1]).any(axis=1))
    firsts = np.flatnonzero(starts_cell)
    cells = _Cells(np.cumsum(starts_cell) - 1, np.append(firsts[1:], size), clusters[firsts])
    sums = np.zeros((clusters.max() + 1, size))
    side = tiles.height * max(1, size // (_BLOCKS * tiles.height))
    blocks = -(-size // side)

    def add_pair(pair: tuple[int, int]) -> None:
        top, left = pair[0] * side, pair[1] * side
        bottom, right = min(top + side, size), min(left + side, size)
        for first in range(top, bottom, tiles.height):
            for start, stop, tile in tiles.across(
                first, min(first + tiles.height, bottom), left, right
            ):
                _add_tile(tile, first, start, stop, cells, top != left, sums)

    # Within a round no two pairs share a block, so each sum grows in one order on any threads.
    for turn in range(blocks):
        partners = [(block, (turn - block) % blocks) for block in range(blocks)]
        pairs = [(a, b) for a, b in partners if a <= b]
        parallel.map_items(add_pair, sorted(pairs, key=lambda pair: pair[0] == pair[1]))
        progress((turn + 1) / blocks)
    return sums


@kernel
def _add_tile(
    tile: Floats, first: int, start: int, stop: int, cells: _Cells, both_ways: bool, sums: Floats
) -> None:
    """Add a tile to the sums of its columns, and if `both_ways` to those of its rows."""
    of_row, ends, clusters = cells
    height, low, high = len(tile), of_row[start], of_row[stop - 1] + 1
    down, along = np.zeros(stop - start), np.empty((high - low, height))
    for i in range(height):
        j, base = 0, i * tile.shape[1]
        for cell in range(low, high):
            end, total = min(ends[cell], stop) - start, 0.0
            if j + PANEL <= end:
                wide = simd.splat_wide(0.0)
                while j + PANEL <= end:
                    distances = simd.load_wide(tile, base + j)
                    simd.store(down, j, simd.load_wide(down, j) + distances)
                    wide, j = wide + distances, j + PANEL
                total = simd.lane_sum(wide)
            while j < end:
                down[j] += tile[i, j]
                total, j = total + tile[i, j], j + 1
            along[cell - low, i] = total
        cell = of_row[first + i]
        if i == height - 1 or ends[cell] == first + i + 1:
            _spread(down, clusters[cell], start, sums)
            for j in range(len(down)):
                down[j] = 0.0
    for cell in range(low, high if both_ways else low):
        _spread(along[cell - low], clusters[cell], first, sums)


@lean_kernel
def _spread(values: Floats, clusters: Ints, start: int, sums: Floats) -> None:
    """Add `values` to the sums of each of `clusters`, from row `start` on."""
    for cluster in clusters:
        target = sums[cluster, start:]
        for j in range(len(values)):
            target[j] += values[j]
