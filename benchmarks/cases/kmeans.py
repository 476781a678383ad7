"""k-means at each effort, beside scikit-learn and the fastest or most thorough of its rivals."""

from importlib.util import find_spec

import numpy as np

from benchmarks.case import Case, Peer

_STEPS = 20


def _sklearn(x, parameters, starts=1):
    from sklearn.cluster import KMeans

    return _centers_and_labels(KMeans(**_options(x, parameters, starts)).fit(x))


def _intelex(x, parameters):
    from sklearnex.cluster import KMeans

    return _centers_and_labels(KMeans(**_options(x, parameters, 1)).fit(x))


def _options(x, parameters, starts):
    if (centers := parameters.get("initial_centers")) is None:
        to_the_end = {"tol": 0} if parameters.get("effort") == "plain" else {}  # as ours runs
        return {"n_clusters": parameters["k"], "n_init": starts, "random_state": 0, **to_the_end}
    start = np.asarray(centers, x.dtype)
    return {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": _STEPS, "tol": 0}


def _centers_and_labels(model):
    return model.cluster_centers_, model.labels_


def _bkmeans(x, parameters):
    from bkmeans import BKMeans

    return _centers_and_labels(BKMeans(n_clusters=parameters["k"], random_state=0).fit(x))


def _faiss(x, parameters):
    import faiss

    model = faiss.Kmeans(x.shape[1], parameters["k"], min_points_per_centroid=1)  # or it warns
    model.train(x)
    return model.centroids, model.assign(x)[1]


def _superkmeans(x, parameters):
    from superkmeans import SuperKMeans

    model = SuperKMeans(n_clusters=parameters["k"], dimensionality=x.shape[1])
    centers = model.train(x)
    return centers, model.assign(x, centers)


def _cost(x, outcome):
    centers, labels = np.asarray(outcome[0], np.float64), outcome[1]
    blocks = (slice(start, start + 10_000) for start in range(0, len(x), 10_000))
    return sum(np.square(x[block] - centers[labels[block]]).sum() for block in blocks)


def our_cost(x, job):
    return _cost(x, (job.array("centers"), job.array("labels")))


def _float32(x):
    return x.astype(np.float32)


SKLEARN = Peer("scikit-learn", _sklearn, _cost)
INTELEX = Peer("intelex", _intelex, _cost)
BKMEANS = Peer("bkmeans", _bkmeans, _cost)
FAISS = Peer("FAISS", _faiss, _cost, _float32)
SUPERKMEANS = Peer("SuperKMeans", _superkmeans, _cost, _float32)
TEN_STARTS = Peer("scikit-learn, ten starts", lambda x, given: _sklearn(x, given, 10), _cost)


def installed(*peers):
    """Two of the peers have builds for x86 Linux only."""
    modules = {INTELEX: "sklearnex", SUPERKMEANS: "superkmeans"}
    return [peer for peer in peers if peer not in modules or find_spec(modules[peer])]


def _embeddings(inputs):
    """Overlapping topics in few latent dimensions, spread over many, with noise; unit rows."""
    topics = inputs.blobs(50_000, 40, 2000, np.float32, separation=0.8)
    random = inputs.random()
    mixing = random.standard_normal((40, 384)) * np.arange(1, 41)[:, None] ** -0.4
    x = topics @ mixing + random.normal(0, 1.5, (len(topics), 384))
    return _float32(x / np.linalg.norm(x, axis=1, keepdims=True))


def _iris(_):
    from sklearn.datasets import load_iris

    return load_iris().data


def _inline(client, x):
    body = {"data": x.tolist(), "k": 3}
    return lambda: client.run("kmeans", body, arrays=True)


def _case(name, data, peers, target, parameters, **options):
    title, peers = f"k-means, {name}", installed(*peers)
    return Case(title, data, peers, target, "kmeans", parameters, our_cost, **options)


def _steps(k):
    return lambda x: {"initial_centers": x[:k].astype(np.float64), "max_iter": _STEPS}


_LARGE = {
    "16 columns": (lambda inputs: inputs.blobs(1_000_000, 16, 50), 50),
    "64 columns": (lambda inputs: inputs.blobs(200_000, 64, 256, np.float32, separation=1.0), 256),
    "384 columns": (_embeddings, 1000),
}
_PUBLIC = {
    "birch1": lambda inputs: inputs.public("birch1.csv.gz"),
    "MNIST": lambda inputs: inputs.public("mnist10k.npz", np.float32),
}
_PLANE = (lambda inputs: inputs.blobs(1_000_000, 2, 100, separation=10.0), 100)

CASES = [
    *(
        _case(f"default, {name}", data, [SKLEARN, INTELEX], 5, {"k": k})
        for name, (data, k) in _LARGE.items()
    ),
    *(
        _case(f"default, {name}", data, [SKLEARN, INTELEX], 2, {"k": 100})
        for name, data in _PUBLIC.items()
    ),
    *(
        _case(f"fast, {name}", data, peers, target, {"k": k, "effort": "fast"}, warm_rows=10 * k)
        for name, peers, target in (
            ("16 columns", [FAISS], 0.9),
            ("64 columns", [FAISS], 2),
            ("384 columns", [FAISS, SUPERKMEANS], 0.9),
        )
        for data, k in [_LARGE[name]]
    ),
    *(
        _case(
            f"thorough, {name}", data, [BKMEANS], 3, {"k": 100, "effort": "thorough"}, warm_rows=300
        )
        for name, data in _PUBLIC.items()
    ),
    *(
        _case(f"20 steps, {name}", data, [SKLEARN], 3 if k <= 100 else 2, _steps(k))
        for name, (data, k) in {"2 columns": _PLANE, **_LARGE}.items()
    ),
    _case("iris inline", _iris, [TEN_STARTS], 0.4, {"k": 3}, request=_inline),
]
