"""What each result array means, so that one step can put any of them in the caller's terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.gaussian.covariances import rescaled
from service.core.runtime import parallel
from service.tables.features.preparation import Preparation

_BLOCK_VALUES = 2**16

Holding: TypeAlias = Literal[
    "numbers", "labels", "codes", "rows", "points", "covariances", "scatters"
]


@dataclass(frozen=True, slots=True)
class Role:
    """How an array relates to the rows, the clusters and the columns."""

    per_row: bool = False  # the first axis runs over rows
    cluster_axis: int | None = None  # the axis that runs over clusters
    holds: Holding = "numbers"
    inline: bool = True  # given in the job itself, and not only by URL

    @property
    def is_compact(self) -> bool:
        """Whether it is stored in one of the layouts of a covariance."""
        return self.holds in ("covariances", "scatters")

    def layout(self, stored: Floats) -> dict[str, Any]:
        """The shape and type that are served. Covariances and labels are stored more compactly."""
        shape = list(stored.shape)
        if self.is_compact:
            shape[-2] = shape[-1]
        return {"shape": shape, "dtype": "int32" if self.holds == "labels" else stored.dtype.name}


ROLES = {
    "labels": Role(per_row=True, holds="labels"),
    "distances": Role(per_row=True, inline=False),
    "memberships": Role(per_row=True, cluster_axis=1, inline=False),
    "log_density": Role(per_row=True, inline=False),
    "codes": Role(per_row=True, holds="codes", inline=False),
    # The entries of a codebook are clusters only where there is one subspace.
    "codebook": Role(cluster_axis=0, holds="points"),
    "subspace_widths": Role(),
    "codebook_sizes": Role(),
    "histograms": Role(cluster_axis=1),
    "silhouettes": Role(per_row=True, inline=False),
    "within_scatter": Role(holds="scatters"),
    "between_scatter": Role(holds="scatters"),
    "total_scatter": Role(holds="scatters"),
    "confusion": Role(cluster_axis=0),
    "sizes": Role(cluster_axis=0),
    "centers": Role(cluster_axis=0, holds="points"),
    "medoids": Role(cluster_axis=0, holds="rows"),
    "shift": Role(cluster_axis=0),
    "matched_labels": Role(cluster_axis=0),
    # Arrays named `history_*` have one entry per step, and are shown together as `history`.
    "history_centers": Role(cluster_axis=1, holds="points"),
    "history_cost": Role(),
    "history_log_likelihood": Role(),
    "dendrogram": Role(),
    "leaf_order": Role(holds="rows"),
    "leaf_rows": Role(),
    "mean": Role(holds="points"),
    "covariance": Role(holds="covariances"),
    "ranks": Role(cluster_axis=0),
    "weights": Role(cluster_axis=0),
    "covariances": Role(cluster_axis=0, holds="covariances"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """How a fit's rows, clusters and space differ from the caller's."""

    preparation: Preparation
    row_count: int  # in the caller's table
    kept_rows: Ints | None  # None where no row was dropped
    numbering: Ints | None  # the caller's number for each of the fit's clusters

    def present(self, arrays: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the arrays in the caller's rows, cluster numbers and units."""
        return {name: self._present(array, ROLES[name]) for name, array in arrays.items()}

    def _present(self, array: Floats, role: Role) -> Floats:
        if self.numbering is not None:
            if role.per_row and role.cluster_axis is not None and self.kept_rows is not None:
                # In one step, since a third copy of all memberships may not fit in memory.
                spread = np.full((self.row_count, array.shape[1]), np.nan, array.dtype)
                spread[np.ix_(self.kept_rows, self.numbering)] = array
                return spread
            if role.cluster_axis is not None:
                array = array.take(np.argsort(self.numbering), axis=role.cluster_axis)
            if role.holds == "labels":
                array = renumber(
                    array, self.numbering, np.min_scalar_type(-1 - len(self.numbering))
                )
            if role.holds == "codes":
                array = renumber(array, self.numbering, array.dtype)
        if role.holds == "rows" and self.kept_rows is not None:
            array = self.kept_rows[array]
        if role.holds in ("points", "covariances"):
            array = self._in_own_units(array, role)
        if role.per_row and self.kept_rows is not None:
            array = _spread(array, self.kept_rows, self.row_count)
        return array

    def _in_own_units(self, array: Floats, role: Role) -> Floats:
        scale = self.preparation.scale
        if role.holds == "covariances" and not self.preparation.is_scaled:
            return array
        with np.errstate(over="ignore"):
            if role.holds == "points":
                restored: Floats = self.preparation.restore(array)
            else:
                restored = rescaled(array, scale)
        if not (finite := np.isfinite(restored)).all():
            column = self.preparation.features[np.nonzero(~finite)[-1][0]]
            raise ProblemError(
                "values_too_large",
                f"In the units of column '{column}', the answer is too large for a floating-point "
                "number. Divide that column by a power of ten.",
            )
        return restored


def renumber(labels: Ints, numbering: Ints, dtype: DTypeLike = np.int32) -> Ints:
    """Replace each label by its number. -1 stays."""
    numbers, renumbered = np.append(numbering, -1).astype(dtype), np.empty(labels.shape, dtype)
    parallel.map_blocks(  # `take` widens its indices first, so a block should fit in the cache.
        lambda start, stop: numbers.take(
            labels[start:stop], out=renumbered[start:stop], mode="wrap"
        ),
        len(labels),
        max(1, _BLOCK_VALUES // math.prod(labels.shape[1:])),
        max_blocks=1024,
    )
    return renumbered


def _spread(array: Floats, kept_rows: Ints, row_count: int) -> Floats:
    """Put each kept row's entry in its place, and -1 or NaN in those of dropped rows."""
    spread = np.empty((row_count, *array.shape[1:]), np.promote_types(array.dtype, np.int8))

    def place(start: int, stop: int) -> None:
        spread[start:stop] = np.nan if array.dtype.kind == "f" else -1
        first, last = kept_rows.searchsorted([start, stop])
        spread[kept_rows[first:last]] = array[first:last]

    parallel.map_blocks(place, row_count, _BLOCK_VALUES)
    return spread
