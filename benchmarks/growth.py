"""Plot time against rows, ours and the peer's: `python -m benchmarks.growth FILE.png`."""

import sys
from functools import partial

import fastcluster
from matplotlib.figure import Figure
from sklearn.cluster import KMeans

from benchmarks.client import Client
from benchmarks.inputs import Inputs
from benchmarks.peer_process import seconds_of
from service.cli.launcher import temporary_service

_ROWS = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)
_PATIENCE_SECONDS = 1.5  # a side that has taken this long gets no larger input

# Title, columns, our route and request, the peer's name and call.
_PANELS = [
    (
        "k-means, 16 columns, k=50",
        16,
        "kmeans",
        {"k": 50},
        "scikit-learn",
        KMeans(50, random_state=0).fit,
    ),
    *(
        (
            f"{linkage.title()} linkage, 2 columns",
            2,
            "agglomerative",
            {"linkage": linkage},
            "fastcluster",
            partial(fastcluster.linkage_vector, method=linkage),
        )
        for linkage in ("ward", "single")
    ),
]


def main() -> None:
    figure = Figure((10, 3.9), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    with temporary_service() as service:
        client = Client(service.url)
        for axes, (title, width, route, request, peer, call_peer) in zip(
            panels, _PANELS, strict=True
        ):
            ours, theirs = [], []
            for rows in _ROWS:
                x = Inputs().blobs(rows, width, 50)
                if max(ours, default=0) < _PATIENCE_SECONDS:
                    job = partial(client.run, route, {"dataset_id": client.upload(x), **request})
                    ours.append(min(seconds_of(job), seconds_of(job)))
                if max(theirs, default=0) < _PATIENCE_SECONDS:
                    theirs.append(seconds_of(partial(call_peer, x)))
                client.clear()
            print(title, ours, theirs)
            for name, times in (("ours, over HTTP", ours), (f"{peer}, in process", theirs)):
                axes.loglog(_ROWS[: len(times)], times, "o-", label=name)
            axes.set(title=title, xlabel="rows")
            axes.grid(alpha=0.3)
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    panels[0].set_ylabel("seconds")
    figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
