"""A sample of rows that misses no cluster, for the scores that compare all pairs."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats, Ints

_FAIR_SHARE = 100  # rows that every cluster gets, where the sample has room


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Rows grouped by cluster."""

    rows: Ints
    labels: Ints
    weights: Floats  # how many rows of its cluster each one stands for


def stratified_sample(labels: Ints, most: int, seed: int) -> Sample | None:
    """At most `most` of the rows not labelled -1; all if they fit.

    Each cluster gets a floor of two rows or more, and the rest is shared by size. None if the
    floors alone are too many.
    """
    sizes = np.bincount(labels + 1)[1:]
    rows = np.flatnonzero(labels >= 0)
    taken = sizes
    if len(rows) > most:
        floors = np.minimum(sizes, np.clip(most // (2 * len(sizes)), 2, _FAIR_SHARE))
        if (spare := most - floors.sum()) < 0:
            return None
        taken = floors + np.diff(
            np.cumsum(sizes - floors) * spare // (len(rows) - floors.sum()), prepend=0
        )
        np.random.default_rng(seed).shuffle(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    chosen_labels = np.repeat(np.arange(len(sizes), dtype=np.int32), taken)
    skipped = np.cumsum(sizes - taken) - (sizes - taken)
    chosen = rows[np.arange(len(chosen_labels)) + skipped[chosen_labels]]
    return Sample(chosen, chosen_labels, sizes[chosen_labels] / taken[chosen_labels])
