"""Vector and product quantisation (Jégou, Douze and Schmid, TPAMI 2011): k-means per subspace."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from service.core.arrays import Floats, Ints
from service.core.kmeans.budgets import BUDGETS, Effort, fits_at_once
from service.core.kmeans.fit import kmeans
from service.core.kmeans.nearest import Assignment, nearest_centers
from service.core.progress import Progress, unwatched
from service.core.runtime import parallel
from service.core.tally import tally


@dataclass(frozen=True, slots=True, eq=False)
class Codebook:
    """The entries of all subspaces, side by side."""

    entries: Floats  # (k, d); a subspace with fewer than k repeats its first
    widths: Ints  # (subspaces,) how many consecutive columns each covers
    sizes: Ints  # (subspaces,) how many entries each has


@dataclass(frozen=True, slots=True, eq=False)
class Encoded:
    codes: Ints  # (n, subspaces) of the smallest unsigned type
    squared_errors: Floats  # (n,)
    means: Floats | None = None  # (k, d) of the rows with each code, as a by-product of training


def train(
    x: Floats, k: int, subspaces: int, effort: Effort, seed: int = 0, progress: Progress = unwatched
) -> tuple[Codebook, Encoded]:
    """Fit up to `k` entries to each subspace, and encode `x`. Earlier subspaces may be wider."""
    widths = x.shape[1] // subspaces + (np.arange(subspaces) < x.shape[1] % subspaces)
    entries, sizes = np.empty((k, x.shape[1])), np.empty(subspaces, np.int64)
    means, advance = np.zeros_like(entries), tally(progress, subspaces)

    def fit(subspace: int, columns: slice) -> Assignment:
        watch = progress if subspaces == 1 else unwatched
        block = np.ascontiguousarray(x[:, columns])
        steps, tol = _polish(len(block), block.shape[1], k) if effort == "fast" else (None, None)
        found = kmeans(
            block, k, effort=effort, max_iter=steps, tol=tol, seed=seed + subspace, progress=watch
        )
        size = sizes[subspace] = len(found.centers)
        entries[:size, columns], entries[size:, columns] = found.centers, found.centers[0]
        means[:size, columns] = found.means
        advance(1)
        return Assignment(found.labels, found.squared_distances)

    encoded = _each_subspace(len(x), widths, k, fit)
    codebook = Codebook(entries[: sizes.max()], widths, sizes)
    codes = encoded.codes.astype(_code_type(len(codebook.entries)), copy=False)
    return codebook, Encoded(codes, encoded.squared_errors, means[: sizes.max()])


def encode(x: Floats, codebook: Codebook) -> Encoded:
    """Each row's nearest entry in every subspace."""

    def look_up(subspace: int, columns: slice) -> Assignment:
        entries = codebook.entries[: codebook.sizes[subspace], columns]
        return nearest_centers(np.ascontiguousarray(x[:, columns]), entries)

    return _each_subspace(len(x), codebook.widths, len(codebook.entries), look_up)


def decode(codes: Ints, codebook: Codebook) -> Floats:
    """The rows that (n, subspaces) codes stand for."""
    return np.take_along_axis(codebook.entries, codes.repeat(codebook.widths, axis=1), axis=0)


def histograms(codes: Ints, k: int, groups: Ints, group_count: int) -> Ints:
    """(groups, subspaces × k): how often each group has each code. Group -1 is left out."""
    first_bins, bins = (groups.astype(np.int64) + 1) * k, (group_count + 1) * k
    counts = np.empty((group_count, codes.shape[1], k), np.int32)
    for subspace, its_codes in enumerate(codes.T):
        counts[:, subspace] = np.bincount(first_bins + its_codes, minlength=bins)[k:].reshape(-1, k)
    return counts.reshape(group_count, codes.shape[1] * k)


def _polish(n: int, width: int, k: int) -> tuple[int | None, float | None]:
    """Lloyd's steps and tolerance beyond those of `fast`, where few rows per entry make them cheap.

    They matter most in wide subspaces, where a sample fixes an entry least well.
    """
    steps = min(10, int(min(width, 32) / 8 * (1000 * k / n) ** 2))
    return (steps, 5e-4) if steps >= BUDGETS["fast"].final_steps else (None, None)


def _code_type(k: int) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(k - 1)


def _each_subspace(
    n: int, widths: Ints, k: int, assign: Callable[[int, slice], Assignment]
) -> Encoded:
    """Gather `assign(subspace, its columns)`. Only a few subspaces are in memory at once."""
    columns = [slice(*bounds) for bounds in pairwise([0, *widths.cumsum().tolist()])]
    codes = np.empty((n, len(widths)), _code_type(k))

    def squared_errors(subspace: int) -> Floats:
        found = assign(subspace, columns[subspace])
        codes[:, subspace] = found.labels
        return found.squared_distances

    together, errors = fits_at_once(n, widths[0]), None
    for first in range(0, len(widths), together):
        for part in parallel.map_items(squared_errors, range(len(widths))[first:][:together]):
            errors = part if errors is None else np.add(errors, part, out=errors)
    assert errors is not None
    return Encoded(codes, errors)
