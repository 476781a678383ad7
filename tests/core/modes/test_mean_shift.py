import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import MeanShift
from sklearn.metrics import adjusted_rand_score

from service.core.modes.mean_shift import mean_shift
from service.core.modes.tiled_index import TiledIndex
from service.core.modes.tree_index import TreeIndex


def blobs(rows, centers, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(len(centers), size=rows)
    return centers[truth] + rng.normal(size=(rows, centers.shape[1])), truth


def grid(side, gap):
    return gap * np.indices((side, side)).reshape(2, -1).T


@pytest.mark.parametrize("index", [TreeIndex, TiledIndex])
@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 900), st.integers(1, 30), st.sampled_from([3, 40, 600]), st.floats(0.1, 2))
def test_searches_equal_the_plain_ones(index, n, d, count, reach):
    rng, radius = np.random.default_rng(n), reach * d**0.5
    x, points = rng.normal(size=(n, d)), rng.normal(size=(count, d))
    x[n // 2] *= 1e15
    distances = cdist(points, x)

    counts, pulls = index(x).pull(points, radius)
    rows, squares = index(x).nearest(points)
    owners = index(x).claims(radius)

    inside = distances <= radius
    np.testing.assert_array_equal(counts, inside.sum(axis=1))
    np.testing.assert_allclose(pulls, inside @ x - counts[:, None] * points, atol=1e-9)
    np.testing.assert_array_equal(rows, distances.argmin(axis=1))
    np.testing.assert_allclose(np.sqrt(squares), distances.min(axis=1))
    expected = np.full(n, -1)
    for row, near in enumerate(cdist(x, x) <= radius):
        if expected[row] < 0:
            expected[near & (expected < 0)] = row
    np.testing.assert_array_equal(owners, expected)


@pytest.mark.parametrize("gap", [1e3, 1e9, 1e40])
def test_windows_are_exact_among_narrow_clusters_far_apart(gap):
    x = np.random.default_rng(0).integers(3, size=(700, 21)).astype(float)
    x[350:, 0] += gap
    counts, pulls = TiledIndex(x).pull(x[::7], 5.0)
    inside = cdist(x[::7], x, "sqeuclidean") <= 25
    np.testing.assert_array_equal(counts, inside.sum(axis=1))
    np.testing.assert_array_equal(pulls, ((x - x[::7, None]) * inside[:, :, None]).sum(axis=1))


@pytest.mark.parametrize("rows", [300, 6000])
def test_peaks_are_those_of_scikit_learn(rows):
    x, _ = blobs(rows, grid(2, 7.0))
    peer = MeanShift(bandwidth=2.5, bin_seeding=True).fit(x)
    found = mean_shift(x, 2.5)
    assert len(found.basins.centers) == len(peer.cluster_centers_)
    assert cdist(found.basins.centers, peer.cluster_centers_).min(axis=1).max() < 0.1
    assert adjusted_rand_score(peer.labels_, found.labels) > 0.98


def test_a_cluster_is_a_basin_and_not_the_rows_nearest_its_peak():
    rng = np.random.default_rng(0)
    long_tail = 10 * (1 - np.sqrt(np.linspace(0.005, 1, 900)))
    x = np.concatenate([long_tail, rng.normal(13, 0.2, 100)])[:, None]
    labels = mean_shift(x, 2.0).labels
    assert adjusted_rand_score(np.arange(1000) >= 900, labels) == 1


@pytest.mark.parametrize("width", [20, 400])
def test_a_row_at_exactly_the_bandwidth_is_in_the_window(width):
    x = np.zeros((3, width))
    x[1, :9], x[2, 9:] = 1, 7
    found = mean_shift(x + 0.25, 3.0)
    assert found.labels.tolist() == [0, 0, 1]
    np.testing.assert_allclose(found.basins.centers - 0.25, [x[1] / 2, x[2]], atol=1e-12)


def test_a_tiny_cluster_among_many_rows_is_found():
    x, _ = blobs(60_000, grid(1, 0.0))
    x[[7, 30_000, 59_000]] = [[50, 50], [50.5, 50], [50, 50.5]]
    assert sorted(np.bincount(mean_shift(x, 4.0).labels)) == [3, 59_997]


@pytest.mark.parametrize(
    ("rows", "centers"),
    [
        (200, np.array([[0.0], [7.0], [15.0]])),
        (3000, grid(5, 7.0)),
        (600, np.random.default_rng(0).normal(0, 3, (6, 40))),
        (3000, np.random.default_rng(0).normal(0, 3, (6, 40))),
        (150, np.random.default_rng(0).normal(0, 2, (4, 900))),
    ],
)
def test_the_default_bandwidth_finds_the_blobs(rows, centers):
    x, truth = blobs(rows, centers)
    found = mean_shift(x)
    assert len(found.basins.centers) == len(centers)
    assert adjusted_rand_score(truth, found.labels) > 0.97
    np.testing.assert_array_equal(mean_shift(x, found.bandwidth).labels, found.labels)


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize("width", [1, 2, 8])
def test_the_default_bandwidth_finds_one_peak_in_noise(draw, width):
    x = getattr(np.random.default_rng(0), draw)((500, width))
    assert len(mean_shift(x).basins.centers) == 1


def test_rounded_values_are_not_each_a_peak():
    x, truth = blobs(5000, np.array([[0.0], [8.0]]))
    assert adjusted_rand_score(truth, mean_shift(np.round(2 * x)).labels) > 0.99


@pytest.mark.parametrize(("bandwidth", "k"), [(1e-300, 1500), (1e300, 1)])
def test_extreme_bandwidths(bandwidth, k):
    found = mean_shift(blobs(1500, grid(2, 5.0))[0], bandwidth)
    assert len(found.basins.centers) == k
    assert np.isfinite(found.distances).all()


@pytest.mark.parametrize("centers", [grid(2, 5.0), 9 * np.eye(4, 20)])
def test_answers_do_not_depend_on_the_thread_count(centers, on_threads):
    x, _ = blobs(12_000, centers)
    one, two = (on_threads(threads, lambda: mean_shift(x)) for threads in (1, 2))
    np.testing.assert_array_equal(one.labels, two.labels)
    np.testing.assert_array_equal(one.basins.centers, two.basins.centers)
