"""The compiled fits for few rows, against their definitions."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from service.core.kmeans.small import SmallFit


def weighted_cost(x, weights, labels):
    return sum(
        weights[inside] @ ((x[inside] - np.average(x[inside], 0, weights[inside])) ** 2).sum(1)
        for inside in (labels == label for label in np.unique(labels))
    )


@pytest.mark.parametrize(("width", "k"), [(1, 2), (3, 2), (3, 5), (19, 11)])
def test_no_single_move_improves_a_settled_fit(width, k):
    random = np.random.default_rng(width + k)
    x, weights = random.normal(size=(60, width)), random.uniform(0.5, 3, 60)
    fit = SmallFit(x, weights, k)
    centers, labels = fit.settled(x[:k], 0.0), fit.labels
    cost = weights @ np.square(x - centers[labels]).sum(axis=1)

    np.testing.assert_array_equal(labels, cdist(x, centers).argmin(axis=1))
    assert cost == pytest.approx(weighted_cost(x, weights, labels))
    for row in range(len(x)):
        for other in range(k):
            moved = np.where(np.arange(len(x)) == row, other, labels)
            assert weighted_cost(x, weights, moved) >= cost * (1 - 1e-9)


def test_repeated_rows_give_only_distinct_centres():
    x = np.repeat([[0.0], [4.0], [10.0]], 7, axis=0)
    fit, random = SmallFit(x, np.ones(21), 5), np.random.default_rng(0)
    assert sorted(fit.best_of(random.random((2, 5, 3)), 0.0)[:, 0]) == [0, 4, 10]
    assert sorted(fit.settled(np.array([[0.0], [0.0], [99.0], [9.0]]), 0.0)[:, 0]) == [
        pytest.approx(2),
        10,
    ]
    costs = fit.growing_costs(random.random((5, 3)), 0.0)
    np.testing.assert_allclose(costs, [21 * x.var(), 56, 0, 0, 0], atol=1e-12)
