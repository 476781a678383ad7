"""Bisecting and hierarchical k-means, against plain versions."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import BisectingKMeans, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from service.core.divisive.bisecting import bisect
from service.core.divisive.borders import suit_borders
from service.core.divisive.center_tree import assemble, descend
from service.core.divisive.hierarchical import hierarchical_kmeans
from service.core.divisive.splitting import Splitter
from service.core.trees.dendrogram import cut_by_count


def squared_error(x, labels):
    return sum(x[labels == label].var(0).sum() * (labels == label).sum() for label in set(labels))


def plain_descent(x, tree):
    def leaf(row, node):
        first, last, label = tree.links[node]
        if label >= 0:
            return label
        return leaf(row, first + cdist([row], tree.guides[first:last]).argmin())

    return [leaf(row, 0) for row in x]


def plain_bisecting(values, k):
    """On a line, every split is a cut of the sorted values."""
    labels = np.zeros(len(values), int)
    for new in range(1, k):
        tried = [np.where((labels == labels[row]) & (values > cut), new, labels)
                 for row, cut in enumerate(values)]  # fmt: skip
        labels = min(tried, key=lambda split: squared_error(values[:, None], split))
    return labels


@pytest.mark.parametrize("seed", range(4))
def test_each_split_is_the_one_that_gains_most(seed):
    values = np.random.default_rng(seed).lognormal(size=30)
    tree = bisect(values[:, None], 6)
    for k in range(1, 7):
        labels = cut_by_count(tree.dendrogram, k)[tree.labels]
        assert adjusted_rand_score(labels, plain_bisecting(values, k)) == 1


def test_a_wide_cluster_waits_for_one_that_gains_more():
    noise = np.random.default_rng(0).normal(size=(200, 30))
    pair = np.pad(np.repeat([[100.0], [108.0]], 40, axis=0), ((0, 0), (0, 29)))
    tree = bisect(np.vstack([noise, pair]), 3)
    assert sorted(np.bincount(tree.labels)) == [40, 40, 200]
    assert tree.dendrogram[0, 2] == pytest.approx(np.sqrt(2 * 80 * 16))


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: bisect(x, 40),
        lambda x: hierarchical_kmeans(x, 3, 4, 700),
        lambda x: hierarchical_kmeans(x, 3, 3),
        lambda x: hierarchical_kmeans(x, 30, 2, 8000),
    ],
)
def test_a_tree_is_consistent_on_any_number_of_threads(grow, on_threads):
    x = make_blobs(30_000, 20, centers=12, cluster_std=3, random_state=0)[0]
    tree = on_threads(3, lambda: grow(x))
    np.testing.assert_array_equal(tree.guides, on_threads(1, lambda: grow(x)).guides)

    np.testing.assert_array_equal(descend(x, tree.guides, tree.links), tree.labels)
    np.testing.assert_array_equal(plain_descent(x[:300], tree), tree.labels[:300])
    means = [x[tree.labels == label].mean(axis=0) for label in range(len(tree.centers))]
    np.testing.assert_allclose(tree.centers, means, atol=1e-10)
    np.testing.assert_allclose(
        tree.distances, np.linalg.norm(x - tree.centers[tree.labels], axis=1)
    )
    assert is_valid_linkage(tree.dendrogram)
    assert is_monotonic(tree.dendrogram)


def test_cuts_give_the_levels_of_a_hierarchical_tree():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    deep = hierarchical_kmeans(x, 4, 3, 2048)
    nodes = np.zeros(len(x), int)
    for depth in (1, 2):
        children = deep.links[nodes, :1] + np.arange(4)
        nearest = np.square(deep.guides[children] - x[:, None]).sum(axis=2).argmin(axis=1)
        nodes = children[:, 0] + nearest
        labels = cut_by_count(deep.dendrogram, 4**depth)[deep.labels]
        assert len(set(nodes)) == 4**depth
        assert adjusted_rand_score(labels, nodes) == 1
    assert len(set(deep.dendrogram[-3:, 2])) == 1


def test_the_first_level_is_chosen_for_what_the_second_can_make_of_it():
    def cost_of_levels(x):
        top = hierarchical_kmeans(x, 3, 1).labels
        parts = (hierarchical_kmeans(x[top == label], 3, 1).distances for label in range(3))
        return sum(part @ part for part in parts)

    tables = [make_blobs(15_000, 16, centers=8, random_state=seed)[0] for seed in range(6)]
    together = sum(np.square(hierarchical_kmeans(x, 3, 2).distances).sum() for x in tables)
    assert together < 0.9 * sum(map(cost_of_levels, tables))


def test_a_sample_misses_no_far_row():
    x = np.zeros((100_000, 2))
    x[[17, 40_000, 99_999], 0] = 10, 20, 30
    assert sorted(np.bincount(bisect(x, 9).labels)) == [1, 1, 1, 99_997]
    assert sorted(np.bincount(hierarchical_kmeans(x, 4, 1, 64).labels)) == [1, 1, 1, 99_997]


def test_the_error_is_no_higher_than_scikit_learns():
    x = make_blobs(20_000, 8, centers=30, random_state=1)[0]
    distances = bisect(x, 20).distances
    assert distances @ distances <= BisectingKMeans(20, random_state=0).fit(x).inertia_


def test_a_sample_stands_for_the_rows_and_their_spread():
    x = np.random.default_rng(0).standard_t(2, (50_000, 3))
    splitter = Splitter(x, 2, seed=0)
    rows, weights = splitter._sample(splitter.root, splitter.root.guide, 2000)
    assert weights.sum() == pytest.approx(len(x), rel=0.03)
    assert weights @ np.square(rows).sum(axis=1) == pytest.approx(splitter.root.squares, rel=0.03)


def test_a_small_tree_chooses_its_first_split_with_the_next_in_mind():
    def error_after_two_levels(x, levels_below):
        splitter = Splitter(x, 3, seed=0)
        splitter.split([splitter.root], levels_below)
        splitter.split(children := splitter.root.children)
        return x.var(0).sum() * len(x) - splitter.root.gain - sum(child.gain for child in children)

    tables = [make_blobs(200, 16, centers=8, random_state=seed)[0] for seed in range(10)]
    greedy, wary = (sum(error_after_two_levels(x, on) for x in tables) for on in (0, 1))
    assert wary < 0.9 * greedy


def test_nine_leaves_usually_find_nine_groups():
    found = 0
    for seed in range(20):
        x, groups = make_blobs(270, 16, centers=9, random_state=seed)
        found += len(set(zip(groups, hierarchical_kmeans(x, 3, 2).labels, strict=True))) == 9
    assert found >= 18


def test_in_one_column_the_leaves_decide_where_the_first_level_cuts():
    x = np.random.default_rng(0).normal(size=(5000, 1)) + 8 * (np.arange(5000) % 4)[:, None]
    top = hierarchical_kmeans(x, 3, 1).labels
    greedy = sum(KMeans(3, n_init=5, random_state=0).fit(x[top == c]).inertia_ for c in range(3))
    tree = hierarchical_kmeans(x, 3, 2)
    assert tree.distances @ tree.distances < 0.9 * greedy
    np.testing.assert_array_equal(plain_descent(x[:300], tree), tree.labels[:300])


@pytest.mark.parametrize(("rows", "width", "branching"), [(20_000, 32, 8), (200_000, 4, 3)])
def test_a_far_first_row_does_not_blur_the_others_in_float32(rows, width, branching):
    x = np.random.default_rng(0).normal(size=(rows, width)).astype(np.float32)
    x[0] = 1e10
    tree = hierarchical_kmeans(x, branching, 1)
    others = KMeans(branching - 1, random_state=0).fit(x[1:]).inertia_
    assert len(tree.centers) == branching
    assert tree.distances @ tree.distances < 1.02 * others


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("far", [1e8, 1e10, 1e20, 1e139])
@pytest.mark.parametrize("far_rows", [slice(0, 1), slice(5, 6), slice(0, 2000)])
def test_far_rows_take_one_child_and_leave_the_others_their_leaves(far_rows, far, depth):
    for seed in range(6):
        x = np.random.default_rng(seed).normal(size=(3000, 2))
        x[far_rows] = far
        near = x[:, 0] != far
        tree, alone = hierarchical_kmeans(x, 3, depth), KMeans(2 * 3 ** (depth - 1), random_state=0)
        assert len(tree.centers) == 1 + alone.n_clusters
        assert squared_error(x[near], tree.labels[near]) < 1.15 * alone.fit(x[near]).inertia_
        np.testing.assert_array_equal(descend(x, tree.guides, tree.links), tree.labels)


@pytest.mark.parametrize("scale", [2.0**-430, 2.0**430])
def test_a_tree_does_not_depend_on_the_unit(scale):
    x = np.random.default_rng(0).random((3000, 6))
    expected = hierarchical_kmeans(x, 3, 2).labels
    np.testing.assert_array_equal(hierarchical_kmeans(x * scale, 3, 2).labels, expected)


def test_guides_stay_near_rows_that_lie_almost_on_a_line():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(5000, 1)) * [1, 2] + rng.normal(0, 1e-8, (5000, 2))
    assert np.abs(hierarchical_kmeans(x, 3, 2).guides).max() < 2 * x.max()


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_border_moves_to_where_the_leaves_meet(offset):
    x = np.random.default_rng(0).uniform(-1, 1, (20_000, 3)) + offset
    leaves = np.array([[[-0.5, -0.05, 0]], [[0.55, 0.05, 0]]]) + offset
    guides = np.array([[-0.5, 0, 0], [0.5, 0, 0]]) + offset
    costs = cdist(x, leaves[:, 0], "sqeuclidean")

    def regret(guides):
        return (costs[np.arange(len(x)), cdist(x, guides).argmin(1)] - costs.min(1)).sum()

    moved, saving = suit_borders(x, np.arange(len(x), dtype=np.int32), guides, leaves)
    assert regret(moved) < 0.05 * regret(guides)
    assert saving == pytest.approx(regret(guides) - regret(moved), rel=0.3)


@pytest.mark.parametrize("kind", ["noise", "grid", "heavy tails", "few points"])
@pytest.mark.parametrize("seed", range(4))
def test_moving_borders_never_costs_more_nor_loses_a_leaf(kind, seed):
    rng = np.random.default_rng(seed)
    x = {
        "noise": rng.random((3000, 12)),
        "grid": rng.integers(4, size=(3000, 2)) * 1.0,
        "heavy tails": rng.standard_cauchy((300, 3)),
        "few points": rng.random((7, 2)).repeat(9, axis=0),
    }[kind]
    splitter = Splitter(x, 3, seed)
    splitter.split([splitter.root], 1)
    splitter.split(splitter.root.children)

    def error_and_leaves():
        parents = [node for node in (splitter.root, *splitter.root.children) if node.children]
        tree = assemble(x, splitter, parents)
        np.testing.assert_array_equal(descend(x, tree.guides, tree.links), tree.labels)
        return squared_error(x, tree.labels), len(tree.centers)

    before, leaves = error_and_leaves()
    splitter.realign(splitter.root)
    after, leaves_after = error_and_leaves()
    assert leaves_after == leaves
    assert after <= before * (0.9995 if kind == "noise" else 1 + 1e-12)
