"""The routes built on k-means: trees of centres, quantisation and choosing k."""

import numpy as np

from benchmarks.case import Case, Peer
from service.algorithms.specs.choose_k_curve import reference_rows
from service.core.choosing.gap import reference_batches


def squared_error(x, labels):
    """About the clusters' means."""
    sizes = np.maximum(np.bincount(labels), 1)
    means = np.column_stack([np.bincount(labels, column) / sizes for column in x.T])
    return ((x - means[labels]) ** 2).sum()


def bisecting(x, parameters):
    from sklearn.cluster import BisectingKMeans

    return BisectingKMeans(parameters["k"], random_state=0).fit(x).labels_


def product_quantizer(x, parameters):
    import faiss

    bits = parameters["k"].bit_length() - 1
    quantizer = faiss.ProductQuantizer(x.shape[1], parameters["subspaces"], bits)
    quantizer.cp.min_points_per_centroid = 1  # or it warns
    quantizer.train(x)
    return quantizer, quantizer.compute_codes(x)


def _flat_kmeans(x, parameters):
    from service.core.kmeans.fit import kmeans
    from service.core.runtime import parallel

    parallel.set_threads(parallel.thread_count())
    return kmeans(x, min(len(x), parameters["branching"] ** parameters["depth"]))


def _scikit_learn_loop(x, parameters):
    """The cost, silhouette, Calinski-Harabasz ratio and gap at each k, on samples as ours are."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import calinski_harabasz_score, silhouette_score

    random = np.random.default_rng(0)
    few = x[random.permutation(len(x))[: reference_rows(len(x), parameters["k_max"])]]
    references = random.uniform(
        few.min(axis=0), few.max(axis=0), (sum(reference_batches(len(few))), *few.shape)
    )
    curve = []
    for k in range(1, parameters["k_max"] + 1):
        fit = KMeans(k, random_state=0).fit(x)
        point = [fit.inertia_, *(KMeans(k, random_state=0).fit(r).inertia_ for r in references)]
        if k > 1:
            point.append(silhouette_score(x, fit.labels_, sample_size=10_000, random_state=0))
            point.append(calinski_harabasz_score(x, fit.labels_))
        curve.append(point)
    return curve


def distortion(x, decoded):
    return ((x - decoded).astype(np.float64) ** 2).sum(axis=1).mean()


def our_distortion(x, job):
    codes = job.array("codes").repeat(job.array("subspace_widths"), axis=1)
    return distortion(x, np.take_along_axis(job.array("codebook"), codes, axis=0))


def _bisecting_case(name, data, k, target):
    return Case(
        name,
        data,
        [Peer("scikit-learn", bisecting, squared_error)],
        target,
        "divisive",
        {"k": k},
        lambda x, job: squared_error(x, job.array("labels")),
    )


def _quantize_case(name, data, subspaces):
    return Case(
        name,
        data,
        [Peer("FAISS", product_quantizer, lambda x, made: distortion(x, made[0].decode(made[1])))],
        2,
        "quantize",
        {"k": 256, "subspaces": subspaces},
        our_distortion,
        warm_rows=10_000,
    )


def _choose_k_case(name, data, k_max):
    """The objective is the sum of the logs of the costs along the curve."""
    loop = Peer(
        "scikit-learn loop", _scikit_learn_loop, lambda _, curve: sum(np.log(p[0]) for p in curve)
    )
    return Case(
        name,
        data,
        [loop],
        5,
        "choose-k",
        {"k_max": k_max},
        lambda _, job: sum(np.log(point["cost"]) for point in job.result["curve"]),
        warm_rows=100,
    )


CASES = [
    _bisecting_case("bisecting, k=64", lambda inputs: inputs.blobs(500_000, 16, 64), 64, 3),
    _bisecting_case("bisecting, MNIST, k=64", lambda inputs: inputs.public("mnist10k.npz"), 64, 2),
    _quantize_case(
        "product quantisation, 8 blocks of 256",
        lambda inputs: inputs.blobs(200_000, 64, 100, np.float32),
        8,
    ),
    _quantize_case(
        "product quantisation, MNIST, 16 blocks of 256",
        lambda inputs: inputs.public("mnist10k.npz", np.float32),
        16,
    ),
    Case(
        "hierarchical k-means, 4,096 leaves",
        lambda inputs: inputs.blobs(1_000_000, 16, 64),
        [Peer("our flat k-means, in process", _flat_kmeans)],
        5,
        "hierarchical-kmeans",
        {"branching": 16, "depth": 3},
        warm_rows=10_000,
    ),
    _choose_k_case("choose-k, s1, up to 20", lambda inputs: inputs.public("s1.csv.gz"), 20),
    _choose_k_case("choose-k, small", lambda inputs: inputs.blobs(200, 4, 3), 12),
    _choose_k_case("choose-k, large", lambda inputs: inputs.blobs(50_000, 16, 6), 8),
]
