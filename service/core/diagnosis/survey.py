"""The whole diagnosis. Counts cover every row; distances are taken on a sample."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats
from service.core.diagnosis.columns import ColumnRoles, column_roles
from service.core.diagnosis.neighbors import Neighborhood, survey_neighbors
from service.core.diagnosis.occupancy import Occupancy, occupancy
from service.core.diagnosis.sizes import sample_size
from service.core.progress import Progress, unwatched
from service.core.spatial.duplicates import distinct_rows

_TYPICAL_OF = 31  # The medians of so many rows are typical.


@dataclass(frozen=True, slots=True, eq=False)
class Survey:
    occupancy: Occupancy
    columns: ColumnRoles
    sample_size: int  # the distinct rows among which distances were taken
    neighborhood: Neighborhood | None  # None with fewer than three of those


def survey(x: Floats, epsilon: float, seed: int = 0, progress: Progress = unwatched) -> Survey:
    """Measure what decides whether distances between these rows can reveal clusters."""
    box = occupancy(x, epsilon)
    progress(0.4)
    columns = column_roles(x, len(x) - box.duplicates)
    progress(0.7)
    # A child stream, since data generated from the same seed would coincide with the probes.
    random = np.random.default_rng(seed).spawn(1)[0]
    sample = x[random.choice(len(x), sample_size(*x.shape), replace=False)]
    # Measured from a typical row, so that no large offset rounds the random points.
    origin = np.sort(sample[:_TYPICAL_OF], axis=0)[min(len(sample), _TYPICAL_OF) // 2]
    rows = np.subtract(sample, origin, dtype=np.float64)
    if len(firsts := distinct_rows(rows)[0]) < len(rows):
        rows = rows[firsts]
    if len(rows) < 3:
        return Survey(box, columns, len(rows), None)
    near = survey_neighbors(rows, box.low - origin, box.high - origin, random)
    return Survey(box, columns, len(rows), near)
