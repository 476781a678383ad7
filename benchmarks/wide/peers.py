"""For any request, the library calls that do the same job, or else a baseline to judge it by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.case import Peer
from benchmarks.cases import codebooks, kmeans, trees
from benchmarks.cases.gaussian import scikit_learn_mixture
from benchmarks.client import FinishedJob

BIT_METRICS = ("tanimoto", "shared_fraction", "hamming")
_SCIPY_METRICS = {"tanimoto": "jaccard", "shared_fraction": "russellrao"}
_SCIPY_METRICS |= {"manhattan": "cityblock", "gower": "cityblock"}
_ON_VECTORS = ("ward", "single", "centroid", "median")
_PREPARATION = {"scale", "missing", "categories"}
_GROUPING = {"group_column", "label_column", "initial_label_column"}


@dataclass(frozen=True)
class Rivals:
    peers: list[Peer]
    objective: Callable[[np.ndarray, FinishedJob], float] | None = None  # ours
    target: float = 2  # 0 for a baseline, which does another job and only shows the scale


def rivals(route: str, request: dict, width: int) -> Rivals:
    """A route that is not listed here is timed without a peer."""
    found = _RIVALS[route](request, width) if route in _RIVALS else Rivals([], target=0)
    if not _PREPARATION & request.keys():
        return found
    # Libraries scale a little differently, so the objectives would not compare.
    return Rivals([_preparing(peer) for peer in found.peers], target=found.target)


def _preparing(peer: Peer) -> Peer:
    def call(x, request):
        from sklearn import impute, preprocessing

        if "categories" in request:
            levels = preprocessing.OneHotEncoder(sparse_output=False).fit_transform(x[:, -1:])
            x = np.hstack([x[:, :-1], levels])
        elif request.get("missing") == "drop":
            x = x[~np.isnan(x).any(axis=1)]
        elif "missing" in request:
            x = impute.SimpleImputer(strategy=request["missing"]).fit_transform(x)
        else:
            x = getattr(preprocessing, f"{request['scale'].title()}Scaler")().fit_transform(x)
        return peer.call(peer.convert(x), request)

    return Peer(peer.name, call)


def measured_by(x: np.ndarray, request: dict) -> tuple[np.ndarray, str, dict]:
    """The rows, SciPy's name for a metric, and its options, that give the request's distances."""
    metric = request.get("metric", "euclidean")
    if metric in BIT_METRICS:
        x = x.astype(bool)
    elif metric == "gower":
        x = x / (np.ptp(x, axis=0) * x.shape[1])
    elif metric == "mahalanobis":
        return x @ np.linalg.cholesky(np.linalg.inv(np.cov(x.T))), "euclidean", {}
    return x, _SCIPY_METRICS.get(metric, metric), {"p": request["p"]} if "p" in request else {}


def _distances(x, request):
    from sklearn.metrics import pairwise_distances

    x, metric, options = measured_by(x, request)
    return pairwise_distances(x, metric=metric, **options)


def _labelled(request: dict) -> Callable[[np.ndarray], tuple]:
    """Splits a table into rows and labels: its last column, or those of a k-means as ours are."""

    def split(x):
        from sklearn.cluster import KMeans

        if _GROUPING & request.keys():
            return x[:, :-1], x[:, -1].astype(int) - 1
        if "labels" in request:
            return x, np.resize(request["labels"], len(x))
        return x, KMeans(8, random_state=0).fit(x[:10_000]).predict(x)

    return split


def _starts(request):
    return 10 if request.get("effort") == "thorough" else 1


def _error_about_means(x, job):
    return codebooks.squared_error(x, job.array("labels"))


def _kmeans(request, width):
    def weighted(x, request):
        from sklearn.cluster import KMeans

        return KMeans(request["k"], random_state=0).fit(x[:, :-1], sample_weight=x[:, -1]).inertia_

    def on_directions(x, request):
        from sklearn.preprocessing import normalize

        return kmeans.SKLEARN.call(normalize(x), request)

    if request.get("criterion") == "determinant":
        return _mixture_as_baseline("tied")
    if "weight_column" in request:
        peer = Peer("scikit-learn", weighted, lambda _, cost: cost)
        return Rivals([peer], lambda _, job: job.result["cost"])
    if request.get("metric") == "cosine":
        return Rivals([Peer("scikit-learn", on_directions)])
    match request.get("effort"):
        case "fast":
            return Rivals([kmeans.FAISS], kmeans.our_cost)
        case "thorough":
            return Rivals([kmeans.BKMEANS], kmeans.our_cost)
        case "plain":  # one random start each, so either may end lower
            return Rivals([replace(kmeans.SKLEARN, objective=None)])
    return Rivals(kmeans.installed(kmeans.SKLEARN, kmeans.INTELEX), kmeans.our_cost)


def _agglomerative(request, width):
    def link(x, request):
        import fastcluster
        from scipy.spatial.distance import pdist

        x, metric, options = measured_by(x, request)
        linkage = request.get("linkage", "ward" if metric == "euclidean" else "average")
        if linkage in _ON_VECTORS and metric == "euclidean":
            return fastcluster.linkage_vector(x, linkage)
        return fastcluster.linkage(pdist(x, metric, **options), linkage, preserve_input=False)

    peers = [Peer("fastcluster", link)]
    if request.get("linkage") == "single" and "metric" not in request:
        peers.append(replace(trees.SPANNING_TREE, objective=None))
        return Rivals(peers, target=0.9 if width <= 2 else 2)
    return Rivals(peers)


def _mvn(request, width):
    def normal(x, _):
        full = request.get("covariance_type", "full") == "full"
        return x.mean(axis=0), np.cov(x, rowvar=False) if full else x.var(axis=0)

    def normals(data, _):
        x, labels = data
        return [normal(x[labels == label], _) for label in range(labels.max() + 1)]

    if {"job_id", "group_column"} & request.keys():
        return Rivals([Peer("NumPy", normals, convert=_labelled(request))])
    return Rivals([Peer("NumPy", normal)])


def _mixture(request, width):
    def fit(x, request):
        if "initial_label_column" in request:
            x, request = x[:, :-1], request | {"k": int(x[:, -1].max())}
        starts = _starts(request)
        return scikit_learn_mixture(x, request, starts)

    if request.get("effort") == "plain" or "k" not in request:
        return Rivals([Peer("scikit-learn", fit)])
    peer = Peer("scikit-learn", fit, lambda x, model: -model.score(x))
    return Rivals([peer], lambda x, job: -job.result["log_likelihood"] / len(x))


def _mixture_as_baseline(covariance_type):
    def fit(x, request):
        return scikit_learn_mixture(x, request | {"covariance_type": covariance_type})

    return Rivals([Peer(f"{covariance_type} mixture", fit)], target=0)


def _hierarchical_kmeans(request, width):
    def split(x, request):
        from sklearn.cluster import KMeans

        labels, branching = np.zeros(len(x), int), request["branching"]
        for _ in range(request["depth"]):
            parents, labels = labels, labels * branching
            for parent in np.unique(parents):
                rows = np.flatnonzero(parents == parent)
                model = KMeans(min(branching, len(rows)), random_state=0)
                labels[rows] += model.fit(x[rows]).labels_
        return labels

    return Rivals([Peer("scikit-learn", split, codebooks.squared_error)], _error_about_means)


def _kmedoids(request, width):
    def swap(x, request):
        import kmedoids

        starts = _starts(request)
        matrix = _distances(x, request)
        found = (kmedoids.fasterpam(matrix, request["k"], random_state=n) for n in range(starts))
        return min(found, key=lambda each: each.loss).medoids

    def cost(x, medoids):
        x, metric, options = measured_by(x, request)
        distances = cdist(x[medoids], x, metric, **options).min(axis=0)
        return distances.sum() - distances[medoids].sum()

    if "sample_size" in request:  # which asks for a rougher answer
        return Rivals([Peer("fasterpam", swap)])
    return Rivals([Peer("fasterpam", swap, cost)], lambda x, job: cost(x, job.array("medoids")))


def _divisive(request, width):
    if {"method", "metric"} & request.keys():
        tree = _agglomerative(request, width).peers[0].call
        average = Peer("average linkage", lambda x, _: tree(x, request | {"linkage": "average"}))
        return Rivals([average], target=0)
    peer = Peer("scikit-learn", codebooks.bisecting, codebooks.squared_error)
    return Rivals([peer], _error_about_means)


def _threshold(request, width):
    def connect(x, request):
        from sklearn.cluster import DBSCAN

        x, metric, options = measured_by(x, request)
        model = DBSCAN(request["max_distance"], min_samples=1, metric=metric, n_jobs=-1, **options)
        return model.fit(x)

    return Rivals([Peer("DBSCAN", connect)], target=0 if "method" in request else 2)


def _mean_shift(request, width):
    def shift(x, request):
        from sklearn.cluster import MeanShift, estimate_bandwidth

        bandwidth = request.get("bandwidth") or estimate_bandwidth(x, n_samples=1000)
        return MeanShift(bandwidth=bandwidth, bin_seeding=True).fit(x)

    return Rivals([Peer("scikit-learn", shift)])


def _quantize(request, width):
    k, subspaces = request["k"], request.get("subspaces", 1)
    if "group_column" in request:
        blocks = Peer("FAISS", lambda x, _: kmeans.FAISS.call(x, request), convert=np.float32)
        return Rivals([blocks], target=0)
    if subspaces == 1:  # plain k-means, at the same effort
        found = _kmeans({"effort": "fast"} | request, width)
        return replace(found, objective=found.objective and _total_distortion)

    def theirs(x, made):
        return codebooks.distortion(x, made[0].decode(made[1]))

    peer = Peer("FAISS", codebooks.product_quantizer, theirs, np.float32)
    return Rivals([peer] if k.bit_count() == 1 else [], codebooks.our_distortion)


def _total_distortion(x, job):
    return codebooks.our_distortion(x, job) * len(x)


def _choose_k(request, width):
    def sweep(x, request):
        import kmedoids
        from sklearn.cluster import KMeans
        from sklearn.metrics import silhouette_score

        counts = range(2, request["k_max"] + 1)
        starts = _starts(request)
        if request.get("model") == "gaussian-mixture":
            return [scikit_learn_mixture(x, request | {"k": k}).bic(x) for k in (1, *counts)]
        if request.get("model") == "kmedoids" or request.get("metric", "cosine") != "cosine":
            np.fill_diagonal(matrix := _distances(x, request), 0)
            fits = [kmedoids.fasterpam(matrix, k).labels for k in counts]
            return [kmedoids.silhouette(matrix, labels) for labels in fits]
        fits = [KMeans(k, n_init=starts, random_state=0).fit_predict(x) for k in counts]
        return [silhouette_score(x, labels, sample_size=10_000, random_state=0) for labels in fits]

    return Rivals([Peer("a loop over k", sweep)])


def _evaluate(request, width):
    def score(data, request):
        from sklearn import metrics

        x, metric, options = measured_by(data[0], request)
        scores = (metrics.calinski_harabasz_score, metrics.davies_bouldin_score)
        silhouette = partial(metrics.silhouette_score, metric=metric, **options)
        return [each(x, data[1]) for each in (silhouette, *scores * (metric == "euclidean"))]

    return Rivals([Peer("scikit-learn", score, convert=_labelled(request))])


def _hdbscan(request, width):
    def fast(x, request):
        import fast_hdbscan

        return fast_hdbscan.HDBSCAN(min_cluster_size=request["min_cluster_size"]).fit(x)

    def general(x, request):
        from sklearn.cluster import HDBSCAN

        x, metric, options = measured_by(x, request)
        size = request["min_cluster_size"]
        return HDBSCAN(size, metric=metric, metric_params=options, copy=False).fit(x)

    has_tree = "metric" not in request and width < 100
    return Rivals([Peer("fast_hdbscan", fast) if has_tree else Peer("scikit-learn", general)])


def _diagnose(request, width):
    def survey(x, _):
        from sklearn.neighbors import NearestNeighbors

        return np.unique(x, axis=0), NearestNeighbors(n_neighbors=2).fit(x[:10_000]).kneighbors()

    return Rivals([Peer("distinct rows and neighbours", survey)], target=0)


def _assign(request, width):
    def fitted(x):
        from sklearn.cluster import KMeans

        return KMeans(8, random_state=0).fit(x[:10_000]), x

    return Rivals([Peer("scikit-learn", lambda data, _: data[0].predict(data[1]), convert=fitted)])


_RIVALS = {
    "kmeans": _kmeans,
    "agglomerative": _agglomerative,
    "mvn": _mvn,
    "gaussian-mixture": _mixture,
    "soft-kmeans": lambda *_: _mixture_as_baseline("spherical"),
    "hierarchical-kmeans": _hierarchical_kmeans,
    "kmedoids": _kmedoids,
    "divisive": _divisive,
    "threshold": _threshold,
    "mean-shift": _mean_shift,
    "quantize": _quantize,
    "choose-k": _choose_k,
    "evaluate": _evaluate,
    "hdbscan": _hdbscan,
    "diagnose": _diagnose,
    "assign": _assign,
}
