"""The parameters of a mixture of normals, and their factored form that gives densities."""

import math
from typing import NamedTuple

import numpy as np

from service.core.arrays import Bools, Floats, Ints
from service.core.covariance.moments import Moments
from service.core.covariance.rank import RANK_TOLERANCE
from service.core.covariance.tiles import padded_width
from service.core.runtime import parallel, simd
from service.core.runtime.compiler import kernel, spliced_kernel
from service.core.runtime.vector_pairs import store_pair

LOG_TWO_PI = math.log(2 * math.pi)
FARTHEST = 1e290
"""Caps a squared distance, so that a sum of log-densities stays finite."""

_BLOCK_OPERATIONS = 2**20
_LANES = simd.FLOAT64_LANES
_RUN = 2 * _LANES


class Components(NamedTuple):
    """k weighted normals."""

    weights: Floats  # (k,)
    means: Floats  # (k, d)
    covariances: Floats  # (k, height, d), in a layout of `covariances.py`; roots only in results

    def take(self, chosen: Ints | Bools) -> "Components":
        """Copies of some components, their weights unchanged."""
        return Components(*(array[chosen] for array in self))


class Density(NamedTuple):
    """Components as the kernels read them, with columns padded to the width of a tile.

    The log of component j's weighted density at x is `offsets[j] − |W (x − means[j])|² / 2`.
    `factors` holds each W: one row of scales, or a lower triangle, or one triangle for all.
    """

    means: Floats  # (k, width)
    factors: Floats  # (k, 1, width), (k, width, width) or (1, width, width)
    offsets: Floats  # (k,)
    tied_means: Floats  # (k, width): where all share a triangle, W (means[j] − means[0])

    def repadded(self, d: int) -> "Density":
        """For this machine's tiles: one that was stored may have been made for narrower ones."""
        if (spare := padded_width(d) - self.means.shape[1]) <= 0:
            return self
        columns, rows = (0, spare), (0, spare if self.factors.shape[1] > 1 else 0)
        return Density(
            np.pad(self.means, ((0, 0), columns)),
            np.pad(self.factors, ((0, 0), rows, columns)),
            self.offsets,
            np.pad(self.tied_means, ((0, 0), columns)),
        )


def own_covariances(groups: Moments) -> Floats:
    """Each group's covariance, in the layout of `Components`. No group may be empty."""
    k, d = groups.means.shape
    covariances: Floats = groups.scatters.reshape(k, -1, d) / groups.counts[:, None, None]
    return covariances


def own_components(groups: Moments, columns: Ints) -> Components:
    """Each group's normal in some of the columns, weighted by its size."""
    covariances = own_covariances(groups).take(columns, axis=2)
    if groups.scatters.ndim == 3:
        covariances = covariances.take(columns, axis=1)
    return Components(
        groups.counts / groups.counts.sum(), groups.means.take(columns, axis=1), covariances
    )


def factorize(components: Components, floor: Floats, tied: bool = False) -> tuple[Density, Bools]:
    """The density of `components`, and which of them are singular.

    A component is singular if some column's variance, given the columns before it, is under that
    column's `floor` or negligible beside its whole variance. Variances are then raised, in place.
    """
    k, height, d = components.covariances.shape
    width = padded_width(d)
    factors = np.zeros((1 if tied and height > 1 else k, width if height > 1 else 1, width))
    density = Density(np.zeros((k, width)), factors, np.empty(k), np.zeros((k, width)))
    singular = np.zeros(k, np.bool_)
    parallel.map_blocks(
        lambda start, stop: _factorize(*components, floor, start, stop, *density, singular),
        k,
        k if tied else max(1, _BLOCK_OPERATIONS // (1 + height * height * d)),
    )
    return density, singular


@kernel
def _factorize(
    weights: Floats,
    means: Floats,
    covariances: Floats,
    floor: Floats,
    start: int,
    stop: int,
    padded_means: Floats,
    factors: Floats,
    offsets: Floats,
    tied_means: Floats,
    singular: Bools,
) -> None:
    """Fill the arrays of a `Density`, and `singular`, for the components from `start` to `stop`."""
    height, d = covariances.shape[1:]
    panels = np.empty((2 * -(-d // _RUN) if height > 1 else 0, d, _RUN))
    log_scale = 0.0
    for j in range(start, stop):
        if j >= len(factors):
            singular[j] = singular[0]
            for row in range(d):
                covariances[j, row, row] = covariances[0, row, row]
                for column in range(row + 1):
                    gap = means[j, column] - means[0, column]
                    tied_means[j, row] += factors[0, row, column] * gap
        else:
            if height > 1:
                singular[j] = _invert_cholesky(covariances[j], floor, factors[j], panels)
            else:
                singular[j] = _invert_deviations(covariances[j, 0], floor, factors[j, 0])
            log_scale = 0.0
            for column in range(d):
                log_scale += math.log(factors[j, column if height > 1 else 0, column])
        offsets[j] = math.log(max(weights[j], 1e-300)) + log_scale - d * LOG_TWO_PI / 2
        for column in range(d):
            padded_means[j, column] = means[j, column]


@spliced_kernel
def _invert_deviations(variances: Floats, floor: Floats, scales: Floats) -> bool:
    """Write one over each standard deviation; return whether a variance had to be raised."""
    raised = False
    for column in range(len(variances)):
        if not variances[column] > floor[column]:
            variances[column], raised = floor[column], True
        scales[column] = 1 / math.sqrt(variances[column])
    return raised


@spliced_kernel
def _invert_cholesky(covariance: Floats, floor: Floats, factor: Floats, panels: Floats) -> bool:
    """Write L⁻¹, where L Lᵀ = `covariance`; return whether a variance had to be raised.

    Row by row: `panels` gets the rows of Lᵀ and then those of L⁻¹, each cut into runs of two
    vectors. Past a negligible pivot, rounding errors would grow without bound, so it starts again
    with every variance a shade larger.
    """
    d, half, raised, row = len(covariance), len(panels) // 2, False, 0
    while row < d:
        own, place = row // _RUN, row % _RUN
        _eliminate(covariance, row, panels)
        pivot = panels[own, row, place]
        least = max(floor[row], RANK_TOLERANCE * covariance[row, row])
        if not pivot > least:
            if not raised:
                for column in range(d):
                    covariance[column, column] *= 1 + RANK_TOLERANCE
                raised, row = True, 0
                continue
            covariance[row, row] += least - pivot
            pivot = least
        scale = 1 / math.sqrt(pivot)
        for panel in range(own, half + own + 1):
            for at in range((panel * d + row) * _RUN, (panel * d + row + 1) * _RUN, _LANES):
                simd.store(panels, at, simd.load(panels, at) * simd.splat(scale))
        panels[half + own, row, place] = scale
        row += 1
    for row in range(d):
        for column in range(np.uintp(row + 1)):
            factor[row, column] = panels[half + column // _RUN, row, column % _RUN]
    return raised


@spliced_kernel
def _eliminate(covariance: Floats, row: int, panels: Floats) -> None:
    """Write a row of Lᵀ, and of L⁻¹ left of its diagonal, unscaled, from the rows above."""
    d, half, own = len(covariance), len(panels) // 2, row // _RUN
    for panel in range(own, half + own + 1):
        low = high = simd.splat(0.0)
        for above in range(max(0, panel - half) * _RUN, row):
            share = simd.load_splat(panels, (own * d + above) * _RUN + row % _RUN)
            source = (panel * d + above) * _RUN
            low = low - share * simd.load(panels, source)
            high = high - share * simd.load(panels, source + _LANES)
        store_pair(panels, (panel * d + row) * _RUN, low, high)
    for column in range(np.uintp(row), np.uintp(d)):
        panels[column // _RUN, row, column % _RUN] += covariance[row, column]
