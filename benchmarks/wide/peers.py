"""For a request, the library call that does the same job, where there is one.

Each takes the matrix and the request, and returns None or a function that makes the call.
"""

from functools import partial

import fastcluster
import kmedoids
import numpy as np
from sklearn import cluster, metrics, mixture

_SCIPY_METRICS = {"tanimoto": "jaccard", "manhattan": "cityblock"}
_OUR_OWN_METRICS = {"gower", "shared_fraction"}
_ON_VECTORS = ("ward", "single", "centroid", "median")
_MOST_MATRIX_ROWS = 20_000


def _metric(request):
    metric = request.get("metric", "euclidean")
    return _SCIPY_METRICS.get(metric, metric)


def _kmeans(x, request):
    if "criterion" in request or "metric" in request:
        return None
    return partial(cluster.KMeans(request["k"], random_state=0).fit, x)


def _agglomerative(x, request):
    linkage, metric = request.get("linkage", "ward"), _metric(request)
    if linkage in _ON_VECTORS and metric == "euclidean":
        return partial(fastcluster.linkage_vector, x, linkage)
    return partial(fastcluster.linkage, x, linkage, metric)


def _mixture(x, request):
    if "k" not in request:
        return None
    kind = request.get("covariance_type", "full").removesuffix("onal")
    return partial(mixture.GaussianMixture(request["k"], covariance_type=kind).fit_predict, x)


def _kmedoids(x, request):
    if len(x) > _MOST_MATRIX_ROWS:
        return None
    distances = partial(metrics.pairwise_distances, x, metric=_metric(request))
    return lambda: kmedoids.fasterpam(distances(), request["k"], random_state=0)


def _divisive(x, request):
    return partial(cluster.BisectingKMeans(request["k"]).fit, x) if set(request) == {"k"} else None


def _threshold(x, request):
    if "method" in request:
        return None
    model = cluster.DBSCAN(request["max_distance"], min_samples=1, metric=_metric(request))
    return partial(model.fit, x)


def _mean_shift(x, request):
    def call():
        estimate = partial(cluster.estimate_bandwidth, x, n_samples=1000)
        cluster.MeanShift(bandwidth=request.get("bandwidth") or estimate(), bin_seeding=True).fit(x)

    return call


def _hdbscan(x, request):
    import fast_hdbscan

    if "metric" in request:
        return partial(cluster.HDBSCAN(**request, copy=False).fit, x)
    return partial(fast_hdbscan.HDBSCAN(**request).fit, x)


def _evaluate(x, request):
    if "label_column" not in request:
        return None
    return partial(metrics.silhouette_score, x[:, :-1], x[:, -1], metric=_metric(request))


PEERS = {
    "kmeans": _kmeans,
    "agglomerative": _agglomerative,
    "mvn": lambda x, request: None if request else partial(np.cov, x, rowvar=False),
    "gaussian-mixture": _mixture,
    "kmedoids": _kmedoids,
    "divisive": _divisive,
    "threshold": _threshold,
    "mean-shift": _mean_shift,
    "hdbscan": _hdbscan,
    "evaluate": _evaluate,
}


def peer_for(route, x, request):
    if route not in PEERS or request.get("metric") in _OUR_OWN_METRICS:
        return None
    return PEERS[route](x, request)
