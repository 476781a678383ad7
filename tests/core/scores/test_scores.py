"""The scores against scikit-learn and their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics

from service.core.distance.measure import fit_measure
from service.core.distance.space import MANHATTAN, coordinate_space
from service.core.scores import silhouette
from service.core.scores.agreement import Contingency
from service.core.scores.sampling import stratified_sample
from service.core.scores.silhouette import silhouettes
from service.core.scores.variance import min_variance


def blobs(rows, width, count):
    random = np.random.default_rng(0)
    labels = random.integers(count, size=rows)
    return random.normal(0, 4, (count, width))[labels] + random.normal(size=(rows, width)), labels


@pytest.mark.parametrize("shape", [(30, 2), (2100, 3), (1100, 100)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_silhouettes_equal_scikit_learn_s_together_and_singly(metric, shape):
    x, labels = blobs(*shape, count=25)
    with_gaps_and_loner = np.append(9, labels[1:] % 3 * 2)
    labellings = np.array([labels, with_gaps_and_loner, np.arange(len(x)) % 7])
    matrix = cdist(x, x, metric.replace("manhattan", "cityblock"))
    np.fill_diagonal(matrix, 0)
    expected = [
        metrics.silhouette_samples(matrix, each, metric="precomputed") for each in labellings
    ]
    space = fit_measure(metric, x).space(x)
    np.testing.assert_allclose(silhouettes(space, labellings), expected, atol=1e-9)
    singly = [silhouettes(space, each[None])[0] for each in labellings]
    np.testing.assert_allclose(singly, expected, atol=1e-9)


def test_thousands_of_wide_rows_keep_seven_digits():
    x, labels = np.random.default_rng(0).normal(size=(2100, 100)), np.arange(2100) % 5
    found = silhouettes(coordinate_space(x), labels[None])[0]
    np.testing.assert_allclose(found, metrics.silhouette_samples(x, labels), atol=1e-7)


def test_multiples_of_one_row_have_silhouettes_of_zero_under_cosine():
    x = np.outer(np.random.default_rng(0).lognormal(size=40), [0.3, 0.7, 1.1])
    assert not silhouettes(fit_measure("cosine", x).space(x), np.arange(40)[None] % 2).any()


def test_too_many_clusters_for_one_table_of_sums_change_nothing(monkeypatch):
    x, labels = blobs(500, 3, 60)
    space, labellings = coordinate_space(x, MANHATTAN), np.array([labels, labels % 2])
    expected = silhouettes(space, labellings)
    monkeypatch.setattr(silhouette, "MOST_SUMS", 2000)
    np.testing.assert_allclose(silhouettes(space, labellings), expected)


@pytest.mark.parametrize("count", [2, 30])
def test_silhouettes_depend_neither_on_threads_nor_on_an_offset(count, on_threads):
    x, labels = blobs(2500, 2, count)
    x = np.round(x * 1024) / 1024
    one = on_threads(1, lambda: silhouettes(coordinate_space(x), labels[None]))
    three = on_threads(3, lambda: silhouettes(coordinate_space(x + 1.7e9), labels[None]))
    np.testing.assert_array_equal(one, three)


def test_equal_rows_and_a_single_cluster_have_silhouettes_of_zero():
    assert not silhouettes(coordinate_space(np.ones((6, 2))), np.array([[0, 1] * 3])).any()
    assert not silhouettes(coordinate_space(np.eye(6)), np.zeros((1, 6), int)).any()


def test_min_variance_follows_its_definition():
    x, labels = blobs(1500, 3, 4)
    labels = np.sort(np.append(labels[1:], 4))
    clusters = [x[labels == label] for label in range(5)]
    expected = sum(len(c) * (cdist(c, c, "cityblock") ** 2).mean() for c in clusters) / 2
    found = min_variance(coordinate_space(x, MANHATTAN), labels, np.ones(1500))
    assert found == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=9), st.integers(2, 700))
def test_a_sample_fills_its_size_and_stands_for_every_cluster(sizes, most):
    labels = np.random.default_rng(0).permutation(np.repeat(range(-1, len(sizes)), [5, *sizes]))
    sample = stratified_sample(labels, most, seed=0)
    if np.minimum(sizes, 2).sum() > most:
        assert sample is None
        return
    assert len(set(sample.rows)) == len(sample.rows) == min(most, sum(sizes))
    np.testing.assert_array_equal(labels[sample.rows], sample.labels)
    np.testing.assert_allclose(np.bincount(sample.labels, sample.weights), sizes)
    assert (np.bincount(sample.labels) >= np.minimum(sizes, 2)).all()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_agreement_equals_scikit_learn_s(pairs):
    labels, reference = np.array(pairs).T
    found = Contingency.of(np.append(labels, [-1, 0]), np.append(reference, [0, -1]), (4, 3))
    assert found.adjusted_rand() == pytest.approx(metrics.adjusted_rand_score(reference, labels))
    expected = metrics.normalized_mutual_info_score(reference, labels)
    assert found.normalized_mutual_info() == pytest.approx(expected, abs=1e-12)
    table = metrics.confusion_matrix(labels, reference, labels=range(4))[:, :3]
    np.testing.assert_array_equal(found.table(), table)
    np.testing.assert_array_equal(found.majorities(), np.where(table.any(1), table.argmax(1), -1))
