"""The search keeps its books right, against sums worked out from the labels."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from service.core.kmeans.sampling import all_rows, summarize
from service.core.kmeans.search.breathing import breathe, draft_around
from service.core.kmeans.search.hartigan import OWN
from service.core.kmeans.search.merging import merge_down
from service.core.kmeans.search.pairwise import centers_of, distance_table, pairwise_search
from service.core.kmeans.search.swaps import swap_search
from service.core.progress import unwatched

every_shape = pytest.mark.parametrize(("width", "k"), [(2, 2), (2, 15), (20, 7)])


def weighted_rows(width, random):
    x = random.normal(0, 3, (12, width)).repeat(25, axis=0) + random.normal(size=(300, width))
    return all_rows(x, random.uniform(0.5, 3, 300))


def assert_books_are_right(sample, draft):
    members = np.eye(len(draft.mass))[draft.links[OWN]] * sample.weights[:, None]
    means = members.T @ sample.x / members.sum(axis=0)[:, None]
    np.testing.assert_allclose(draft.mass, members.sum(axis=0))
    np.testing.assert_allclose(draft.centers, means, atol=1e-10)
    assert draft.cost == pytest.approx((members * cdist(sample.x, means, "sqeuclidean")).sum())


@every_shape
def test_swaps_and_breaths_improve_a_poor_start(width, k):
    random = np.random.default_rng(k)
    sample = weighted_rows(width, random)
    start = draft_around(sample, sample.x[:k].copy())
    swapped = swap_search(sample.x, sample.weights, start, 100, 1e9, random)
    breathed = breathe(sample, start.copy(), 1e7, 3, random, unwatched)
    for draft in start, swapped, breathed:
        assert_books_are_right(sample, draft)
    assert max(swapped.cost, breathed.cost) <= start.cost * (1 if k == 2 else 0.9) + 1e-9


@every_shape
@pytest.mark.parametrize("gap", [0, 1e9])
def test_swaps_by_table_end_where_no_single_move_pays(width, k, gap):
    random = np.random.default_rng(k)
    sample = weighted_rows(width, random)
    x, weights = sample.x + gap * (np.arange(300) < 100)[:, None], sample.weights
    table = distance_table(x)
    np.testing.assert_allclose(table[:, :300], cdist(x, x, "sqeuclidean"), rtol=1e-11)

    cost, labels = pairwise_search(table, weights, np.zeros(300, int), k, 100, 1e9, random)
    distances = cdist(x, centers_of(x, weights, labels), "sqeuclidean")
    is_own, mass = np.eye(k, dtype=bool)[labels], np.bincount(labels, weights)
    assert cost == pytest.approx(distances[is_own] @ weights, rel=1e-9)
    after = mass + np.where(is_own, -1, 1) * weights[:, None]
    changes = np.divide(distances * mass, after, np.zeros_like(after), where=after > 1e-9)
    assert (changes[is_own] <= changes.min(axis=1) * (1 + 1e-6)).all()


@pytest.mark.parametrize("seed", range(5))
def test_both_kinds_of_swap_find_the_best_of_all_labellings(seed):
    random = np.random.default_rng(seed)
    sample = all_rows(random.normal(size=(9, 3)), random.uniform(0.5, 3, 9))
    x, weights, start = sample.x, sample.weights, draft_around(sample, sample.x[:3].copy())
    members = np.eye(3)[list(itertools.product(range(3), repeat=9))] * weights[:, None]
    sums, mass = np.einsum("lik,id->lkd", members, x), np.maximum(members.sum(axis=1), 1e-9)
    least = weights @ np.square(x).sum(axis=1) - (np.square(sums).sum(axis=2) / mass).sum(1).max()
    by_table, _ = pairwise_search(distance_table(x), weights, start.links[OWN], 3, 200, 1e9, random)
    assert by_table == pytest.approx(least)
    assert swap_search(x, weights, start, 200, 1e9, random).cost == pytest.approx(least)


def test_a_summary_keeps_the_mean():
    random = np.random.default_rng(0)
    sample = weighted_rows(3, random)
    summary = summarize(sample, 30, random)
    assert len(summary.x) == 30
    np.testing.assert_allclose(
        np.average(summary.x, 0, summary.weights), np.average(sample.x, 0, sample.weights)
    )


def plain_ward(centers, mass, k):
    def rise(pair):
        (one, m), (other, n) = (clusters[at] for at in pair)
        return m * n / (m + n) * np.square(one - other).sum()

    clusters = list(zip(centers, mass, strict=True))
    while len(clusters) > k:
        first, last = min(itertools.combinations(range(len(clusters)), 2), key=rise)
        (one, m), (other, n) = clusters.pop(last), clusters.pop(first)
        clusters.append(((m * one + n * other) / (m + n), m + n))
    return np.array([center for center, _ in clusters])


@every_shape
def test_merging_equal_clusters_is_wards_method(width, k):
    centers, mass = np.random.default_rng(k).normal(size=(30, width)), np.ones(30)
    apart = cdist(merge_down(centers, mass, k), plain_ward(centers, mass, k))
    np.testing.assert_allclose(apart.min(axis=0), 0, atol=1e-12)


def test_a_table_of_many_wide_rows_is_symmetric_and_has_about_six_digits():
    x = np.random.default_rng(0).normal(size=(600, 600))
    x[100:110], x[7] = x[0], 50
    table = distance_table(x)[:, : len(x)]
    np.testing.assert_array_equal(table, table.T)
    np.testing.assert_allclose(table, cdist(x, x, "sqeuclidean"), rtol=1e-5, atol=0)
