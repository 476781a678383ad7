"""Facts about a labelling, against their definitions in NumPy."""

import numpy as np
import pytest

from service.core import clusters
from service.core.clusters import cluster_means, count_clusters, distances_from
from service.core.traits import contrast, pool_others, summarize_distances

K = 5


@pytest.fixture(params=["one block", "several blocks"])
def labelled(request, monkeypatch):
    """Rows with noise among them, an empty cluster 3, and a cluster 4 of two rows."""
    if request.param == "several blocks":
        monkeypatch.setattr(clusters, "_BLOCK_VALUES", 16)
    random = np.random.default_rng(0)
    labels = random.integers(-1, 3, 300).astype(np.int32)
    labels[[7, 200]] = 4
    return random.normal(size=(300, 11)) + labels[:, None], labels


def test_a_census_has_sizes_weights_and_first_rows(labelled):
    x, labels = labelled
    weights, members = np.abs(x[:, 0]), labels == np.arange(K)[:, None]
    census = count_clusters(labels, K, weights)
    assert census.sizes.tolist() == members.sum(axis=1).tolist()
    np.testing.assert_allclose(census.masses, members @ weights)
    held = census.sizes > 0
    assert census.first_rows[held].tolist() == members.argmax(axis=1)[held].tolist()


def test_means_skip_gaps_and_an_empty_cluster_has_none(labelled):
    x, labels = labelled
    x[::9, 2] = x[1::9, 10] = np.nan
    means = cluster_means(x, labels, K)
    for label in (0, 1, 2, 4):
        np.testing.assert_allclose(means[label], np.nanmean(x[labels == label], axis=0))
    assert np.isnan(means[3]).all()


def test_each_row_is_measured_from_its_own_centre(labelled):
    x, labels = labelled
    expected = np.where(labels < 0, np.nan, np.linalg.norm(x - x[:K][labels], axis=1))
    np.testing.assert_allclose(distances_from(x, labels, x[:K]), expected)


def test_typical_rows_are_the_nearest_and_ties_go_to_the_earlier(labelled):
    x, labels = labelled
    distances, chosen = np.abs(x[:, 0]).round(), np.array([4, 0])
    sizes = count_clusters(labels, K).sizes
    spreads, nearest = summarize_distances(labels, distances, chosen, sizes, 3)
    for label, spread, found in zip(chosen, spreads, nearest, strict=True):
        rows = np.flatnonzero(labels == label)
        assert spread == pytest.approx(np.sqrt(np.mean(distances[rows] ** 2)))
        assert found.tolist() == [*rows[np.argsort(distances[rows], kind="stable")], -1][:3]


def test_clusters_stand_out_from_all_clustered_rows_even_when_others_are_pooled(labelled):
    x, labels = labelled
    x[:, 5] = 0.1
    groups, sizes = pool_others(labels, count_clusters(labels, K).sizes, np.array([2]))
    overall, spread, deviations = contrast(x, groups, cluster_means(x, groups, 2), sizes)
    clustered = x[labels >= 0]
    np.testing.assert_allclose(overall, clustered.mean(axis=0))
    np.testing.assert_allclose(spread, clustered.std(axis=0), atol=1e-12)
    gaps = x[labels == 2].mean(axis=0) - overall
    np.testing.assert_allclose(deviations[0] * spread, gaps, atol=1e-12)
    assert not deviations[:, 5].any()


def test_the_sampled_spread_does_not_fall_in_with_a_period():
    hours = np.arange(24 * 2**13) % 24
    x, labels = np.tile(hours[:, None], 8).astype(float), np.zeros(len(hours), np.int32)
    found = contrast(x, labels, np.full((1, 8), 11.5), np.array([len(x)]))
    np.testing.assert_allclose(found.spread, hours.std(), rtol=0.01)
