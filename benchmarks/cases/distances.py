"""k-medoids, thresholds and the silhouette."""

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.case import Case, Peer, starts_for
from benchmarks.metrics import all_distances, distances_from, measured_by


def _fasterpam(x, parameters):
    import kmedoids

    matrix, seeds = all_distances(x, parameters), range(starts_for(parameters))
    found = (kmedoids.fasterpam(matrix, parameters["k"], random_state=seed) for seed in seeds)
    return min(found, key=lambda each: each.loss).medoids


def medoid_contest(parameters):
    """FasterPAM as a peer, and our objective, under the request's metric."""

    def cost(x, medoids):
        distances = distances_from(medoids, x, parameters).min(axis=0)
        return distances.sum() - distances[medoids].sum()  # one metric leaves a row far from itself

    return Peer("kmedoids.fasterpam", _fasterpam, cost), lambda x, job: cost(
        x, job.array("medoids")
    )


def _medoids_case(name, data, k):
    peer, objective = medoid_contest({})
    return Case(f"k-medoids, {name}, k={k}", data, [peer], 2, "kmedoids", {"k": k}, objective)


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

    x, metric, options = measured_by(x, parameters)
    model = DBSCAN(parameters["max_distance"], min_samples=1, metric=metric, n_jobs=-1, **options)
    return model.fit_predict(x)


DBSCAN = Peer("scikit-learn", _dbscan, lambda _, labels: labels.max() + 1)


def our_cluster_count(_, job):
    return job.result["k"]


def _connected_case(name, data, max_distance, target):
    return Case(
        f"connected, {name}",
        data,
        [DBSCAN],
        target=target,
        route="threshold",
        parameters={"max_distance": max_distance},
        objective=our_cluster_count,
        exact=True,
    )


def _silhouette(labelled, parameters):
    from sklearn.metrics import silhouette_score

    x, metric, options = measured_by(labelled[0], parameters)
    return silhouette_score(x, labelled[1], metric=metric, **options)


def last_column_as_labels(x):
    return x[:, :-1], x[:, -1].astype(int)


SILHOUETTE = Peer("scikit-learn", _silhouette, lambda _, score: score, last_column_as_labels)


def our_silhouette(_, job):
    return job.result["scores"]["silhouette"]


def _silhouette_case(name, data, k, target=10):
    """Rows are labelled, in a last column, by the nearest of k of them."""

    def labelled(inputs):
        x = data(inputs)
        return np.column_stack([x, cdist(x, x[:: len(x) // k][:k]).argmin(axis=1)])

    return Case(
        f"exact silhouette, {name}, k={k}",
        labelled,
        [SILHOUETTE],
        target=target,
        route="evaluate",
        parameters=lambda x: {"label_column": f"x{x.shape[1]}"},
        objective=our_silhouette,
        exact=True,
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
        objective=our_cluster_count,
        exact=True,
    ),
    _connected_case("plane", _noise(1_000_000, 2), 0.0012, target=20),
    _connected_case("blobs", lambda inputs: inputs.blobs(30_000, 16, 20), 3.2, target=2),
    _silhouette_case("blobs", lambda inputs: inputs.blobs(30_000, 16, 10), 10),
    _silhouette_case("noise", _noise(30_000, 16), 3),
    _silhouette_case("MNIST", _mnist, 10, target=2),
]
