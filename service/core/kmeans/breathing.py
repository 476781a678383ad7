"""The search for large data: add many centres at once, settle, and merge as many away.

The cycle is that of breathing k-means (Fritzke, 2020). Here new centres start on far rows, rows
settle by single-row moves between their two nearest centres, and Ward's criterion picks the merges.
"""

import numpy as np

from service.core.arrays import Floats
from service.core.kmeans.budgets import pass_work
from service.core.kmeans.hartigan import (
    OWN,
    RIVAL,
    RIVALS_ONLY,
    WORK,
    Draft,
    felt_drift,
    sweep,
)
from service.core.kmeans.labelling import Labeller
from service.core.kmeans.merging import merge_down
from service.core.kmeans.nearest import nearest_centers
from service.core.kmeans.sampling import Sample
from service.core.kmeans.seeding import far_rows
from service.core.kmeans.totals import Totals
from service.core.progress import Progress

_CALL_WORK = 300_000  # What Python adds to a pass.
_MOST_SWEEPS = 12
_MOMENTUM = 0.7
DEPTH = 0.3
SIG = 0.02
SHRINK = 0.7
PAY = 1.0
BOOST = 1


def draft_around(sample: Sample, centers: Floats, spent: float = 0.0) -> Draft:
    """Compare every row with every centre, then settle rows between their two nearest."""
    (n, d), k = sample.x.shape, len(centers)
    links, spans = np.empty((2, n), np.int32), np.empty((2, n))
    Labeller(sample.x, centers).label(centers, links[OWN], rivals=links[RIVAL], spans=spans)
    totals = Totals(sample.x, sample.weights, centers, links[OWN])
    means = totals.means()
    shift = means - centers
    # Never zero, so that the first sweep looks at every row.
    drift = np.sqrt(np.einsum("ij,ij->i", shift, shift)) * felt_drift(1.0, d) + 1e-300
    work = pass_work(n, d, k) + _CALL_WORK
    ledger = np.array([totals.cost - totals.saving(means).sum(), spent + work])
    draft = Draft(means, totals.mass.copy(), drift, links, spans, ledger)
    _trade(sample, draft, work)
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


def breathe(
    sample: Sample, best: Draft, work: float, patience: int, random: np.random.Generator,
    progress: Progress,
) -> Draft:  # fmt: skip
    """Breathe until the work is spent, or `patience` breaths in a row have saved little."""
    k = len(best.centers)
    depth, failures = k * DEPTH + 1, 0
    while best.ledger[WORK] < work and failures < patience and best.cost > 0:
        wider = _inhale(sample, best, int(depth), random)
        trial = draft_around(sample, merge_down(wider.centers, wider.mass, k), wider.ledger[WORK])
        saving = (best.cost - trial.cost) / best.cost
        if saving > 0:
            best = trial
        best.ledger[WORK] = trial.ledger[WORK]
        failures = 0 if saving > SIG / k else failures + 1
        if not saving > 0:
            depth = max(depth * SHRINK, 1 + k * 0.02)
        progress(min(1.0, best.ledger[WORK] / work))
    return best


def _inhale(sample: Sample, draft: Draft, count: int, random: np.random.Generator) -> Draft:
    """A draft with up to `count` more clusters, each grown from one far row."""
    x, k = sample.x, len(draft.centers)
    distances = draft.spans[OWN] ** 2
    costs = np.bincount(draft.links[OWN], sample.weights * distances, k)
    favour = (costs / costs.max()) ** BOOST
    seeds = far_rows(x, sample.weights * favour[draft.links[OWN]], distances, count, random)
    wider = Draft(
        np.concatenate([draft.centers, x[seeds]]),
        np.concatenate([draft.mass, np.zeros(len(seeds))]),
        np.concatenate([np.zeros(k), np.full(len(seeds), np.inf)]),
        draft.links.copy(),
        draft.spans.copy(),
        draft.ledger.copy(),
    )
    if not len(seeds):
        return wider
    wider.links[RIVAL, seeds] = np.arange(k, k + len(seeds))
    sweep(x, sample.weights, wider, RIVALS_ONLY, np.empty_like(wider.centers))

    # Joining a cluster of one row costs half the squared distance to it.
    new = nearest_centers(x, wider.centers[k:])
    apart = np.sqrt(new.squared_distances)
    is_drawn = (apart < np.maximum(wider.spans[RIVAL], 1.5 * wider.spans[OWN])) & (
        wider.links[OWN] < k
    )
    is_drawn &= wider.mass[k:][new.labels] > 0
    np.copyto(wider.links[RIVAL], k + new.labels, where=is_drawn)
    np.copyto(wider.spans[RIVAL], apart, where=is_drawn)
    wider.drift[k:] = np.inf
    wider.ledger[WORK] += pass_work(*x.shape, len(seeds)) + 2 * _CALL_WORK
    _trade(sample, wider, pass_work(*x.shape, k) + _CALL_WORK)
    return wider


def _trade(sample: Sample, draft: Draft, work: float) -> None:
    """Sweep while that pays better than comparing all rows with all centres again would."""
    before, total = np.empty_like(draft.centers), 0.0
    for _ in range(_MOST_SWEEPS):
        spent = draft.ledger[WORK]
        saved = sweep(sample.x, sample.weights, draft, RIVALS_ONLY, before)
        total += saved
        if saved * work <= PAY * total * (draft.ledger[WORK] - spent):
            break
