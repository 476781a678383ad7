"""k-means: the centres that minimise the weighted sum of squared distances to the nearest one."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.clusters import pair_centers
from service.core.directions import unit_rows
from service.core.kmeans.budgets import BUDGETS, MAX_ITER, Budget, Effort
from service.core.kmeans.labelling.screening import central_row
from service.core.kmeans.line import optimal_centers
from service.core.kmeans.lloyd import Lloyd, Partition
from service.core.kmeans.nearest import nearest_centers, nearest_totals
from service.core.kmeans.sampling import (
    Sample,
    all_rows,
    draw_evenly,
    even_sample,
    sensitive_sample,
)
from service.core.kmeans.search.retrying import explains_little, search_again
from service.core.kmeans.search.strategy import search
from service.core.kmeans.seeding import plus_plus, random_rows
from service.core.progress import Progress, stage, unwatched

Init: TypeAlias = Literal["kmeans++", "random"]

_FEW_STEPS = 3
_FARTHEST = 16  # rows of a sample, by which its tails are judged


def kmeans(
    x: Floats,
    k: int,
    *,
    effort: Effort | Budget = "balanced",
    weights: Floats | None = None,
    spherical: bool = False,
    initial_centers: Floats | None = None,
    init: Init = "kmeans++",
    max_iter: int | None = None,
    tol: float | None = None,
    history: bool = False,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Partition:
    """Cluster the rows of `x` around `k` centres; fewer if fewer rows are distinct.

    `plain` is Lloyd's algorithm from one start. The other efforts search from that start, on a
    sample where there are many rows, and end with Lloyd's steps over all rows; `max_iter`, `tol`
    and `history` concern those steps. `weights` are float64, not negative and not all zero.
    `spherical` clusters the rows' directions around centres of unit length. Clusters keep the order
    of `initial_centers`.
    """
    if spherical:
        x = unit_rows(x)
        initial_centers = None if initial_centers is None else unit_rows(initial_centers)
    random = np.random.default_rng(seed)
    if effort == "plain":
        if initial_centers is None:
            initial_centers = _start(x, weights, k, init, random, greedy=True)
        lloyd = Lloyd(x, initial_centers, weights, spherical)
        return lloyd.run(max_iter or MAX_ITER, tol or 0.0, history=history, progress=progress)

    budget = effort if isinstance(effort, Budget) else BUDGETS[effort]
    steps, searching = max_iter or budget.final_steps, stage(progress, 0, 0.7)

    def label_rows(centers: Floats) -> Lloyd:
        if initial_centers is not None:
            centers = _in_order_of(initial_centers, centers)
        return Lloyd(x, centers, weights, spherical, keep_bounds=steps > _FEW_STEPS)

    ramp = budget.ramp if tol in (None, budget.tol) else 0
    if x.shape[1] == 1:
        lloyd = label_rows(optimal_centers(x[:, 0], weights, k, searching))
    else:
        lloyd = _search(x, weights, k, initial_centers, init, budget, label_rows, random, searching)
        may_retry = initial_centers is None and budget.may_retry(len(x), x.shape[1], k)
        if may_retry and explains_little(lloyd.totals):
            ramp *= budget.persistence(len(x), k)  # Such data has long, flat stretches.
            better = search_again(lloyd.totals, weights, budget, random)
            if better is not None:
                del lloyd
                lloyd = label_rows(better)
    return lloyd.run(
        steps,
        budget.tol if tol is None else tol,
        ramp=ramp,
        momentum=not history,
        history=history,
        progress=stage(progress, 0.7, 1),
    )


def _in_order_of(given: Floats, found: Floats) -> Floats:
    """Put each found centre in the place of the given one that it is paired with."""
    ordered = given.astype(np.float64)
    ordered[pair_centers(found, given)[0]] = found
    return ordered


def _start(
    x: Floats, weights: Floats | None, k: int, init: Init, random: np.random.Generator,
    greedy: bool = False,
) -> Floats:  # fmt: skip
    rows = (
        random_rows(len(x), weights, k, random)
        if init == "random"
        else plus_plus(x, weights, k, random, greedy)
    )
    return x[rows].astype(np.float64)


def _draw(
    x: Floats, weights: Floats | None, size: int, random: np.random.Generator
) -> tuple[Sample, Ints | None]:
    """A sample and the rows that went into it; None if it has all."""
    if size >= len(x):
        return all_rows(x, weights), None
    rows = draw_evenly(len(x), weights, size, random)
    return even_sample(x, rows), rows


def _search(
    x: Floats, weights: Floats | None, k: int, centers: Floats | None, init: Init, budget: Budget,
    label_rows: Callable[[Floats], Lloyd], random: np.random.Generator, progress: Progress,
) -> Lloyd:  # fmt: skip
    """Search, and label all rows. If a sample has missed far rows, search one that favours them."""
    size, work = budget.searched_rows(len(x), k), budget.search_work(len(x), x.shape[1], k)
    sample, rows = _draw(x, weights, size, random)
    if centers is not None:
        centers = np.array(centers, np.float64, order="C")
    elif init == "random":
        centers = _start(sample.x, sample.weights, k, init, random)
    if rows is None:
        return label_rows(search(sample, k, centers, budget, work, random, progress))

    # Heavy tails will call for a second sample. An effort that searches only once waits for that.
    if is_rough := centers is None and not budget.retries and _has_heavy_tails(sample):
        centers = _start(sample.x, sample.weights, k, init, random)
    else:
        centers = search(sample, k, centers, budget, work, random, stage(progress, 0, 0.7))
        if size < budget.averaged_rows < len(x):
            more = draw_evenly(len(x), weights, budget.averaged_rows, random)
            centers = nearest_totals(x.take(more, axis=0), centers).means()
    del sample
    # Where the sample had too few distinct rows, Lloyd's algorithm finds places for spare centres.
    lloyd = label_rows(np.concatenate([centers, centers[:1].repeat(k - len(centers), axis=0)]))
    if not is_rough and not _missed_far_rows(lloyd, weights, rows):
        return lloyd
    centers, distances = lloyd.totals.centers, lloyd.totals.squared_distances
    sample = sensitive_sample(x, weights, lloyd.totals.labels, distances, size, random)
    del lloyd, distances
    again = stage(progress, 0.7, 1)
    return label_rows(search(sample, len(centers), centers, budget, work, random, again))


def _has_heavy_tails(sample: Sample) -> bool:
    """Whether the few farthest rows hold much of the variance."""
    if len(sample.x) < 64 * _FARTHEST:
        return False
    costs = nearest_centers(sample.x, central_row(sample.x)[None]).squared_distances
    return bool(np.partition(costs, -_FARTHEST)[-_FARTHEST:].sum() > 0.2 * (costs @ sample.weights))


def _missed_far_rows(lloyd: Lloyd, weights: Floats | None, sampled: Floats) -> bool:
    """Whether rows far beyond nearly all sampled ones cost a fair part of what a cluster does."""
    distances, cost = lloyd.totals.squared_distances, lloyd.totals.cost
    far = np.flatnonzero(distances > 2 * np.partition(distances[sampled], -_FARTHEST)[-_FARTHEST])
    far_cost = distances[far].sum() if weights is None else distances[far] @ weights[far]
    return bool(far_cost > 0.1 * cost / len(lloyd.totals.centers))
