"""The silhouettes of a job's rows: those it stored, or else those of as many as a moment allows."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.common.metrics import pair_seconds
from service.algorithms.model import Model
from service.algorithms.spec import Shape
from service.core.arrays import Floats, Ints
from service.reports.profiles import largest_clusters
from service.reports.rows import Rows, sample_notes

_SECONDS = 0.25
_MOST_ROWS = 20_000
_MOST_VALUES = 2**22
_MOST_CLUSTERS = 2_000
_ENOUGH_PER_CLUSTER = 10


@dataclass(frozen=True, slots=True, eq=False)
class Silhouettes:
    values: Floats
    labels: Ints
    mean: float  # over all clustered rows
    is_rough: bool  # the sample had too few rows of each cluster to be trusted
    notes: list[str]


def stored_silhouettes(model: Model) -> Silhouettes | None:
    """Those that the job worked out itself, if any."""
    mean = model.header.members.get("scores", {}).get("silhouette")
    if mean is None or not model.has("silhouettes"):
        return None
    values = model.array("silhouettes")
    known = np.flatnonzero(~np.isnan(values))
    notes = sample_notes(len(known), int(model.array("sizes").sum()))
    return Silhouettes(values[known], model.array("labels")[known], mean, False, notes)


def measure_silhouettes(rows: Rows) -> Silhouettes:
    """Under the job's own metric. Rows in no cluster are left out."""
    from service.core.scores.silhouette import silhouettes

    model, preparation = rows.model, rows.model.preparation
    shape = Shape(0, len(preparation.offset), 8, preparation.encoding, rows.table.summary, {})
    most = min(_MOST_ROWS, int((2 * _SECONDS / pair_seconds(shape, rows.metric)) ** 0.5))
    most = rows.most_rows(most, _MOST_VALUES)
    sizes = model.array("sizes")
    held, total = int(np.count_nonzero(sizes)), int(sizes.sum())
    clusters = largest_clusters(model, held if total <= most else min(_MOST_CLUSTERS, most // 4))
    sample = rows.sample(most, clusters)
    numbers = np.searchsorted(clusters, sample.labels).astype(np.int32)
    values = silhouettes(rows.space(sample), numbers[None])[0]

    notes = sample_notes(len(values), total)
    is_rough = bool(notes) and (len(clusters) < held or most < _ENOUGH_PER_CLUSTER * held)
    if is_rough:
        notes.append(f"That is too few for {held:,} clusters, so the values are only rough.")
    mean = float(np.average(values, weights=sample.weights))
    return Silhouettes(values, sample.labels, mean, is_rough, notes)
