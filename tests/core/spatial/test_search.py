import numpy as np
import pytest
from scipy.spatial.distance import cdist

from service.core.spatial import screen as screens
from service.core.spatial.search import nearest


def plain_costs(points, lower_tags_only=False):
    """Every pair's cost by its definition, infinite where a point may not see the other."""
    costs = cdist(points.high, points.high, "sqeuclidean")
    costs /= np.add.outer(points.weights, points.weights)
    costs = np.maximum(costs, np.maximum.outer(points.floors, points.floors))
    hides = np.less_equal if lower_tags_only else np.equal
    return np.where(hides.outer(points.tags, points.tags), np.inf, costs)


def arranged(x):
    order, tree = screens.arrange(x)
    return screens.plain_points(x[order]), tree


def everyone(points):
    return np.arange(len(points.tags), dtype=np.int32)


def rows(kind, width):
    random = np.random.default_rng(width)
    x = random.normal(size=(700, width))
    return {
        "normal": x,
        "heavy tails": x / random.normal(size=(700, 1)) ** 3,
        "two far groups": x + 1e10 * random.integers(2, size=(700, 1)),
        "whole numbers": np.round(3 * x),
        "tiny": x * 1e-100,
        "huge": x * 1e100,
    }[kind]


@pytest.mark.parametrize("width", [1, 2, 7, 131])
@pytest.mark.parametrize(
    "kind", ["normal", "heavy tails", "two far groups", "whole numbers", "tiny", "huge"]
)
def test_the_nearest_neighbours_are_exact(kind, width):
    points, tree = arranged(rows(kind, width))
    found = nearest(screens.build(points, tree), everyone(points), k=5)

    costs = plain_costs(points)
    np.testing.assert_allclose(found.costs, np.sort(costs)[:, :5], rtol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(costs, found.points, 1), found.costs, rtol=1e-12)
    assert all(len(set(neighbours)) == 5 for neighbours in found.points)


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("lower_tags_only", [False, True])
def test_weights_floors_and_tags_shape_the_cost(width, lower_tags_only):
    random = np.random.default_rng(0)
    points, tree = arranged(rows("normal", width))
    points.weights[:] = 0.5 / random.integers(1, 50, 700)
    points.floors[:] = random.exponential(np.median(plain_costs(points).min(axis=1)), 700)
    points.tags[:] = np.arange(700) // 90
    screen, cheapest = screens.build(points, tree), plain_costs(points, lower_tags_only).min(axis=1)

    for queries in (everyone(points), everyone(points)[::41].copy(), np.array([500], np.int32)):
        found = nearest(screen, queries, lower_tags_only=lower_tags_only)
        np.testing.assert_allclose(found.costs[:, 0], cheapest[queries], rtol=1e-12)


def test_limits_by_tag_still_find_each_tags_cheapest_pair():
    points, tree = arranged(rows("normal", 2))
    points.tags[:] = np.arange(700) // 100
    found = nearest(screens.build(points, tree), everyone(points), tag_limits=np.full(7, np.inf))

    cheapest = plain_costs(points).min(axis=1)
    assert (found.costs[:, 0] <= cheapest * (1 + 1e-12)).all()
    reached = np.where(found.points[:, 0] >= 0, found.costs[:, 0], np.inf)
    np.testing.assert_allclose(reached.reshape(7, -1).min(1), cheapest.reshape(7, -1).min(1))
