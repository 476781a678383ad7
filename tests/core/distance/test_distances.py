"""The distance layer against SciPy and plain formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist, squareform

from service.core.distance.matrices import condensed_matrix, matrix_rows, square_matrix
from service.core.distance.measure import fit_measure
from service.core.distance.nearest import distance_sums, nearest_rows
from service.core.distance.space import SQUARED, coordinate_space, given_space
from service.core.distance.tiles import Tiles
from service.core.errors import UnusableDataError

SCIPY_NAMES = {
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "chebyshev": "chebyshev",
    "mahalanobis": "mahalanobis",
    "cosine": "cosine",
    "correlation": "correlation",
}


def distances(metric, x, **options):
    return condensed_matrix(fit_measure(metric, x, **options).space(x))


def bit_distances(metric, bits):
    padded = np.pad(np.asarray(bits, bool), [(0, 0), (0, -len(bits[0]) % 64)])
    return distances(metric, np.packbits(padded, axis=1).view(np.uint64), bits=len(bits[0]))


@pytest.mark.parametrize("shape", [(7, 2), (1100, 5), (300, 130)])
@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_metrics_agree_with_scipy(metric, shape):
    x = np.random.default_rng(0).normal(1, 3, shape)
    expected = pdist(x, SCIPY_NAMES[metric])
    np.testing.assert_allclose(distances(metric, x), expected, rtol=1e-10, atol=1e-14)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(2, 70), st.integers(1, 9), st.floats(1, 30) | st.integers(3, 17), st.integers(-5, 5)
)
def test_minkowski_agrees_with_scipy(rows, width, p, magnitude):
    x = np.random.default_rng(rows).normal(size=(rows, width)).round(1) * 10.0**magnitude
    np.testing.assert_allclose(distances("minkowski", x, p=p), pdist(x, "minkowski", p=p), 1e-13)


def test_minkowski_with_a_huge_power_is_chebyshev():
    x = np.random.default_rng(0).normal(size=(40, 3)) * 1e30
    np.testing.assert_allclose(distances("minkowski", x, p=1e15), pdist(x, "chebyshev"))


@pytest.mark.parametrize("width", [1, 2, 16, 128])
def test_small_gaps_survive_beside_a_huge_one(width):
    x = np.zeros((400, width))
    x[:, 0] = np.arange(400) / 4 + np.repeat([0, 1e10], 200)
    np.testing.assert_allclose(distances("euclidean", x), pdist(x), rtol=1e-12)


def wide_rows(kind, size, width):
    random = np.random.default_rng(0)
    x = random.normal(size=(size, width))
    x[:40] = x[40:80] * (1 + 1e-7 * np.arange(40)[:, None])
    return {
        "about zero": x,
        "far out": x + 1e9,
        "two far groups": x + 1e5 * random.integers(2, size=(size, 1)),
        "one tiny row": np.vstack([x[2:], 0 * x[0], 1e-60 * x[1]]),
        "huge": x * 1e30,
    }[kind]


WIDE_KINDS = ["about zero", "far out", "two far groups", "one tiny row", "huge"]


@pytest.mark.parametrize("kind", WIDE_KINDS)
@pytest.mark.parametrize(("rows", "width"), [(2048, 96), (4099, 16)])
def test_rough_tiles_keep_six_digits_of_every_distance(rows, width, kind):
    x = wide_rows(kind, rows, width)
    tiles = Tiles(coordinate_space(x), rough=True)
    for first in 0, rows - 64:
        found = tiles.tile(first, first + 64, 0, rows)[:, :rows]
        np.testing.assert_allclose(found, cdist(x[first : first + 64], x), rtol=5e-6)


@pytest.mark.parametrize("kind", WIDE_KINDS)
@pytest.mark.parametrize("width", [16, 200])
def test_tiles_for_a_limit_put_every_pair_on_the_right_side(width, kind):
    x = wide_rows(kind, 640, width)
    squares = cdist(x[:64], x, "sqeuclidean")
    close_calls = np.outer(squares[[0, 9, 30], [100, 49, 200]], [1 - 1e-13, 1 + 1e-13])
    for limit in 0, *close_calls.flat:
        tile = Tiles(coordinate_space(x, SQUARED), limit=limit).tile(0, 64, 0, 640)
        np.testing.assert_array_equal(tile <= limit, squares <= limit)


def test_sparse_wide_rows_agree_with_scipy():
    random = np.random.default_rng(0)
    x = random.exponential(size=(700, 200)) * (random.random((700, 200)) < 0.1)
    x[5] = x[600]
    np.testing.assert_allclose(distances("euclidean", x), pdist(x), rtol=1e-11)


def test_mahalanobis_ignores_linear_maps_and_redundant_columns():
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 3))
    expected = pdist(x, "mahalanobis")
    mapped = x @ random.normal(size=(3, 3)) * [1e5, 1e-2, 1] + 1e3
    redundant = np.column_stack([x, x[:, 0] + x[:, 1], np.ones(50)])
    for variant in mapped, redundant:
        np.testing.assert_allclose(distances("mahalanobis", variant), expected, rtol=1e-7)
    assert not distances("mahalanobis", np.ones((4, 2))).any()


@pytest.mark.parametrize(("metric", "value"), [("cosine", 0.0), ("correlation", 0.1)])
def test_rows_without_a_direction_are_named(metric, value):
    x = np.random.default_rng(0).normal(size=(9, 3))
    x[[2, 7]] = value
    with pytest.raises(UnusableDataError) as refusal:
        distances(metric, x)
    assert refusal.value.rows == [2, 7]


@pytest.mark.parametrize("count", [3, 64, 700])
def test_bit_metrics_follow_their_formulas(count):
    bits = np.random.default_rng(0).random((70, count)) < 0.6
    bits[:2], bits[2:4] = False, True
    shared = squareform(bits.astype(int) @ bits.T, checks=False) / count
    np.testing.assert_allclose(bit_distances("tanimoto", bits), pdist(bits, "jaccard"))
    np.testing.assert_allclose(bit_distances("hamming", bits), pdist(bits, "hamming"))
    np.testing.assert_allclose(bit_distances("shared_fraction", bits), 1 - shared)
    assert bit_distances("tanimoto", bits)[0] == 0


def test_gower_averages_over_the_columns_that_both_rows_have():
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(50, 9, (40, 2)), random.integers(4, size=40), np.ones(40)])
    x[random.random(x.shape) < 0.3] = np.nan
    x[0], x[1] = [1, np.nan, np.nan, np.nan], [np.nan, 1, 2, 1]
    x = x[~np.isnan(x).all(axis=1)]
    ranges = np.nanmax(x, axis=0) - np.nanmin(x, axis=0)

    def gower(a, b):
        terms = [*(abs(a - b)[:2] / ranges[:2]), np.sign(abs(a[2] - b[2])), a[3] - b[3]]
        known = [term for term in terms if not np.isnan(term)]
        return np.mean(known) if known else 1.0

    found = distances("gower", x, categorical=np.array([False, False, True, False]))
    np.testing.assert_allclose(found, pdist(x, gower), atol=1e-14)


@pytest.mark.parametrize("chosen", [np.arange(45), np.arange(45)[::-1], np.arange(37) * 7 % 45])
def test_a_given_matrix_can_be_subset_and_reordered(chosen):
    square = squareform(np.random.default_rng(0).random(45 * 44 // 2))
    found = condensed_matrix(given_space(squareform(square)).take(chosen))
    np.testing.assert_array_equal(squareform(found), square[np.ix_(chosen, chosen)])


def test_float32_matrices_hold_the_scaled_distances():
    x = np.random.default_rng(0).normal(size=(1203, 3))
    space, expected = coordinate_space(x), 2 * cdist(x, x)
    np.testing.assert_allclose(square_matrix(space, 2.0), expected, rtol=1e-6)
    np.testing.assert_allclose(matrix_rows(space.take(slice(9)), space, 2.0), expected[:9], 1e-6)


def test_nearest_rows_break_ties_towards_the_first_centre():
    x = np.random.default_rng(0).integers(5, size=(9000, 2)).astype(float)
    space, expected = coordinate_space(x), cdist(x[:40], x)
    nearest = nearest_rows(space.take(slice(40)), space)
    np.testing.assert_array_equal(nearest.labels, expected.argmin(axis=0))
    np.testing.assert_array_equal(nearest.distances, expected.min(axis=0))
    np.testing.assert_allclose(distance_sums(space.take(slice(40)), space), expected.sum(axis=1))
