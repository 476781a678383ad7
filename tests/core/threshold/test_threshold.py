"""Connected components against SciPy, and Butina against RDKit."""

import numpy as np
import pytest
from rdkit.ML.Cluster.Butina import ClusterData
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import adjusted_rand_score

from service.core.distance.measure import fit_measure
from service.core.distance.space import coordinate_space, given_space
from service.core.threshold.butina import butina
from service.core.threshold.connected import connected


def fingerprints(count, seed=0):
    random = np.random.default_rng(seed)
    families = random.random((count // 8, 256)) < random.uniform(0.05, 0.5, (count // 8, 1))
    return families[random.integers(len(families), size=count)] ^ (
        random.random((count, 256)) < 0.03
    )


def bit_space(metric, bits):
    words = np.packbits(bits, axis=1).view(np.uint64)
    return fit_measure(metric, words, bits=bits.shape[1]).space(words)


def assert_components(labels, matrix, limit):
    expected = connected_components(matrix <= limit, directed=False)[1]
    assert labels.max() == expected.max()
    assert adjusted_rand_score(labels, expected) == 1


@pytest.mark.parametrize("shape", [(200, 2), (1300, 1), (2100, 2), (1100, 7), (1100, 100)])
@pytest.mark.parametrize(
    ("metric", "options"),
    [("euclidean", {}), ("chebyshev", {}), ("minkowski", {"p": 1}), ("minkowski", {"p": 4})],
)
def test_components_equal_scipy_s_from_sparse_to_dense(metric, options, shape):
    x = np.random.default_rng(0).standard_t(4, shape) + 1e6
    condensed = pdist(x[:, :9], metric, **options)
    x[:, 9:] = 0
    space, matrix = fit_measure(metric, x, **options).space(x), squareform(condensed)
    for limit in np.quantile(condensed, [0.0005, 0.003, 0.1]) * (1 + 1e-7):
        assert_components(connected(space, limit), matrix, limit)


def test_noise_that_boxes_cannot_prune_has_the_same_components():
    x = np.random.default_rng(0).random((1500, 16))
    assert_components(connected(coordinate_space(x), 0.8), cdist(x, x), 0.8)


def test_a_grid_joins_at_exactly_its_spacing_on_any_threads(on_threads):
    grid = np.indices((50, 40)).reshape(2, -1).T * [1.0, 3.0]
    space = coordinate_space(np.repeat(grid, 2, axis=0))
    counts = [connected(space, limit).max() + 1 for limit in (0, 0.999, 1, 3, 1e300)]
    assert counts == [2000, 2000, 40, 1, 1]
    np.testing.assert_array_equal(*(on_threads(t, lambda: connected(space, 1)) for t in (1, 3)))


@pytest.mark.parametrize(
    ("metric", "scipy_name", "limit"),
    [("tanimoto", "jaccard", 0.2501), ("tanimoto", "jaccard", 1.0), ("hamming", "hamming", 0.05)],
)
def test_fingerprints_cluster_as_in_rdkit_and_scipy(metric, scipy_name, limit):
    bits = fingerprints(1200)
    matrix, space = squareform(pdist(bits, scipy_name)), bit_space(metric, bits)
    expected = ClusterData(matrix[np.tril_indices(1200, -1)], 1200, limit, isDistData=True)
    found = butina(space, limit)
    assert found.centers.tolist() == [cluster[0] for cluster in expected]
    for label, cluster in enumerate(expected):
        assert (found.labels[list(cluster)] == label).all()
    np.testing.assert_allclose(found.distances, matrix[found.centers[found.labels], range(1200)])
    assert_components(connected(space, limit), matrix, limit)


def test_butina_on_points_equals_the_plain_loop():
    x = np.random.default_rng(0).integers(60, size=(1500, 2)).astype(float)
    matrix = cdist(x, x)
    labels, centers = np.full(1500, -1), []
    for row in sorted(range(1500), key=lambda row: ((matrix[row] <= 2).sum(), row), reverse=True):
        if labels[row] < 0:
            labels[(matrix[row] <= 2) & (labels < 0)] = len(centers)
            centers.append(row)
    for space in coordinate_space(x), given_space(pdist(x)):
        found = butina(space, 2)
        np.testing.assert_array_equal(found.labels, labels)
        np.testing.assert_array_equal(
            found.distances, matrix[np.take(centers, labels), range(1500)]
        )


def test_the_limit_is_inclusive_in_spite_of_rounding():
    bits = np.arange(64) < np.array([[10], [7]])
    for space in bit_space("tanimoto", bits), given_space(np.array([1 - 0.7])):
        assert connected(space, 0.3).tolist() == butina(space, 0.3).labels.tolist() == [0, 0]
        assert sorted(connected(space, 0.2999)) == [0, 1]
