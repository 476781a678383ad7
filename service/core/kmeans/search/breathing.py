"""The search for large data: add many centres at once, settle, and merge as many away.

The cycle is that of breathing k-means (Fritzke, 2020). Here new centres start on far rows, rows
settle by single-row moves between their two nearest centres, and Ward's criterion picks the merges.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import pass_work
from service.core.kmeans.nearest import count_afresh, nearest_centers
from service.core.kmeans.sampling import Sample
from service.core.kmeans.search.hartigan import (
    OWN,
    RIVAL,
    RIVALS_ONLY,
    WORK,
    Draft,
    felt_drift,
    sweep,
)
from service.core.kmeans.search.merging import merge_down
from service.core.kmeans.seeding import far_rows
from service.core.kmeans.totals import Totals
from service.core.progress import Progress

_CALL_WORK = 300_000  # What Python adds to a pass.
_MOST_SWEEPS = 12
_MOMENTUM = 0.7
# Centres added by a breath, as a share of k: at first, its factor after a failure, and at least.
FIRST_DEPTH, _SHALLOWER, _LEAST_DEPTH = 0.3, 0.7, 0.02
_SUCCESS = 0.02  # A breath succeeds if it saves this share of an average cluster's cost.
_WINDFALL = 0.05  # After saving this share of the cost, another breath is due on any budget.
_DEEP = 20  # So many added centres would have found any cluster that should be split.


def draft_around(sample: Sample, centers: Floats, spent: float = 0.0) -> Draft:
    """Compare every row with every centre, then settle rows between their two nearest."""
    (n, d), k = sample.x.shape, len(centers)
    links, spans = np.empty((2, n), np.int32), np.empty((2, n))
    totals = Totals(sample.x, sample.weights, centers)
    count_afresh(totals, rivals=links[RIVAL], spans=spans)
    links[OWN] = totals.labels
    means = totals.means()
    shift = means - centers
    # Never zero, so that the first sweep looks at every row.
    drift = np.sqrt(np.einsum("ij,ij->i", shift, shift)) * felt_drift(1.0, d) + 1e-300
    work = pass_work(n, d, k) + _CALL_WORK
    ledger = np.array([totals.least_cost, spent + work])
    draft = Draft(means, totals.mass.copy(), drift, links, spans, ledger)
    _trade(sample, draft)
    return draft


def descend(sample: Sample, draft: Draft, tol: float, work: float) -> Draft:
    """Renew the rivals and settle again, with momentum, while that saves over `tol` of the cost."""
    earlier = draft
    while draft.ledger[WORK] < work:
        ahead = draft.centers + _MOMENTUM * (draft.centers - earlier.centers)
        trial = draft_around(sample, ahead, draft.ledger[WORK])
        draft.ledger[WORK] = trial.ledger[WORK]
        if draft.cost - trial.cost > tol * draft.cost:
            earlier, draft = draft, trial
        elif earlier is draft:
            break
        else:
            earlier = draft
    return draft


def breathe_once(sample: Sample, draft: Draft, depth: float, random: np.random.Generator) -> Floats:
    """The centres after adding and removing this share of them. Charges the work to `draft`."""
    k = len(draft.centers)
    wider = _inhale(sample, draft, int(depth * k) + 1, random)
    draft.ledger[WORK] = wider.ledger[WORK]
    return merge_down(wider.centers, wider.mass, k)


def breathe(
    sample: Sample, best: Draft, work: float, patience: int, random: np.random.Generator,
    progress: Progress,
) -> Draft:  # fmt: skip
    """Breathe until the work is spent, or `patience` breaths in a row have failed."""
    k, depth, failures, saving = len(best.centers), FIRST_DEPTH, 0, 1.0
    while (
        (best.ledger[WORK] < work or saving > _WINDFALL) and failures < patience and best.cost > 0
    ):
        centers = breathe_once(sample, best, depth, random)
        trial = draft_around(sample, centers, best.ledger[WORK])
        saving = 1 - trial.cost / best.cost
        best.ledger[WORK] = trial.ledger[WORK]
        if saving > 0:
            best = trial
        else:
            depth = max(depth * _SHALLOWER, _LEAST_DEPTH)
        # Where a deep breath is undone to the last row, the clusters are plain to see.
        is_undone = abs(saving) < 1e-9 and depth * k > _DEEP
        failures = 0 if saving > _SUCCESS / k else failures + (3 if is_undone else 1)
        progress(min(1.0, best.ledger[WORK] / work))
    return best


def _inhale(sample: Sample, draft: Draft, count: int, random: np.random.Generator) -> Draft:
    """A draft with up to `count` more clusters, each grown from a far row of a costly cluster."""
    x, k = sample.x, len(draft.centers)
    distances = draft.spans[OWN] ** 2
    costs = np.bincount(draft.links[OWN], sample.weights * distances, k)
    favour = (costs / (costs.max() or 1))[draft.links[OWN]]
    seeds = far_rows(x, sample.weights * favour, distances, count, random)
    if not len(seeds):
        return draft
    wider = Draft(
        np.concatenate([draft.centers, x[seeds]]),
        np.concatenate([draft.mass, np.zeros(len(seeds))]),
        np.concatenate([np.zeros(k), np.full(len(seeds), np.inf)]),
        draft.links.copy(),
        draft.spans.copy(),
        draft.ledger.copy(),
    )
    wider.links[RIVAL, seeds] = np.arange(k, k + len(seeds))
    sweep(x, sample.weights, wider, RIVALS_ONLY, np.empty_like(wider.centers))

    # Joining a cluster of one row costs only half the squared distance to it.
    new = nearest_centers(x, wider.centers[k:])
    apart = np.sqrt(new.squared_distances)
    is_drawn = apart < np.maximum(wider.spans[RIVAL], 1.5 * wider.spans[OWN])
    is_drawn &= (wider.links[OWN] < k) & (wider.mass[k:] > 0)[new.labels]
    np.copyto(wider.links[RIVAL], k + new.labels, where=is_drawn)
    np.copyto(wider.spans[RIVAL], apart, where=is_drawn)
    wider.drift[k:] = np.inf
    wider.ledger[WORK] += pass_work(len(x), x.shape[1], len(seeds)) + 2 * _CALL_WORK
    _trade(sample, wider)
    return wider


def _trade(sample: Sample, draft: Draft) -> None:
    """Sweep while that pays better than comparing all rows with all centres again would."""
    renewal = pass_work(len(sample.x), sample.x.shape[1], len(draft.centers)) + _CALL_WORK
    before, total = np.empty_like(draft.centers), 0.0
    for _ in range(_MOST_SWEEPS):
        spent = draft.ledger[WORK]
        saved = sweep(sample.x, sample.weights, draft, RIVALS_ONLY, before)
        total += saved
        if saved * renewal <= total * (draft.ledger[WORK] - spent):
            break
