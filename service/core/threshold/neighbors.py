"""Finding the pairs within a distance by comparing rows in tiles, with no matrix."""

from collections.abc import Iterator

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance import space as codes
from service.core.distance.space import Space
from service.core.distance.tiles import Tiles

# The threshold is inclusive, so a distance that misses it only by rounding is within it.
_ROUNDING = 1 + 1e-12
_SAFELY = 1 + 1e-9
_SAMPLED_VALUES = 2**15
_FEWEST_SAMPLED_ROWS = 16


def inclusive(space: Space, max_distance: float) -> tuple[Space, float]:
    """A space with the same neighbours that needs no square roots, and the limit in it."""
    limit = max(max_distance * _ROUNDING, space.resolution)
    if space.code == codes.EUCLIDEAN:
        return space._replace(code=codes.SQUARED), limit * limit
    return space, limit


class Sweep:
    """Rows sorted by one number that neighbours nearly share, which spares distant pairs."""

    def __init__(self, space: Space, limit: float) -> None:
        keys, reaches = _keys_and_reaches(space, limit)
        self.order: Ints = np.argsort(keys, kind="stable")
        self.tiles = Tiles(space.take(self.order), limit=limit)
        self._ends = np.searchsorted(keys[self.order], reaches[self.order], side="right")

    def across(self, first: int, last: int) -> Iterator[tuple[int, int, Floats]]:
        """The tiles that hold every later neighbour of positions `first` to `last`."""
        return self.tiles.across(first, last, first, max(last, int(self._ends[last - 1])))


def _keys_and_reaches(space: Space, limit: float) -> tuple[Floats, Floats]:
    """Each row's key, and the largest key that a neighbour of it can have."""
    code, rows, constants = space
    limit *= _SAFELY
    if code == codes.TANIMOTO and limit < 1:
        return rows[:, -2], rows[:, -2] / (1 - limit)
    if code == codes.HAMMING:
        return rows[:, -2], rows[:, -2] + limit * constants[0]
    if code in codes.COORDINATE_CODES:
        sampled = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_VALUES // rows.shape[1])
        sample = rows[:: max(1, len(rows) // sampled)]
        keys = rows[:, np.abs(sample - sample.mean(axis=0)).sum(axis=0).argmax()]
        return keys, np.nextafter(keys + (limit**0.5 if code == codes.SQUARED else limit), np.inf)
    return np.zeros(space.size), np.zeros(space.size)
