"""What each result array means, so that one step can put any of them in the caller's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.gaussian.covariances import rescaled
from service.tables.features.preparation import Preparation


@dataclass(frozen=True, slots=True)
class Role:
    """How an array relates to the rows, the clusters and the columns."""

    per_row: bool = False  # the first axis runs over rows
    cluster_axis: int | None = None  # the axis that runs over clusters
    holds: Literal["numbers", "labels", "codes", "rows", "points", "covariances"] = "numbers"
    inline: bool = True  # given in the job itself, and not only by URL

    def served_shape(self, stored: Floats) -> list[int]:
        """Covariances are served as matrices, however they are stored."""
        shape = list(stored.shape)
        return [*shape[:-2], shape[-1], shape[-1]] if self.holds == "covariances" else shape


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
    "within_scatter": Role(),
    "between_scatter": Role(),
    "total_scatter": Role(),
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
                array = renumber(array, self.numbering)
            if role.holds == "codes":
                array = renumber(array, self.numbering).astype(array.dtype)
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


def renumber(labels: Ints, numbering: Ints) -> Ints:
    """Replace each label by its number. -1 stays."""
    return np.append(numbering, -1).astype(np.int32).take(labels)


def _spread(array: Floats, kept_rows: Ints, row_count: int) -> Floats:
    """Put each kept row's entry in its place, and -1 or NaN in those of dropped rows."""
    shape = (row_count, *array.shape[1:])
    if array.dtype.kind == "f":
        spread = np.full(shape, np.nan, array.dtype)
    else:
        spread = np.full(shape, -1, np.promote_types(array.dtype, np.int8))
    spread[kept_rows] = array
    return spread
