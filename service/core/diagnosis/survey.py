"""The whole diagnosis. Counts cover every row; distances are taken on a sample."""

from dataclasses import dataclass

import numpy as np

from service.core.arrays import Floats
from service.core.diagnosis.columns import ColumnRoles, column_roles
from service.core.diagnosis.neighbors import Neighborhood, survey_neighbors
from service.core.diagnosis.occupancy import Occupancy, occupancy
from service.core.diagnosis.sizes import sample_size
from service.core.progress import Progress, unwatched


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
    drawn = random.choice(len(x), sample_size(*x.shape), replace=False)
    distinct = drawn[np.sort(np.unique(box.first_copies[drawn], return_index=True)[1])]
    if len(distinct) < 3:
        return Survey(box, columns, len(distinct), None)
    # Measured from the box's corner, so that random points are not rounded by a large offset.
    rows = x[distinct] - box.low
    return Survey(box, columns, len(rows), survey_neighbors(rows, box.high - box.low, random))
