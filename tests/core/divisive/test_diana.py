"""DIANA against the method as the book states it."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cophenet, is_monotonic, is_valid_linkage
from scipy.spatial.distance import cdist, squareform

from service.core.distance.space import MANHATTAN, coordinate_space
from service.core.divisive.diana import diana


def plain_diana(matrix):
    """The height at which each pair of rows is parted, in exact arithmetic."""
    exact = [[Fraction(value) for value in row] for row in matrix]

    def mean(row, others):
        others = [other for other in others if other != row]
        return sum(exact[row][other] for other in others) / len(others)

    parted, waiting = np.zeros_like(matrix), [list(range(len(matrix)))]
    while waiting:
        cluster = waiting.pop()
        splinter, rest = [], cluster.copy()
        while len(rest) > 1:
            gains = [mean(row, rest) - (mean(row, splinter) if splinter else 0) for row in rest]
            if splinter and max(gains) <= 0:
                break
            splinter.append(rest.pop(gains.index(max(gains))))
        parted[np.ix_(splinter, rest)] = matrix[np.ix_(cluster, cluster)].max()
        waiting += [sorted(side) for side in (splinter, rest) if len(side) > 1]
    return squareform(parted + parted.T)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2), min_size=2, max_size=14))
def test_ties_go_to_the_earlier_row(points):
    x = np.array(points, float)
    tree = diana(coordinate_space(x, MANHATTAN))
    np.testing.assert_array_equal(cophenet(tree), plain_diana(cdist(x, x, "cityblock")))


@pytest.mark.parametrize("width", [1, 5, 60])
@pytest.mark.parametrize("outlier", [0, 1e15])
def test_the_tree_equals_the_plain_one_even_beside_a_remote_row(width, outlier):
    x = np.random.default_rng(width).normal(size=(45, width))
    x[7, 0] += outlier
    tree = diana(coordinate_space(x))
    assert is_valid_linkage(tree)
    assert is_monotonic(tree)
    np.testing.assert_allclose(cophenet(tree), plain_diana(cdist(x, x)))


def test_one_row_and_many_equal_rows():
    assert diana(coordinate_space(np.ones((1, 2)))).shape == (0, 4)
    tree = diana(coordinate_space(np.ones((1500, 2))))
    assert is_valid_linkage(tree)
    assert not tree[:, 2].any()
