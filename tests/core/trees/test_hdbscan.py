from typing import get_args

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import HDBSCAN
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype, tree_to_labels
from sklearn.datasets import make_blobs, make_moons

from service.contract.parameters import Metric
from service.core.distance.measure import fit_measure
from service.core.distance.space import coordinate_space, given_space
from service.core.trees.hdbscan import hdbscan

BIT_METRICS = {"tanimoto": "jaccard", "shared_fraction": "russellrao", "hamming": "hamming"}
RANDOM = np.random.default_rng(0)
INPUTS = {
    "moons": make_moons(800, noise=0.08, random_state=0)[0] + 3,
    "blobs": make_blobs(1100, 16, centers=6, cluster_std=np.arange(1, 7), random_state=0)[0],
    "too wide for a tree": RANDOM.normal(size=(300, 33)),
    "few wide rows": RANDOM.normal(size=(160, 400))[np.r_[:160, :30]],
    "noise": RANDOM.random((700, 3)),
    "repeated values": RANDOM.poisson(6, (900, 2)) + 1.0,
}


def same_clusters(a, b):
    pairs = set(zip(a, b, strict=True))
    return len(pairs) == len(set(a)) == len(set(b)) and ((a < 0) == (b < 0)).all()


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("min_samples", [1, 2, 7, 40, 150])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_tree_is_single_linkage_of_mutual_reachability(metric, min_samples, name):
    x = INPUTS[name]
    distances = squareform(pdist(x, metric.replace("manhattan", "cityblock")))
    cores = np.sort(distances)[:, min_samples - 1]
    reachability = np.maximum(distances, np.maximum.outer(cores, cores))
    expected = hierarchy.linkage(squareform(reachability, checks=False), "single")

    for space in (fit_measure(metric, x).space(x), given_space(squareform(distances))):
        heights = hierarchy.cophenet(hdbscan(space, 5, min_samples).dendrogram)
        np.testing.assert_allclose(heights, hierarchy.cophenet(expected), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("size", [2, 5, 30])
def test_scikit_learn_picks_the_same_clusters_from_the_same_tree(size, name):
    found = hdbscan(coordinate_space(INPUTS[name]), size, size)
    merges = np.array([tuple(row) for row in found.dendrogram], HIERARCHY_dtype)
    assert same_clusters(found.labels, tree_to_labels(merges, size)[0])


@pytest.mark.parametrize("name", ["moons", "blobs", "noise"])
def test_without_tied_edges_the_labels_equal_scikit_learns(name):
    expected = HDBSCAN(10, 1, copy=True).fit_predict(INPUTS[name])
    assert same_clusters(hdbscan(coordinate_space(INPUTS[name]), 10, 1).labels, expected)


def under(metric):
    """A space of four loose groups, and its square matrix by SciPy or a plain formula."""
    x = make_blobs(240, 64 if metric in BIT_METRICS else 5, centers=4, random_state=1)[0]
    if metric in BIT_METRICS:
        bits = x * 0.2 + np.random.default_rng(0).normal(size=x.shape) > 0
        words = np.packbits(bits, axis=1).view(np.uint64)
        space = fit_measure(metric, words, bits=64).space(words)
        return space, squareform(pdist(bits, BIT_METRICS[metric]))
    space = fit_measure(metric, x, p=3).space(x)
    if metric == "gower":
        return space, squareform(pdist(x / np.ptp(x, axis=0), "cityblock") / x.shape[1])
    options = {"p": 3} if metric == "minkowski" else {}
    return space, squareform(pdist(x, metric.replace("manhattan", "cityblock"), **options))


@pytest.mark.parametrize("metric", get_args(Metric))
def test_scikit_learn_has_the_same_weights_and_differs_only_in_the_order_of_tied_edges(metric):
    space, distances = under(metric)
    found = hdbscan(space, 10, 6)
    theirs = HDBSCAN(10, 6, metric="precomputed", copy=True).fit(distances)
    their_tree = np.array(theirs._single_linkage_tree_.tolist())
    np.testing.assert_allclose(found.dendrogram[:, 2], their_tree[:, 2], rtol=1e-9)
    # Trees that join every pair of rows at the same height differ only among tied merges.
    ours, expected = (hierarchy.cophenet(tree) for tree in (found.dendrogram, their_tree))
    np.testing.assert_allclose(ours, expected, rtol=1e-9)
    # Nothing else comes between a tree and its labels.
    merges = np.array([tuple(row) for row in found.dendrogram], HIERARCHY_dtype)
    assert same_clusters(found.labels, tree_to_labels(merges, 10)[0])
    assert found.labels.max() == theirs.labels_.max() > 0


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_equal_rows_share_a_label(metric):
    x = INPUTS["repeated values"]
    labels = hdbscan(fit_measure(metric, x).space(x), 5, 20).labels
    assert len(np.unique(np.column_stack([x, labels]), axis=0)) == len(np.unique(x, axis=0))


@pytest.mark.parametrize("x", [np.zeros((1, 2)), np.zeros((30, 2)), np.arange(6.0)[:, None]])
def test_rows_that_never_split_in_two_are_noise(x):
    assert (hdbscan(coordinate_space(x), 5, min(5, len(x))).labels == -1).all()
