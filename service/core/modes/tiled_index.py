"""An `Index` for many columns, where no tree prunes: every point is measured against every row."""

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.nearest import nearest_centers
from service.core.modes.windows import WORD, Windows
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import lean_kernel

_BLOCK_POINTS = 256
_BLOCK_WORK = 2**23  # points × rows × columns that outweigh a thread hand-off
_PACKING_POINTS = 24  # Laying a row out costs as much as measuring it against so many.


class TiledIndex:
    def __init__(self, rows: Floats) -> None:
        self._rows, self.size = rows, rows.size

    def pull(self, points: Floats, radius: float) -> tuple[Ints, Floats]:
        rows, counts, pulls = self._rows, np.zeros(len(points), np.intp), np.zeros(points.shape)
        # Many points keep the threads busy, and spare the sums of many blocks of rows.
        most_blocks = max(len(rows) >> 16, 8 if len(points) <= _BLOCK_POINTS else 1)

        def pull_block(first: int, last: int) -> None:
            windows = Windows.around(points[first:last], radius)
            for more_counts, more_pulls in parallel.map_blocks(
                lambda a, b: windows.pull(rows[a:b]), len(rows), _block_rows(windows), most_blocks
            ):
                counts[first:last] += more_counts
                pulls[first:last] += more_pulls

        pairs = -(-len(points) // (2 * _BLOCK_POINTS))
        parallel.map_blocks(
            pull_block, len(points), 1, 2 * pairs if len(points) > _BLOCK_POINTS else 1
        )
        return counts, pulls

    def nearest(self, x: Floats) -> tuple[Ints, Floats]:
        found = nearest_centers(x, self._rows)
        return found.labels, found.squared_distances

    def claims(self, radius: float) -> Ints:
        owners, free = np.full(len(self._rows), -1), np.arange(len(self._rows))
        while len(free):
            found = _first_claims(self._rows[free], radius)
            owners[free] = free[found]
            free = free[found < 0]
        return owners

    def arrays(self) -> dict[str, Floats]:
        return {"seeds": self._rows}


def _block_rows(windows: Windows) -> int:
    count, width = windows.points.shape
    rows = max(count, _BLOCK_WORK // ((count + _PACKING_POINTS) * width))
    return int(rows + -rows % WORD)


def _first_claims(rows: Floats, radius: float) -> Ints:
    """`claims` by the first block of rows only; -1 for the rows that it leaves."""
    windows, owners = Windows.around(rows[:_BLOCK_POINTS], radius), np.full(len(rows), -1)
    members = parallel.map_blocks(
        lambda a, b: windows.members(rows[a:b]), len(rows), _block_rows(windows)
    )
    _claim(np.hstack(members), owners)
    return owners


@lean_kernel
def _claim(members: Ints, owners: Ints) -> None:
    """Let each of the first rows, in turn and if unclaimed, claim its unclaimed `members`."""
    for claimant in range(len(members)):
        for word in range(members.shape[1] if owners[claimant] < 0 else 0):
            chosen = members[claimant, word]
            while chosen:
                row = word * WORD + simd.lowest_bit(chosen)
                chosen &= chosen - 1
                owners[row] = claimant if owners[row] < 0 else owners[row]
