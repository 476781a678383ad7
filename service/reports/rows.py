"""A job's rows, in samples small enough to draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.algorithms.common.metrics import MetricParameters, fitted_measure, stored_measure
from service.algorithms.model import Model
from service.core.arrays import Floats, Ints
from service.core.distance.space import Space
from service.core.scores.sampling import stratified_sample
from service.tables.table import Table

_LEAST_ROWS = 200  # however wide they are


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Some rows, or all of them."""

    rows: Ints  # where they are in the table, ascending
    labels: Ints  # -1 for noise; all 0 for a model without clusters
    weights: Floats  # how many rows each stands for
    x: Floats  # as the fit saw them; of a distance matrix, the whole matrix
    total: int  # how many there were to draw from

    @property
    def notes(self) -> list[str]:
        return sample_notes(len(self.rows), self.total)


@dataclass(frozen=True, eq=False)
class Rows:
    """The table that a model was fitted on."""

    model: Model
    table: Table

    @cached_property
    def labels(self) -> Ints:
        if self.model.has("labels"):
            return self.model.array("labels")
        return np.zeros(self.model.header.row_count, np.int32)

    @cached_property
    def metric(self) -> MetricParameters:
        """The job's `metric` and `p`."""
        return MetricParameters.model_construct(**self.model.header.parameters)

    def most_rows(self, rows: int, values: int) -> int:
        """The size of a sample that keeps within both limits."""
        return min(rows, max(_LEAST_ROWS, values // max(1, len(self.model.preparation.offset))))

    def sample(self, most: int, clusters: Ints | None = None) -> Sample:
        """Up to `most` rows of the given `clusters`, or else of all that the fit saw.

        They are the same every time, and even the smallest cluster has some if there is room.
        """
        strata = self.labels + 1  # Noise is a stratum too, and -1 stands for none.
        strata[self.model.dropped_rows] = -1
        if clusters is not None:
            strata[~np.isin(self.labels, clusters, kind="table")] = -1
        rows = np.flatnonzero(strata >= 0)
        weights, total = np.ones(len(rows)), len(rows)
        if total > most:
            drawn = stratified_sample(strata, most, 0) or stratified_sample(
                np.minimum(strata, 0), most, 0
            )
            assert drawn is not None
            order = np.argsort(drawn.rows)
            rows, weights = drawn.rows[order], drawn.weights[order]
        x = self.model.preparation.sample(self.table, None if len(rows) == len(strata) else rows)
        return Sample(rows, self.labels[rows], weights, x, total)

    def space(self, sample: Sample) -> Space:
        """The sample under the job's metric."""
        model = self.model
        if "state.metric" in model.tensors:
            measure = stored_measure(model.state)
        else:
            measure = fitted_measure(sample.x, model.preparation, self.metric)
        space = measure.space(sample.x)
        return space.take(sample.rows) if measure.metric == "given" else space


def sample_notes(taken: int, total: int) -> list[str]:
    """What a reader must be told when only some rows were used."""
    return [f"From a sample of {taken:,} of the {total:,} rows."] if taken < total else []
