"""Plots and the report, beside the script that an analyst would write for the same picture."""

import io

import numpy as np

from benchmarks.case import Case, Peer

K = 8
SILHOUETTE_ROWS = 20_000  # as many as the service takes


def fetch(route, parameters, path):
    def request(client, x):
        job = client.run(route, {"dataset_id": client.upload(x), **parameters})
        return lambda: client.request("GET", f"/v1/jobs/{job.id}/{path}")

    return request


def labelled(x):
    from sklearn.cluster import KMeans

    return x, KMeans(K, n_init=1, random_state=0).fit(x[:20_000]).predict(x)


def ward_tree(x):
    """No peer builds a tree of this size, so the baseline draws ours."""
    from service.core.distance.space import coordinate_space
    from service.core.progress import unwatched
    from service.core.trees.agglomerative import agglomerate

    return agglomerate(coordinate_space(x), "ward", unwatched)


def drawing(*painters):
    """A peer's call that saves one PNG, as large as ours, for each painter."""

    def call(data, _):
        from matplotlib.figure import Figure

        for paint in painters:
            figure = Figure((6.4, 5), layout="constrained")
            paint(figure.add_subplot(), data)
            figure.savefig(io.BytesIO(), format="png", dpi=200)

    return call


def scatter(axes, data):
    from sklearn.decomposition import PCA

    x, labels = data
    points = PCA(2).fit_transform(x)
    for label in range(K):
        axes.plot(*points[labels == label].T, ".", ms=1, label=f"Cluster {label}")
    axes.figure.legend()


def silhouette(axes, data):
    from sklearn.metrics import silhouette_samples

    x, labels = (part[:SILHOUETTE_ROWS] for part in data)
    values = silhouette_samples(x, labels)
    for label in range(K):
        own = np.sort(values[labels == label])
        axes.fill_betweenx(np.arange(len(own)) + np.count_nonzero(labels < label), own)


def profile(axes, data):
    import pandas

    frame = pandas.DataFrame(data[0])
    means = frame.groupby(data[1]).mean()
    axes.figure.colorbar(axes.imshow(((means - frame.mean()) / frame.std()).T, aspect="auto"))
    for place, mean in np.ndenumerate(means):
        axes.text(*place, f"{mean:.2f}", ha="center")


def dendrogram(axes, tree):
    from scipy.cluster import hierarchy

    hierarchy.dendrogram(tree, 32, "lastp", orientation="right", ax=axes)


def kmeans_case(name, path, painters, target):
    return Case(
        f"{name} 1M×16",
        lambda inputs: inputs.blobs(1_000_000, 16, K),
        [Peer("Matplotlib", drawing(*painters), convert=labelled)],
        target,
        request=fetch("kmeans", {"k": K, "effort": "fast"}, path),
    )


CASES = [
    kmeans_case("plot clusters", "plots/clusters.png", [scatter], 2),
    kmeans_case("plot silhouette", "plots/silhouette.png", [silhouette], 2),
    kmeans_case("plot profile", "plots/profile.png", [profile], 2),
    kmeans_case("report", "report", [scatter, silhouette, profile], 2),
    Case(
        "plot dendrogram 1M×2",
        lambda inputs: inputs.blobs(1_000_000, 2, K),
        [Peer("SciPy", drawing(dendrogram), convert=ward_tree)],
        2,
        request=fetch("agglomerative", {"k": K}, "plots/dendrogram.png"),
    ),
]
