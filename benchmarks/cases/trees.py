"""Agglomerative clustering and HDBSCAN, beside fastcluster, quitefastmst and fast_hdbscan.

The trees are exact, so the objective, the sum of the heights, must come out equal.
"""

from benchmarks.case import Case, Peer


def _linkage_vector(x, parameters):
    import fastcluster

    return fastcluster.linkage_vector(x, parameters["linkage"])


def _linkage(x, parameters):
    import fastcluster

    return fastcluster.linkage(x, parameters["linkage"], parameters.get("metric", "euclidean"))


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


_ON_VECTORS = Peer("fastcluster", _linkage_vector, _total_height)
_ON_A_MATRIX = Peer("fastcluster", _linkage, _total_height)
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
        objective=lambda x, job: _total_height(x, job.array("dendrogram")),
    )


def _dense_groups(name, data):
    peers = [Peer("fast_hdbscan", _hdbscan)]
    return Case(name, data, peers, 2, route="hdbscan", parameters={"min_cluster_size": 15})


CASES = [
    _tree("ward 20k×16", _blobs(20_000, 16), _ON_VECTORS, 4),
    _tree("ward 50k×2", _blobs(50_000, 2), _ON_VECTORS, 20),
    _tree("ward 1M×2", _blobs(1_000_000, 2), _A_TENTH, 0.067),
    _tree("single 20k×16", _blobs(20_000, 16), _ON_VECTORS, 3),
    _tree("centroid 20k×16", _blobs(20_000, 16), _ON_VECTORS, 3),
    _tree("single 1M×2", _blobs(1_000_000, 2), SPANNING_TREE, 0.9),
    _tree("average 20k×16", _blobs(20_000, 16), _ON_A_MATRIX, 3),
    _tree("complete 20k×16", _blobs(20_000, 16), _ON_A_MATRIX, 3),
    _tree(
        "average cosine MNIST",
        lambda inputs: inputs.public("mnist10k.npz"),
        _ON_A_MATRIX,
        10,
        metric="cosine",
    ),
    _dense_groups("hdbscan 100k×2", _blobs(100_000, 2)),
    _dense_groups("hdbscan 20k×16", _blobs(20_000, 16)),
]
