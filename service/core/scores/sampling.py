"""A sample of rows that misses no cluster, for the scores that compare all pairs."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints

MOST_SUMS = 2**24
"""Silhouettes hold no more sums, of one row's distances to one cluster, than this at once."""

_FAIR_SHARE = 100  # rows that every cluster gets, where the sample has room


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Some rows. `stratified_sample` groups them by cluster."""

    rows: Ints
    labels: Ints
    weights: Floats  # how many rows of its cluster each one stands for


def stratified_sample(labels: Ints, most: int, seed: int) -> Sample | None:
    """At most `most` of the rows not labelled -1; all if they fit.

    Each cluster gets a floor of two rows or more, and the rest is shared by size. None if the
    floors alone are too many.
    """
    sizes = np.bincount(labels + 1)[1:]
    if (labelled := sizes.sum()) <= most:
        rows, taken = np.flatnonzero(labels >= 0), sizes
    else:
        floors = np.minimum(sizes, np.clip(most // (2 * len(sizes)), 2, _FAIR_SHARE))
        if (spare := most - floors.sum()) < 0:
            return None
        shares = np.cumsum(sizes - floors) * spare // (labelled - floors.sum())
        taken = floors + np.diff(shares, prepend=0)
        rows = _enough_rows(labels, sizes, taken, np.random.default_rng(seed))
    surplus = np.bincount(labels[rows], minlength=len(sizes)) - taken
    rows = rows[np.argsort(labels[rows], kind="stable")]
    chosen_labels = np.repeat(np.arange(len(sizes), dtype=np.int32), taken)
    skipped = np.cumsum(surplus) - surplus
    chosen = rows[np.arange(len(chosen_labels)) + skipped[chosen_labels]]
    return Sample(chosen, chosen_labels, sizes[chosen_labels] / taken[chosen_labels])


def _enough_rows(labels: Ints, sizes: Ints, taken: Ints, random: np.random.Generator) -> Ints:
    """Random rows in random order, a few more from each cluster than will be `taken`."""
    chances = (taken + 6 * np.sqrt(taken) + 12) / np.maximum(sizes, 1)
    chances = np.append(chances, 0).astype(np.float32)  # The last is for the label -1.
    while True:
        rows = np.flatnonzero(random.random(len(labels), np.float32) < chances[labels])
        if (np.bincount(labels[rows], minlength=len(sizes)) >= taken).all():
            return random.permutation(rows)
