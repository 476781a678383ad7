"""Agglomerative clustering and HDBSCAN, beside fastcluster, quitefastmst and fast_hdbscan.

The trees are exact, so the objective, the sum of the heights, must come out equal.
"""

from benchmarks.case import Case, Peer
from benchmarks.metrics import measured_by

_ON_VECTORS = ("ward", "single", "centroid", "median")


def _linkage(x, parameters):
    import fastcluster
    from scipy.spatial.distance import pdist

    x, metric, options = measured_by(x, parameters)
    linkage = parameters.get("linkage", "ward" if metric == "euclidean" else "average")
    if linkage in _ON_VECTORS and metric == "euclidean":
        return fastcluster.linkage_vector(x, linkage)
    return fastcluster.linkage(pdist(x, metric, **options), linkage, preserve_input=False)


def _spanning_tree(x, _):
    import quitefastmst

    return quitefastmst.mst_euclid(x)


def _hdbscan(x, parameters):
    import fast_hdbscan

    return fast_hdbscan.HDBSCAN(min_cluster_size=parameters["min_cluster_size"]).fit(x)


def _our_ward_on_a_tenth(x, _):
    from service.core.distance.space import coordinate_space
    from service.core.trees.agglomerative import agglomerate

    return agglomerate(coordinate_space(x[: len(x) // 10]), "ward")


def _total_height(_, dendrogram):
    return dendrogram[:, 2].sum()


def our_total_height(x, job):
    return _total_height(x, job.array("dendrogram"))


FASTCLUSTER = Peer("fastcluster", _linkage, _total_height)
FAST_HDBSCAN = Peer("fast_hdbscan", _hdbscan)
_A_TENTH = Peer("ours in process, on a tenth of the rows:", _our_ward_on_a_tenth)
SPANNING_TREE = Peer("quitefastmst", _spanning_tree, lambda _, tree: tree[0].sum())


def _blobs(rows, width):
    return lambda inputs: inputs.blobs(rows, width, count=20)


def _tree(name, data, peer, target, **parameters):
    return Case(
        name,
        data,
        [peer],
        target,
        route="agglomerative",
        parameters={"linkage": name.split()[0], **parameters},
        objective=our_total_height,
        exact=True,
    )


def _dense_groups(name, data):
    return Case(name, data, [FAST_HDBSCAN], 2, route="hdbscan", parameters={"min_cluster_size": 15})


CASES = [
    _tree("ward 20k×16", _blobs(20_000, 16), FASTCLUSTER, 4),
    _tree("ward 50k×2", _blobs(50_000, 2), FASTCLUSTER, 20),
    _tree("ward 1M×2", _blobs(1_000_000, 2), _A_TENTH, 0.067),
    _tree("single 20k×16", _blobs(20_000, 16), FASTCLUSTER, 3),
    _tree("centroid 20k×16", _blobs(20_000, 16), FASTCLUSTER, 3),
    _tree("single 1M×2", _blobs(1_000_000, 2), SPANNING_TREE, 0.9),
    _tree("average 20k×16", _blobs(20_000, 16), FASTCLUSTER, 3),
    _tree("complete 20k×16", _blobs(20_000, 16), FASTCLUSTER, 3),
    _tree(
        "average cosine MNIST",
        lambda inputs: inputs.public("mnist10k.npz"),
        FASTCLUSTER,
        10,
        metric="cosine",
    ),
    _dense_groups("hdbscan 100k×2", _blobs(100_000, 2)),
    _dense_groups("hdbscan 20k×16", _blobs(20_000, 16)),
]
