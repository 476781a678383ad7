"""Lists of merges, and the copies of rows that every linkage merges first."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.distance.space import (
    EUCLIDEAN,
    GIVEN,
    HAMMING,
    SHARED_FRACTION,
    SQUARED,
    TANIMOTO,
    Space,
    fingerprints,
)
from service.core.spatial.duplicates import first_copies


class Merges(NamedTuple):
    """Merge i joins the clusters that hold rows `first[i]` and `second[i]`."""

    first: Ints  # int32
    second: Ints  # int32
    heights: Floats

    def take(self, chosen: Ints) -> "Merges":
        """Some of the merges, in the order given."""
        return Merges(*(array.take(chosen) for array in self))

    def by_height(self, tie_keys: Ints | None = None) -> "Merges":
        """Lowest first. Equal heights go by `tie_keys`, or else keep their order."""
        # A stable sort is three times slower, so only the ties get one.
        order = np.argsort(self.heights)
        heights = self.heights.take(order)
        repeated = heights[1:] == heights[:-1]
        tied = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
        if len(tied):
            chosen = order[tied]
            keys = chosen if tie_keys is None else tie_keys[chosen]
            order[tied] = chosen[np.lexsort((keys, heights[tied]))]
        return Merges(self.first.take(order), self.second.take(order), heights)


def empty_merges(count: int) -> Merges:
    """Room for `count` merges."""
    return Merges(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))


def joined(*parts: Merges) -> Merges:
    """One list after another."""
    return Merges(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Distinct:
    """A space with each row once. Searches among many equal rows would be quadratic."""

    space: Space
    rows: Ints  # (m,) int32: the first row with each value
    counts: Floats  # (m,) how many rows have it
    copies: Merges  # each later row joined to the first of its value, at height 0


def distinct(space: Space) -> Distinct:
    """Set apart the copies in a space."""
    if space.code in (SQUARED, EUCLIDEAN):
        space = space._replace(rows=_varying_columns(space.rows))
    numbers = np.arange(space.size, dtype=np.int32)
    if space.code in (SHARED_FRACTION, GIVEN):
        firsts = numbers  # Equal rows need not be 0 apart, or the rows are unknown.
    elif space.code in (TANIMOTO, HAMMING):
        firsts = first_copies(fingerprints(space))
    else:
        firsts = first_copies(space.rows)
    is_first = firsts == numbers
    if is_first.all():
        return Distinct(space, numbers, np.ones(space.size), empty_merges(0))
    rows, later = numbers[is_first], numbers[~is_first]
    counts = np.bincount(firsts)[rows].astype(np.float64)
    copies = Merges(firsts[later], later, np.zeros(len(later)))
    return Distinct(space.take(rows), rows, counts, copies)


def _varying_columns(rows: Floats) -> Floats:
    """Drop constant columns, which would hide how few dimensions there are. One always stays."""
    varying = (rows[:: max(1, len(rows) // 64)] != rows[0]).any(axis=0)
    if not varying.all():
        varying = (rows != rows[0]).any(axis=0)
        varying[varying.argmax()] = True
    return rows if varying.all() else rows.compress(varying, axis=1)
