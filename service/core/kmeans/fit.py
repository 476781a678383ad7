"""k-means: the centres that minimise the weighted sum of squared distances to the nearest one."""

from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import Floats
from service.core.directions import unit_rows
from service.core.kmeans.budgets import BUDGETS, MAX_ITER, Budget, Effort, pass_work
from service.core.kmeans.line import optimal_centers
from service.core.kmeans.lloyd import Lloyd, Partition
from service.core.kmeans.sampling import (
    Sample,
    all_rows,
    draw_evenly,
    even_sample,
    sensitive_sample,
)
from service.core.kmeans.search import search
from service.core.kmeans.seeding import plus_plus, random_rows
from service.core.progress import Progress, stage, unwatched

Init: TypeAlias = Literal["kmeans++", "random"]


def kmeans(
    x: Floats,
    k: int,
    *,
    effort: Effort = "balanced",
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
    `spherical` clusters the rows' directions around centres of unit length.
    """
    if spherical:
        x = unit_rows(x)
    random = np.random.default_rng(seed)
    if effort == "plain":
        centers = (
            _start(x, weights, k, init, random) if initial_centers is None else initial_centers
        )
        lloyd = Lloyd(x, centers, weights, spherical)
        return lloyd.run(max_iter or MAX_ITER, tol or 0.0, history=history, progress=progress)

    budget, searching = BUDGETS[effort], stage(progress, 0, 0.7)
    if x.shape[1] == 1:
        lloyd = Lloyd(x, optimal_centers(x[:, 0], weights, k, searching), weights, spherical)
    else:
        lloyd = _search(x, weights, spherical, k, initial_centers, init, budget, random, searching)
    return lloyd.run(
        max_iter or budget.final_steps,
        budget.tol if tol is None else tol,
        ramp=budget.ramp if tol is None else 0,
        momentum=not history,
        history=history,
        progress=stage(progress, 0.7, 1),
    )


def _start(
    x: Floats, weights: Floats | None, k: int, init: Init, random: np.random.Generator
) -> Floats:
    rows = (
        random_rows(len(x), weights, k, random)
        if init == "random"
        else plus_plus(x, weights, k, random)
    )
    return x[rows].astype(np.float64)


def _start_from_part(sample: Sample, k: int, init: Init, random: np.random.Generator) -> Floats:
    """A start drawn from a few rows per centre: the search mends whatever those miss."""
    size = max(2048, 8 * k)
    if len(sample.x) > 2 * size:
        rows = draw_evenly(len(sample.x), sample.weights, size, random)
        if len(centers := _start(sample.x[rows], None, k, init, random)) == k:
            return centers
    return _start(sample.x, sample.weights, k, init, random)


def _search(
    x: Floats, weights: Floats | None, spherical: bool, k: int, centers: Floats | None, init: Init,
    budget: Budget, random: np.random.Generator, progress: Progress,
) -> Lloyd:  # fmt: skip
    """Search, and label all rows. If that shows a sample to have missed far rows, search again."""
    size, work = budget.sample_size(k), budget.passes * pass_work(*x.shape, k)
    rows = draw_evenly(len(x), weights, size, random) if len(x) > 2 * size else None
    sample = all_rows(x, weights) if rows is None else even_sample(x, rows)
    if centers is None:
        centers = _start_from_part(sample, k, init, random)
    centers = search(
        sample,
        np.array(centers, np.float64, order="C"),
        budget,
        work,
        random,
        stage(progress, 0, 0.7),
    )
    centers = np.concatenate([centers, centers[:1].repeat(k - len(centers), axis=0)])
    lloyd = Lloyd(x, centers, weights, spherical)
    if rows is None or not _missed_far_rows(lloyd, weights, rows):
        return lloyd
    sample = sensitive_sample(
        x, weights, lloyd.labels, lloyd.totals.squared_distances, size, random
    )
    centers = lloyd.totals.centers
    del lloyd
    centers = search(sample, centers, budget, work, random, stage(progress, 0.7, 1))
    return Lloyd(x, centers, weights, spherical)


def _missed_far_rows(lloyd: Lloyd, weights: Floats | None, sampled: Floats) -> bool:
    """Whether rows far beyond nearly all sampled ones cost a fair part of what a cluster does."""
    distances, cost = lloyd.totals.squared_distances, lloyd.totals.cost
    is_far = distances > 2 * np.partition(distances[sampled], -16)[-16]
    far_cost = distances[is_far].sum() if weights is None else distances[is_far] @ weights[is_far]
    return bool(far_cost > 0.1 * cost / len(lloyd.totals.centers))
