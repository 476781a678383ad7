"""Time every route and its surroundings, and rank the gaps: `python -m benchmarks.wide`."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.client import Client
from benchmarks.measure import seconds_of
from benchmarks.wide.flavours import blobs
from benchmarks.wide.jobs import SMALL_ROWS, jobs
from benchmarks.wide.peers import peer_for
from benchmarks.wide.surroundings import GROUPS
from service.algorithms.catalog import CATALOG
from service.cli.launcher import temporary_service

_SMALL_SECONDS = 0.25  # up to here a job may take the peer's time and an allowance; beyond, half
_ALLOWANCE_SECONDS = 0.015
_REPEAT_UNDER_SECONDS = 1.0
_TIMEOUT_SECONDS = 60
_PREPARATION = {"scale", "missing", "categories"}


@dataclass(frozen=True)
class Timing:
    name: str
    ours: float
    peer: float | None

    @property
    def excess(self) -> float:
        """Our time as a multiple of what the targets allow."""
        if self.peer is None:
            return 0
        return self.ours / (
            self.peer + _ALLOWANCE_SECONDS if self.peer < _SMALL_SECONDS else self.peer / 2
        )

    def __str__(self) -> str:
        versus = f"{self.peer * 1000:,.1f} | {self.peer / self.ours:.2f}×" if self.peer else " | "
        return (
            f"| {self.name} | {self.ours * 1000:,.1f} | {versus} | {'missed' * (self.excess > 1)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"routes, or {', '.join(GROUPS)}; by default all")
    parser.add_argument("--sizes", default="small,1,10", help="multiples of the usual rows")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers'

    header = "| work | ours, ms | peer, ms | ratio | |\n|---|--:|--:|--:|---|"
    print(header)
    timings = []
    with temporary_service() as service:
        client = Client(service.url)
        for given in options.sizes.split(","):
            size = None if given == "small" else float(given)
            for name in options.names or [*CATALOG, *GROUPS]:
                for title, ours, peer in _calls(client, name, size, options.seed):
                    try:
                        seconds = _best_time(ours)
                    except RuntimeError as refusal:
                        print(f"| {title} | {refusal} ||||", flush=True)
                        continue
                    # Peers are not asked for more than the usual size: many would take hours.
                    theirs = _peer_time(peer) if peer and (size or 0) <= 1 else None
                    timings.append(Timing(title, seconds, theirs))
                    print(timings[-1], flush=True)
                client.clear()
    print(f"\nThe ten worst against their targets:\n\n{header}")
    print(*sorted(timings, key=lambda timing: -timing.excess)[:10], sep="\n")


def _calls(client: Client, name: str, size: float | None, seed: int) -> Iterator[tuple]:
    """For a route or a group: each call's title, ours, and the peer's or None."""
    if name in GROUPS:
        x = blobs(np.random.default_rng(seed), int(size * 1e6) if size else SMALL_ROWS, 16)
        for title, ours, peer in GROUPS[name](client, x):
            yield f"{title}, {len(x):,} rows", ours, peer
        return
    for job in jobs(name, size, seed):
        body = {"dataset_id": (dataset := client.upload(job.x)), **job.request}
        if "job_id" in body:
            body["job_id"] = client.run("kmeans", {"dataset_id": dataset, "k": 8}).id
        settings = " ".join(
            f"{key}={value}" for key, value in job.request.items() if key != "labels"
        )
        title = f"{name} {settings}, {job.note} {job.x.shape[0]:,}×{job.x.shape[1]:,}"
        peer = None if _PREPARATION & job.request.keys() else peer_for(name, job.x, job.request)
        yield title, partial(client.run, name, body | {"timeout_seconds": _TIMEOUT_SECONDS}), peer
        client.clear()


def _best_time(call: Callable[[], object]) -> float:
    """The best of two calls, since the first may compile, or of up to five quick ones."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < _REPEAT_UNDER_SECONDS / 4):
        times.append(seconds_of(call))
    return min(times)


def _peer_time(call: Callable[[], object]) -> float | None:
    try:
        first = seconds_of(call)
    except (ValueError, MemoryError, ImportError):  # The library cannot do this job.
        return None
    return first if first > _REPEAT_UNDER_SECONDS else min(first, _best_time(call))


if __name__ == "__main__":
    main()
