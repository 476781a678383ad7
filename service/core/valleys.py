"""Whether the rows thin out on the line from a cluster's centre to the nearest other.

If the data is one convex lump (log-concave, as uniform, normal and exponential data are), its
density along a line has no valley. Callers choose which rows to project on each line.
"""

from collections.abc import Sequence

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.space import SQUARED, coordinate_space
from service.core.distance.tiles import Tiles
from service.core.runtime import parallel


def nearest_others(points: Floats) -> tuple[Ints, Floats]:
    """For each point, the nearest that differs from it, and the squared distance; else infinity."""
    tiles, count = Tiles(coordinate_space(points, SQUARED)), len(points)

    def search(strip: tuple[int, int]) -> tuple[Ints, Floats]:
        squares = tiles.tile(*strip, 0, count)[:, :count]
        squares[squares == 0] = np.inf
        return squares.argmin(axis=1), squares.min(axis=1)

    others, squares = zip(*parallel.map_items(search, tiles.strips()), strict=True)
    return np.concatenate(others), np.concatenate(squares)


def sides_and_valleys(
    along: Floats, lines: Ints, count: int, between: Sequence[float], reach: float
) -> tuple[Ints, Ints]:
    """For each of `count` lines, the rows at its thinner end and at the thinnest place `between`.

    A row lies `along` its line, which runs from 0 to 1, and counts for the places within `reach`.
    """
    counts = [
        np.bincount(lines[np.abs(along - place) <= reach], minlength=count)
        for place in (0, 1, *between)
    ]
    return np.min(counts[:2], axis=0), np.min(counts[2:], axis=0)


def depth(sides: Ints, valleys: Ints) -> Floats:
    """By how many standard errors the counts in valleys lie below those at their sides."""
    return np.asarray((sides - valleys) / np.sqrt(np.maximum(sides + valleys, 1)))
