"""k-medoids, thresholds and the silhouette."""

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.case import Case, Peer


def _fasterpam(x, parameters):
    import kmedoids
    from sklearn.metrics import pairwise_distances

    matrix = pairwise_distances(x, metric=parameters.get("metric", "euclidean"))
    return kmedoids.fasterpam(matrix, parameters["k"], random_state=0).medoids


def _medoids_case(name, data, k, metric="euclidean"):
    def cost(x, medoids):
        return cdist(x[medoids], x, metric).min(axis=0).sum()

    return Case(
        f"k-medoids, {name}, k={k}",
        data,
        [Peer("kmedoids.fasterpam", _fasterpam, cost)],
        target=2,
        route="kmedoids",
        parameters={"k": k, "metric": metric},
        objective=lambda x, job: cost(x, job.array("medoids")),
    )


def _fingerprints(inputs):
    """Families of about five, with some 50 of 2,048 bits set, like Morgan fingerprints."""
    random, rows = inputs.random(), inputs.rows(10_000)
    families = random.random((rows // 5, 2048)) < random.uniform(0.015, 0.035, (rows // 5, 1))
    members = families[random.integers(len(families), size=rows)]
    noise = random.random((rows, 2048), np.float32)
    return np.where(members, noise > 0.08, noise < 0.002).astype(np.uint8)


def _bit_vectors(x):
    from rdkit import DataStructs

    return [DataStructs.CreateFromBinaryText(row.tobytes()) for row in np.packbits(x, axis=1)]


def _rdkit_butina(vectors, parameters):
    from rdkit import DataStructs
    from rdkit.ML.Cluster import Butina

    distances = []
    for row in range(1, len(vectors)):
        distances += DataStructs.BulkTanimotoSimilarity(vectors[row], vectors[:row], True)
    return Butina.ClusterData(distances, len(vectors), parameters["max_distance"], isDistData=True)


def _dbscan(x, parameters):
    from sklearn.cluster import DBSCAN

    return DBSCAN(parameters["max_distance"], min_samples=1, n_jobs=-1).fit_predict(x)


def _connected_case(name, data, max_distance, target):
    """The objective is the number of clusters, which must be equal."""
    return Case(
        f"connected, {name}",
        data,
        [Peer("scikit-learn", _dbscan, lambda _, labels: labels.max() + 1)],
        target=target,
        route="threshold",
        parameters={"max_distance": max_distance},
        objective=lambda _, job: job.result["k"],
    )


def _silhouette(labelled, _):
    from sklearn.metrics import silhouette_score

    return silhouette_score(labelled[:, :-1], labelled[:, -1].astype(int))


def _silhouette_case(name, data, k, target=10):
    """Rows are labelled, in a last column, by the nearest of k of them."""

    def labelled(inputs):
        x = data(inputs)
        return np.column_stack([x, cdist(x, x[:: len(x) // k][:k]).argmin(axis=1)])

    return Case(
        f"exact silhouette, {name}, k={k}",
        labelled,
        [Peer("scikit-learn", _silhouette, lambda _, score: score)],
        target=target,
        route="evaluate",
        parameters=lambda x: {"label_column": f"x{x.shape[1]}"},
        objective=lambda _, job: job.result["scores"]["silhouette"],
    )


def _noise(rows, width):
    return lambda inputs: inputs.random().random((inputs.rows(rows), width))


def _mnist(inputs):
    return inputs.public("mnist10k.npz")


CASES = [
    _medoids_case("blobs", lambda inputs: inputs.blobs(10_000, 16, 20), 20),
    _medoids_case("noise", _noise(10_000, 16), 20),
    _medoids_case("MNIST", _mnist, 10),
    Case(
        "Butina, Tanimoto",
        _fingerprints,
        [Peer("RDKit", _rdkit_butina, lambda _, clusters: len(clusters), _bit_vectors)],
        target=20,
        route="threshold",
        parameters={"max_distance": 0.351, "method": "butina", "metric": "tanimoto"},
        objective=lambda _, job: job.result["k"],
    ),
    _connected_case("plane", _noise(1_000_000, 2), 0.0012, target=20),
    _connected_case("blobs", lambda inputs: inputs.blobs(30_000, 16, 20), 3.2, target=2),
    _silhouette_case("blobs", lambda inputs: inputs.blobs(30_000, 16, 10), 10),
    _silhouette_case("noise", _noise(30_000, 16), 3),
    _silhouette_case("MNIST", _mnist, 10, target=2),
]
