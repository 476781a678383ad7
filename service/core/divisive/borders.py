"""Move the borders between a cluster's children to suit the leaves below them.

k-means draws a border halfway between two means. A row near it is better off on the side with the
nearer leaf, so the border is turned and shifted until it best tells those sides apart, as in tree
alternating optimisation (Carreira-Perpiñán and Tavallali, NeurIPS 2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.divisive.sizes import border_rows
from service.core.kmeans.labelling.direct import two_nearest
from service.core.runtime import parallel
from service.core.runtime.compiler import lean_kernel

_BLOCK_VALUES = 2**18
_BLUR = 0.5  # of the widest margin among the rows that count
_FLAT = 1e-3  # Guides that lie in a plane to this share would have to move too far out of it.
_TURNS = 2
_STEPS = (1, 1 / 2, 1 / 4)  # of the way to the fitted border


class _Borders(NamedTuple):
    guides: Floats
    scores: Floats  # of the rows near a border
    cost: float  # of those rows, above the least that any borders could give


@np.errstate(all="ignore")
def suit_borders(
    x: Floats, members: Ints, guides: Floats, leaves: Sequence[Floats]
) -> tuple[Floats, float]:
    """Guides that send more `members` to the child with their nearest leaf, and about the saving.

    `leaves` holds the centres below each child. There is at most one more child than columns.
    """
    near, reach = _near_a_border(x, members, guides)
    if not reach > 0:
        return guides, 0.0
    # Some guides may be far from all of these rows, and fourth powers must stay in range.
    origin, unit = x[near[0]].astype(np.float64), np.sqrt(reach)
    rows, guides = x.take(near, axis=0) - origin, (guides - origin) / unit
    rows /= unit
    costs = np.array([_scores(rows, (own - origin) / unit).min(axis=0) for own in leaves])
    costs -= costs.min(axis=0)

    def judged(guides: Floats) -> _Borders:
        scores = _scores(rows, guides)
        return _Borders(guides, scores, float((costs * (scores == scores.min(axis=0))).sum()))

    first = best = judged(guides)
    for _ in range(_TURNS):
        held, lengths = best, (best.guides**2).sum(axis=1)
        slopes, shifts = _fit(rows, held.scores, costs)
        if not all(np.isfinite(part).all() for part in (lengths, shifts, slopes @ slopes.T)):
            break  # No row is in doubt, or a guide is too far away to be measured.
        for step in _STEPS:
            trial = judged(_with_scores(held.guides - step * slopes / 2, lengths + step * shifts))
            best = trial if trial.cost < best.cost else best
        if best is held:
            break
    return best.guides * unit + origin, (first.cost - best.cost) * reach


def _near_a_border(x: Floats, members: Ints, guides: Floats) -> tuple[Ints, float]:
    """The members whose two nearest guides differ least in distance², and by how much at most."""
    margins, count = np.empty(len(members)), border_rows(len(members), x.shape[1])
    parallel.map_blocks(
        lambda start, stop: _measure_margins(x, members[start:stop], guides, margins[start:stop]),
        len(members),
        _BLOCK_VALUES // x.shape[1] + 1,
    )
    step = len(members) // 2**14 + 1  # A few margins tell the bound well enough.
    reach = float(np.partition(margins[::step], (count - 1) // step)[(count - 1) // step])
    near = np.empty(2 * count, np.int32)  # Ties may make them more.
    return near[: _gather(members, margins, reach, near)], reach


@lean_kernel
def _gather(rows: Ints, margins: Floats, reach: float, near: Ints) -> int:
    found = 0
    for place in range(len(rows)):
        near[found] = rows[place]
        found += margins[place] <= reach
        if found == len(near):
            break
    return found


@lean_kernel
def _measure_margins(x: Floats, rows: Ints, guides: Floats, margins: Floats) -> None:
    for place in range(len(rows)):
        _, least, _, second = two_nearest(
            x, np.int64(rows[place]), guides, np.int64(0), len(guides)
        )
        margins[place] = second - least


def _scores(rows: Floats, centers: Floats) -> Floats:
    """(centres, rows): the squared distances, less each row's squared length."""
    return np.asarray((centers**2).sum(axis=1)[:, None] - (2 * centers) @ rows.T)


def _fit(rows: Floats, scores: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """A linear change of each guide's scores that brings them closer to `costs` along the borders.

    One step of steepest descent on the squared misfit, with an exact line search. Returns the
    slopes and the shifts.
    """
    shares = np.exp((scores.min(axis=0) - scores) / _BLUR)
    shares /= shares.sum(axis=0)

    def contrasts(values: Floats) -> Floats:
        """Only differences between the guides that share a row count."""
        return np.asarray(shares * (values - (shares * values).sum(axis=0)))

    misfit, doubt = contrasts(costs - scores), shares * (1 - shares)
    mass, weights = doubt.sum(axis=1) + 1e-9, doubt.sum(axis=0)
    middle = weights @ rows / weights.sum()
    spread = weights @ np.einsum("ij,ij->i", rows, rows) / weights.sum() - middle @ middle
    totals = misfit.sum(axis=1)
    slopes = (misfit @ rows - np.outer(totals, middle)) / mass[:, None]
    slopes *= rows.shape[1] / spread if spread > 0 else 0
    shifts = totals / mass - slopes @ middle
    change = slopes @ rows.T + shifts[:, None]
    curvature = (contrasts(change) * change).sum()
    step = (misfit * change).sum() / curvature if curvature > 0 else 0
    return step * slopes, step * shifts


def _with_scores(points: Floats, lengths: Floats) -> Floats:
    """Guides whose scores are `lengths − 2 points · row`, but for a term common to all."""
    lacking = np.nan_to_num(lengths - (points**2).sum(axis=1), posinf=0, neginf=0)
    shift = np.linalg.lstsq(2 * (points[1:] - points[0]), lacking[1:] - lacking[0], _FLAT)[0]
    return np.asarray(points + shift)
