"""Lloyd's steps and the search, against plain versions, known optima and awkward data."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from scipy.stats import chisquare
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs

from service.core.errors import UnusableDataError
from service.core.kmeans.budgets import BUDGETS
from service.core.kmeans.fit import kmeans
from service.core.kmeans.search.merging import merge_down
from service.core.kmeans.seeding import plus_plus
from tests.samples import padded

IRIS = load_iris().data
# Aloise, Hansen and Liberti (2012), for k from 2 to 10.
IRIS_OPTIMA = [152.348, 78.8514, 57.2285, 46.4462, 39.0400, 34.2982, 29.9889, 27.7861, 25.8341]
SEARCHES = ["fast", "balanced"]
EFFORTS = ["plain", *SEARCHES]

every_width = pytest.mark.parametrize("width", [1, 2, 16, 128])
every_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_effort = pytest.mark.parametrize("effort", EFFORTS)


def blobs(n, d, count, spread=3.0):
    rng = np.random.default_rng(0)
    return rng.normal(0, spread, (count, d))[rng.integers(count, size=n)] + rng.normal(size=(n, d))


def plain_lloyd(x, centers, weights, steps):
    for _ in range(steps):
        members = np.eye(len(centers))[cdist(x, centers).argmin(axis=1)] * weights[:, None]
        centers = members.T @ x / members.sum(axis=0)[:, None]
    return centers


def assert_consistent(x, found, weights=None):
    distances = cdist(x, found.centers, "sqeuclidean")
    own = distances[np.arange(len(x)), found.labels]
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-12)
    assert found.cost == pytest.approx(own.sum() if weights is None else own @ weights, rel=1e-11)
    assert np.bincount(found.labels, weights, len(found.centers)).all()


@every_precision
@pytest.mark.parametrize(("d", "k"), [(2, 30), (16, 12), (40, 150), (64, 40)])
def test_steps_are_the_textbook_ones(d, k, dtype):
    x, weights = blobs(3000, d, 8, 1.0).astype(dtype), np.linspace(0.5, 2, 3000)
    found = kmeans(x, k, effort="plain", initial_centers=x[:k], weights=weights, max_iter=8)
    np.testing.assert_allclose(found.centers, plain_lloyd(x, x[:k], weights, 8), atol=1e-10)
    assert (found.iterations, found.converged) == (8, False)
    assert_consistent(x, found, weights)


def test_history_follows_each_step_down():
    start = IRIS[[0, 1, 2]]
    found = kmeans(IRIS, 3, effort="plain", initial_centers=start, history=True)
    assert found.converged
    assert found.iterations == KMeans(3, init=start, n_init=1, tol=0).fit(IRIS).n_iter_
    assert len(found.history_cost) == found.iterations
    for step, (centers, cost) in enumerate(
        zip(found.history_centers, found.history_cost, strict=True)
    ):
        np.testing.assert_allclose(centers, plain_lloyd(IRIS, start, np.ones(150), step + 1))
        assert cost == pytest.approx(cdist(IRIS, centers, "sqeuclidean").min(axis=1).sum())


def test_tol_bounds_what_the_next_step_would_save():
    x = blobs(2000, 2, 1)
    found = kmeans(x, 20, effort="plain", tol=1e-3)
    saving = np.square(found.means - found.centers).sum(axis=1) @ np.bincount(found.labels)
    assert found.converged
    assert 0 < saving <= 1e-3 * found.cost


@every_width
@every_effort
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e7), (np.float64, 1.7e9)])
def test_an_offset_changes_nothing(width, effort, dtype, offset):
    x = padded(np.array([0, 1, 2, 10, 11, 12]) + offset, width, dtype)
    assert kmeans(x, 2, effort=effort).cost == 4


@every_width
@pytest.mark.parametrize("effort", SEARCHES)
@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e7), (np.float64, 1e10)])
def test_fine_structure_far_from_the_rest_is_seen(width, effort, dtype, far):
    x = padded([0, 0, 0, 0, far, far + 1, far + 10, far + 11], width, dtype)
    assert kmeans(x, 3, effort=effort).cost == 1


@every_width
@every_effort
@pytest.mark.parametrize("init", ["kmeans++", "random"])
@pytest.mark.parametrize("copies", [20, 20_000])
def test_few_distinct_rows_give_so_many_clusters(width, effort, init, copies):
    x = padded(np.repeat([0.1, 0.7, 5.3], copies), width)
    found = kmeans(x, 5, effort=effort, init=init)
    assert sorted(found.centers[:, 0]) == [0.1, 0.7, 5.3]
    assert found.cost == 0


@every_width
@every_precision
def test_empty_clusters_are_refilled(width, dtype):
    x, start = padded([0, 0, 5, 6, 20], width, dtype), padded([0, 0, 1000], width)
    found = kmeans(x, 3, effort="plain", initial_centers=start)
    assert sorted(found.centers[:, 0]) == [0, 5.5, 20]


@every_effort
@pytest.mark.parametrize(("n", "d", "k"), [(15_000, 2, 2), (1000, 64, 30)])
def test_threads_do_not_break_a_symmetry_differently(on_threads, effort, n, d, k):
    blob = blobs(n, d, 1) + 9
    flips = [np.resize(signs, d) for signs in itertools.product([1, -1], repeat=2)]
    x = np.concatenate([blob * flip for flip in flips])
    one, three = (on_threads(count, lambda: kmeans(x, k, effort=effort)) for count in (1, 3))
    np.testing.assert_array_equal(one.labels, three.labels)
    np.testing.assert_array_equal(one.centers, three.centers)


@every_precision
@pytest.mark.parametrize("width", [2, 16, 128])
def test_each_blob_of_a_grid_gets_one_centre(width, dtype):
    grid = 8.0 * np.array(list(itertools.product(range(7), repeat=2)))
    rows = np.repeat(grid, 30, axis=0) + np.random.default_rng(0).normal(size=(49 * 30, 2))
    x = np.pad(rows, ((0, 0), (0, width - 2))).astype(dtype)
    for seed in range(20):
        centers = kmeans(x, 49, seed=seed).centers[:, :2]
        assert (cdist(grid, centers).min(axis=1) < 1.5).all()


@every_effort
def test_one_centre_is_the_mean(effort):
    x = np.array([[-1.0, 0], [1, 0], *[[0, 0.001]] * 20])
    np.testing.assert_allclose(kmeans(x, 1, effort=effort).centers[0], x.mean(axis=0), atol=1e-15)


def test_the_published_optima_of_iris_are_reached():
    costs = [kmeans(IRIS, k).cost for k in range(2, 11)]
    np.testing.assert_allclose(costs, IRIS_OPTIMA, rtol=1e-5)
    assert kmeans(IRIS, 10, effort="thorough").cost == pytest.approx(IRIS_OPTIMA[-1], rel=1e-5)


def test_thorough_stops_early_only_where_its_chains_agree():
    def chains(x, k):
        reports = []
        kmeans(x, k, effort=replace(BUDGETS["thorough"], swaps=16), progress=reports.append)
        return sum(share <= 0.7 for share in reports)

    assert chains(blobs(200, 16, 8), 8) == 8
    assert chains(blobs(200, 16, 1), 8) == 24


@pytest.mark.parametrize("offset", [0, 1e4])
def test_wide_rows_that_explain_little_cost_no_more_than_ten_starts(offset):
    random = np.random.default_rng(0)
    topics = random.normal(size=(40, 200)) * np.linspace(0.5, 0.1, 200)
    x = (topics[random.integers(40, size=6000)] + random.normal(size=(6000, 200))).astype("f4")
    found = kmeans(x + np.float32(offset), 6)
    assert found.cost <= KMeans(6, n_init=10, random_state=0).fit(x.astype("f8")).inertia_


def test_rows_without_weight_do_not_steer_the_further_searches():
    x, weights = blobs(50_000, 30, 16, 0.7), np.ones(50_000)
    weights[:5], far = 0, x.copy()
    far[:5, :5] = 1e3 * np.eye(5)
    near, masked = (kmeans(rows, 5, weights=weights) for rows in (x, far))
    np.testing.assert_allclose(masked.centers, near.centers, atol=1e-9)


def test_further_searches_lower_the_cost_where_clusters_explain_little(on_threads):
    x, few = (
        blobs(50_000, 30, 16, 0.7),
        replace(BUDGETS["balanced"], least_rows=2048, swap_allowance=1e5),
    )
    once, thrice = (
        [kmeans(x, 5, effort=replace(few, retries=retries), seed=seed).cost for seed in range(4)]
        for retries in (0, 2)
    )
    assert sum(thrice) < sum(once)
    assert on_threads(1, lambda: kmeans(x, 5, effort=few).cost) == thrice[0]


@pytest.mark.parametrize(
    ("make", "k"),
    [
        (lambda: load_digits().data, 40),
        (lambda: blobs(40_000, 8, 30), 30),
        (lambda: np.random.default_rng(0).standard_t(2, (40_000, 3)), 20),
    ],
    ids=["digits", "blobs", "heavy tails"],
)
def test_the_default_costs_no_more_than_scikit_learn(make, k):
    x = np.ascontiguousarray(make())
    found = kmeans(x, k)
    assert_consistent(x, found)
    assert found.cost <= KMeans(k, random_state=0).fit(x).inertia_ * (1 + 1e-9)


def test_fast_gives_heavy_tails_their_centres():
    x = np.random.default_rng(0).standard_t(1.5, (60_000, 4))
    found = kmeans(x, 8, effort="fast")
    assert_consistent(x, found)
    assert found.cost <= 1.1 * kmeans(x, 8).cost


@pytest.mark.parametrize("effort", SEARCHES)
def test_tiny_far_clusters_that_a_sample_misses_are_found(effort):
    x = blobs(200_000, 2, 3)
    x[:6] = [[900, 0], [901, 0], [0, 900], [0, 901], [-900, 0], [-901, 0]]
    sizes = np.bincount(kmeans(x, 6, effort=effort).labels)
    assert sorted(sizes)[:3] == [2, 2, 2]


@every_effort
@pytest.mark.parametrize("d", [1, 3])
def test_a_weight_counts_as_so_many_copies(effort, d):
    x, counts = blobs(200, d, 4), np.random.default_rng(1).integers(4, size=200)
    weighted = kmeans(x, 7, effort=effort, weights=counts.astype(float))
    copied = kmeans(np.repeat(x, counts, axis=0), 7, effort=effort)
    np.testing.assert_allclose(weighted.centers, copied.centers)
    assert weighted.cost == pytest.approx(copied.cost)
    assert_consistent(x, weighted, counts)


@every_effort
def test_rows_without_weight_hold_no_cluster(effort):
    x, weights = padded([0, 1, 50, 1000], 2), np.array([1.0, 1, 0, 0])
    found = kmeans(x, 3, effort=effort, weights=weights)
    assert found.centers[found.labels, 0].tolist() == [0, 1, 1, 1]


@every_effort
@every_precision
def test_spherical_centres_are_mean_directions(effort, dtype):
    x = blobs(600, 5, 4).astype(dtype)
    found = kmeans(x, 6, effort=effort, spherical=True, tol=0, max_iter=300)
    sums = np.eye(6)[found.labels].T @ (x / np.linalg.norm(x, axis=1, keepdims=True))
    np.testing.assert_allclose(
        found.centers, sums / np.linalg.norm(sums, axis=1)[:, None], atol=1e-6
    )
    assert found.cost == pytest.approx(2 * cdist(x, found.centers, "cosine").min(1).sum(), rel=1e-6)


@every_effort
@every_precision
def test_multiples_of_a_row_are_one_direction(effort, dtype):
    x = np.concatenate([np.array([[1, 2, 3], [3, -1, 1]], dtype) * size for size in (1, 3, 7)])
    assert len(kmeans(x, 4, effort=effort, spherical=True, init="random").centers) == 2


@every_effort
@every_precision
@pytest.mark.parametrize("init", ["kmeans++", "random"])
@pytest.mark.parametrize("width", [3, 200])
def test_rows_parallel_but_for_rounding_are_one_direction(effort, dtype, init, width):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(3, width)), 40, axis=0) * rng.lognormal(size=(120, 1))
    found = kmeans(x.astype(dtype), 7, effort=effort, spherical=True, init=init)
    assert np.bincount(found.labels).tolist() == [40, 40, 40]


def test_directions_that_cancel_still_give_a_unit_centre():
    found = kmeans(np.array([[1.0, 0], [-1, 0]]), 1, spherical=True)
    assert np.linalg.norm(found.centers) == pytest.approx(1)
    assert found.cost == pytest.approx(4)


def test_a_zero_row_has_no_direction():
    with pytest.raises(UnusableDataError) as refusal:
        kmeans(padded([1, 0, 2, 0], 3), 2, spherical=True)
    assert list(refusal.value.rows) == [1, 3]


@pytest.mark.parametrize("width", [1, 2])
def test_a_search_keeps_the_order_of_given_centres(width):
    x = padded([0, 1, 10, 11, 20, 21], width)
    found = kmeans(x, 3, initial_centers=padded([15, 1, 0], width))
    assert found.centers[:, 0].tolist() == [20.5, 10.5, 0.5]


def test_seeding_draws_from_the_exact_distribution():
    x, rng = padded([0, 1, 3, 7], 2), np.random.default_rng(0)
    squares, chances = cdist(x, x, "sqeuclidean"), {}
    for first, second, third in itertools.permutations(range(4), 3):
        nearest = np.minimum(squares[first], squares[second])
        chance = squares[first, second] / squares[first].sum() * nearest[third] / nearest.sum()
        chances[first, second, third] = chance / 4
    draws = [tuple(plus_plus(x, None, 3, rng)) for _ in range(2000)]
    counts = [draws.count(picks) for picks in chances]
    assert chisquare(counts, 2000 * np.array(list(chances.values()))).pvalue > 0.01


def test_a_plain_start_usually_has_a_centre_in_every_group():
    found = 0
    for seed in range(20):
        x, groups = make_blobs(5000, 16, centers=8, center_box=(-5, 5), random_state=seed)
        found += len(set(groups[plus_plus(x, None, 8, np.random.default_rng(seed), True)])) == 8
    assert found >= 19


@pytest.mark.parametrize("k", [2, 5, 9])
def test_a_greedy_start_takes_no_row_twice_and_none_without_weight(k):
    x, weights = padded([0, 1, 3, 7, 7, 20, 1e6] * 9, 2), np.tile([1.0, 2, 1, 1, 1, 1, 0], 9)
    picks = x[plus_plus(x, weights, k, np.random.default_rng(k), greedy=True), 0]
    assert len(set(picks)) == len(picks) == min(k, 5)
    assert picks.max() <= 20


@pytest.mark.parametrize("seed", range(8))
def test_merging_clusters_of_equal_mass_is_wards_method(seed):
    x = np.random.default_rng(seed).normal(size=(60, 3))
    labels = fcluster(linkage(x, "ward"), 12, "maxclust")
    expected = [x[labels == label].mean(axis=0) for label in set(labels)]
    assert cdist(expected, merge_down(x, np.ones(60), 12)).min(axis=1).max() < 1e-12


def test_merging_ends_where_no_cluster_has_any_mass():
    assert len(merge_down(padded([0, 1, 5, 9], 2), np.zeros(4), 1)) == 1


def test_merging_takes_the_cheapest_pairs_not_the_nearest():
    centers, mass = padded([0, 1, 10, 13, 50], 2), np.array([100.0, 100, 1, 2, 0])
    assert sorted(merge_down(centers, mass, 3)[:, 0]) == [0, 1, 12]
