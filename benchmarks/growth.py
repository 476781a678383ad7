"""Plot time against rows, ours and the peer's: `python -m benchmarks.growth FILE.png`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from benchmarks.case import Case
from benchmarks.cases.kmeans import SKLEARN
from benchmarks.cases.trees import FASTCLUSTER
from benchmarks.client import Client
from benchmarks.deployment import RunningService, temporary_service
from benchmarks.inputs import Inputs
from benchmarks.measure import Measurement, Pace, free_blas, measure
from benchmarks.peer_process import PeerProcess

_ROWS = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)
_PATIENCE_SECONDS = 1.5  # a side that has taken this long gets no larger input

_PANELS = [  # the table's width, and what is run on it
    (16, Case("k-means, 16 columns, k=50", None, [SKLEARN], 0, "kmeans", {"k": 50})),
    (2, Case("Ward linkage, 2 columns", None, [FASTCLUSTER], 0, "agglomerative")),
    (
        2,
        Case(
            "Single linkage, 2 columns",
            None,
            [FASTCLUSTER],
            0,
            "agglomerative",
            {"linkage": "single"},
        ),
    ),
]


def main() -> None:
    free_blas()
    figure = Figure((10, 3.9), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    with temporary_service() as service:
        for axes, (width, case) in zip(panels, _PANELS, strict=True):
            measured = list(_growing(case, width, service))
            ours = [each.ours.seconds for each in measured]
            theirs = [peer.seconds for each in measured for peer in each.peers]
            print(case.name, ours, theirs)
            named = {"ours, over HTTP": ours, f"{case.peers[0].name}, in process": theirs}
            for name, times in named.items():
                axes.loglog(_ROWS[: len(times)], times, "o-", label=name)
            axes.set(title=case.name, xlabel="rows")
            axes.grid(alpha=0.3)
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    panels[0].set_ylabel("seconds")
    figure.savefig(sys.argv[1], dpi=110)


def _growing(case: Case, width: int, service: RunningService) -> Iterator[Measurement]:
    client, pace = Client(service.url), Pace(patience_seconds=_PATIENCE_SECONDS)
    with closing(PeerProcess()) as process:
        for rows in _ROWS:
            x = Inputs().blobs(rows, width, 50)
            call = case.our_call(client, x, partial(client.upload, x))
            processes = {peer.name: process for peer in case.peers}
            yield (measured := measure(case, x, call, service.pid, processes, pace))
            client.clear()
            if measured.ours.seconds > _PATIENCE_SECONDS:
                return
            if any(peer.seconds > _PATIENCE_SECONDS for peer in measured.peers):
                case = replace(case, peers=[])


if __name__ == "__main__":
    main()
