"""The nearest centre of each row, for k-means, its variants, quantisation and predict.

There are three ways to find it, with one answer: `direct` for little work or few centres,
`sieve` for many wide centres, and `yinyang` for the rest.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.labelling import sieve
from service.core.kmeans.labelling.direct import (
    UNLABELLED,
    Answers,
    beats_screening,
    direct_work,
    label_block,
    label_directly,
)
from service.core.kmeans.labelling.yinyang import Labeller
from service.core.kmeans.totals import Totals


@dataclass(frozen=True, slots=True, eq=False)
class Assignment:
    labels: Ints  # (n,) int32
    squared_distances: Floats  # (n,) float64


def nearest_centers(x: Floats, centers: Floats) -> Assignment:
    """Label each row by its nearest centre, as float64 differences would.

    Ties go to the lowest index, and a row's answer does not depend on the rows beside it.
    """
    labels, distances = np.empty(len(x), np.int32), np.empty(len(x))
    label_afresh(x, np.require(centers, np.float64, ["C", "W"]), Answers(labels, distances))
    return Assignment(labels, distances)


def nearest_totals(x: Floats, centers: Floats, weights: Floats | None = None) -> Totals:
    """Like `nearest_centers`, with each cluster's sums."""
    totals = Totals(x, weights, np.require(centers, np.float64, ["C", "W"]))
    count_afresh(totals)
    return totals


def nearest_and_rivals(x: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """Each row's nearest centre and its rival, and about the distances to them: both (2, n)."""
    links, spans = np.empty((2, len(x)), np.int32), np.empty((2, len(x)))
    label_afresh(x, centers, Answers(links[0], rivals=links[1], spans=spans))
    return links, spans


def count_afresh(totals: Totals, **rivalry: Floats) -> None:
    """Label the rows by the totals' centres, and sum them. `rivalry` is as in `Answers`."""
    answers = Answers(totals.labels, **rivalry)
    shape = (*totals.x.shape, len(totals.centers))
    if _is_direct(*shape):
        totals.recount(partial(label_block, totals.x, totals.centers, answers))
    elif sieve.suits(*shape):
        label_afresh(totals.x, totals.centers, answers)
        totals.recount()
    else:
        Labeller(totals.x, totals.centers).count(totals, answers)


def label_afresh(x: Floats, centers: Floats, answers: Answers) -> None:
    """Fill in the answers for float64 `centers`, in the quickest way."""
    (n, d), k = x.shape, len(centers)
    if _is_direct(n, d, k):
        label_directly(x, centers, answers)
    elif not sieve.suits(n, d, k):
        Labeller(x, centers).label(centers, answers)
    else:
        sieve.sift(x, centers, answers)
        if answers.labels.min() == UNLABELLED:
            Labeller(x, centers).label(centers, answers, only_unlabelled=True)


def _is_direct(n: int, d: int, k: int) -> bool:
    """Whether measuring every distance is the quickest way to label rows afresh."""
    return is_little_work(n, d, k) or beats_screening(n, d, k)


def is_little_work(n: int, d: int, k: int) -> bool:
    """Whether every distance can be measured in the time that the other ways take to prepare."""
    return direct_work(n, d, k) < 60_000 + d * (60 + 4 * k)
