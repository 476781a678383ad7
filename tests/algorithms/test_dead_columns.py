"""A column that is all but zero leaves a table in float32, and still counts."""

import numpy as np
import pytest

from service.algorithms.catalog import CATALOG
from service.algorithms.warmup import run_on_matrix


@pytest.mark.parametrize("route", ["kmeans", "agglomerative", "kmedoids"])
def test_rows_that_differ_only_in_a_tiny_column_are_told_apart(route):
    random = np.random.default_rng(0)
    groups = random.integers(4, size=1500)
    x = random.normal(size=(2, 64)).astype(np.float32)[groups // 2]
    x[:, 0] = (groups % 2 * 20 + random.normal(size=len(x))) * 1e-33
    model = run_on_matrix(CATALOG[route], {"k": 4}, x)
    assert model.preparation.dtype == "float32"
    assert (
        len(set(zip(groups, model.array("labels"), strict=True))) == model.header.members["k"] == 4
    )
