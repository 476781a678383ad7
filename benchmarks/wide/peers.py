"""For any request, the library calls that do the same job, or else a baseline to judge it by."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.case import Peer, starts_for
from benchmarks.cases import codebooks, distances, kmeans, trees
from benchmarks.cases.gaussian import scikit_learn_mixture
from benchmarks.client import FinishedJob
from benchmarks.metrics import BIT_METRICS, all_distances, measured_by

_PREPARATION = {"scale", "missing", "categories"}
_GROUPING = {"group_column", "label_column", "initial_label_column"}


@dataclass(frozen=True)
class Rivals:
    peers: list[Peer]
    objective: Callable[[np.ndarray, FinishedJob], float] | None = None  # ours
    target: float = 2  # 0 for a baseline, which does another job and only shows the scale
    exact: bool = False


def rivals(route: str, request: dict, width: int) -> Rivals:
    """A route that is not listed here is timed without a peer."""
    found = _RIVALS[route](request, width) if route in _RIVALS else Rivals([], target=0)
    if _PREPARATION & request.keys():
        # Libraries scale a little differently, so the objectives would not compare.
        return Rivals([_preparing(peer) for peer in found.peers], target=found.target)
    if found.objective is None:
        return replace(found, peers=[replace(peer, objective=None) for peer in found.peers])
    return found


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


def _labelled(request: dict) -> Callable[[np.ndarray], tuple]:
    """Splits a table into rows and labels: its last column, or those of a k-means as ours are."""

    def split(x):
        from sklearn.cluster import KMeans

        if _GROUPING & request.keys():
            return distances.last_column_as_labels(x)
        if "labels" in request:
            return x, np.resize(request["labels"], len(x))
        return x, KMeans(8, random_state=0).fit(x[:10_000]).predict(x)

    return split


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
            return Rivals([kmeans.SKLEARN])
    return Rivals(kmeans.installed(kmeans.SKLEARN, kmeans.INTELEX), kmeans.our_cost)


def _agglomerative(request, width):
    if request.get("metric") in BIT_METRICS:  # whose many ties allow several trees
        return Rivals([trees.FASTCLUSTER])
    if request.get("linkage") != "single" or "metric" in request:
        return Rivals([trees.FASTCLUSTER], trees.our_total_height, exact=True)
    peers = [trees.FASTCLUSTER, trees.SPANNING_TREE]
    return Rivals(peers, trees.our_total_height, target=0.9 if width <= 2 else 2, exact=True)


def _mvn(request, width):
    def normal(x, _):
        full = request.get("covariance_type", "full") == "full"
        return x.mean(axis=0), np.cov(x, rowvar=False) if full else x.var(axis=0)

    def normals(data, _):
        x, labels = data
        return [normal(x[labels == label], _) for label in range(labels.min(), labels.max() + 1)]

    if {"job_id", "group_column"} & request.keys():
        return Rivals([Peer("NumPy", normals, convert=_labelled(request))])
    return Rivals([Peer("NumPy", normal)])


def _mixture(request, width):
    def fit(x, request):
        if "initial_label_column" in request:
            x, request = x[:, :-1], request | {"k": int(x[:, -1].max())}
        starts = starts_for(request)
        return scikit_learn_mixture(x, request, starts)

    if request.get("effort") == "plain" or "k" not in request:
        return Rivals([Peer("scikit-learn", fit)])
    # Given bytes, `score` reports more than the model's own likelihood.
    peer = Peer("scikit-learn", fit, lambda x, model: -model.score(x.astype(np.float64)))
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
    peer, objective = distances.medoid_contest(request)
    return Rivals([peer], None if "sample_size" in request else objective)  # asked to be rough


def _divisive(request, width):
    def average(x, request):
        return trees.FASTCLUSTER.call(x, request | {"linkage": "average"})

    if {"method", "metric"} & request.keys():
        return Rivals([Peer("average linkage", average)], target=0)
    peer = Peer("scikit-learn", codebooks.bisecting, codebooks.squared_error)
    return Rivals([peer], _error_about_means)


def _threshold(request, width):
    if "method" in request:
        return Rivals([distances.DBSCAN], target=0)
    return Rivals([distances.DBSCAN], distances.our_cluster_count, exact=True)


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
        starts = starts_for(request)
        if request.get("model") == "gaussian-mixture":
            return [scikit_learn_mixture(x, request | {"k": k}).bic(x) for k in (1, *counts)]
        if request.get("model", "kmedoids" if "metric" in request else None) == "kmedoids":
            matrix = all_distances(x, request)
            fits = [kmedoids.fasterpam(matrix, k).labels for k in counts]
            return [kmedoids.silhouette(matrix, labels) for labels in fits]
        fits = [KMeans(k, n_init=starts, random_state=0).fit_predict(x) for k in counts]
        return [silhouette_score(x, labels, sample_size=10_000, random_state=0) for labels in fits]

    return Rivals([Peer("a loop over k", sweep)])


def _evaluate(request, width):
    peer = replace(distances.SILHOUETTE, convert=_labelled(request))
    if "job_id" in request:  # whose labels the peer does not have
        return Rivals([peer])
    return Rivals([peer], distances.our_silhouette, exact=True)


def _hdbscan(request, width):
    def general(x, request):
        from sklearn.cluster import HDBSCAN

        x, metric, options = measured_by(x, request)
        size = request["min_cluster_size"]
        return HDBSCAN(size, metric=metric, metric_params=options, copy=False).fit(x)

    has_tree = "metric" not in request and width < 100
    return Rivals([trees.FAST_HDBSCAN if has_tree else Peer("scikit-learn", general)])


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
