"""k-means at each effort, beside scikit-learn and the fastest or most thorough of its rivals."""

import json
from dataclasses import dataclass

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
        return {"n_clusters": parameters["k"], "n_init": starts, "random_state": 0}
    start = np.asarray(centers, x.dtype)
    return {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": _STEPS, "tol": 0}


def _centers_and_labels(model):
    return model.cluster_centers_, model.labels_


def _bkmeans(x, parameters):
    from bkmeans import BKMeans

    return _centers_and_labels(BKMeans(n_clusters=parameters["k"], random_state=0).fit(x))


def _faiss(x, parameters):
    import faiss

    model = faiss.Kmeans(x.shape[1], parameters["k"])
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


def _our_cost(x, job):
    return _cost(x, (job.array("centers"), job.array("labels")))


def _float32(x):
    return x.astype(np.float32)


SKLEARN = Peer("scikit-learn", _sklearn, _cost)
INTELEX = Peer("intelex", _intelex, _cost)
BKMEANS = Peer("bkmeans", _bkmeans, _cost)
FAISS = Peer("FAISS", _faiss, _cost, _float32)
SUPERKMEANS = Peer("SuperKMeans", _superkmeans, _cost, _float32)
TEN_STARTS = Peer("scikit-learn, ten starts", lambda x, given: _sklearn(x, given, 10), _cost)
