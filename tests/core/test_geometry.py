"""Rows as directions, and rows in their own span."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from service.core.directions import unit_rows
from service.core.errors import UnusableDataError
from service.core.span import row_span


@pytest.mark.parametrize("width", [2, 7, 33])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_directions_are_as_far_apart_as_the_metric_says(width, metric):
    x = np.random.default_rng(0).normal(size=(20, width))
    rows = unit_rows(x * 1e200, centered=metric == "correlation", length=0.5**0.5)
    np.testing.assert_allclose(pdist(rows, "sqeuclidean"), pdist(x, metric), atol=1e-14)


def test_a_constant_row_has_no_correlation():
    with pytest.raises(UnusableDataError) as refusal:
        unit_rows(np.array([[1, 2, 3], [0.1, 0.1, 0.1], [3, 2, 1]]), centered=True)
    assert (refusal.value.code, refusal.value.rows) == ("constant_rows", [1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [3, 100])
def test_the_span_keeps_distances_and_gives_back_points(dtype, rank):
    random = np.random.default_rng(0)
    x = (random.integers(9, size=(30, rank)) @ random.integers(9, size=(rank, 700))).astype(dtype)
    x[[7, 20]] = x[3]
    span = row_span(x)
    assert span.rows.shape == (30, min(rank, 27))
    np.testing.assert_allclose(pdist(span.rows), pdist(x), rtol=1e-10)
    middle = span.rows[:4].mean(axis=0, keepdims=True)
    np.testing.assert_allclose(span.lift(middle)[0], x[:4].mean(axis=0, dtype=float), rtol=1e-10)


@pytest.mark.parametrize("column", [[5, 5, 5], [0, 1e10, 1e10 + 1]])
def test_rows_that_products_cannot_tell_apart_have_no_span(column):
    assert row_span(np.outer(column, np.ones(50))) is None
