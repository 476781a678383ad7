"""Time every route and its surroundings, and rank the gaps: `python -m benchmarks.wide`."""

import argparse
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from benchmarks.case import Case
from benchmarks.client import Client, RefusedError
from benchmarks.deployment import temporary_service
from benchmarks.measure import Measurement, Pace, free_blas, measure
from benchmarks.metrics import distances_from
from benchmarks.peer_process import PeerProcess, UnablePeerError
from benchmarks.wide import verdicts
from benchmarks.wide.jobs import Job, jobs, rows_at
from benchmarks.wide.peers import rivals
from benchmarks.wide.surroundings import GROUPS
from benchmarks.wide.tables import blobs
from service.algorithms.catalog import CATALOG

_USUAL_ROWS_AROUND_JOBS = 1_000_000
_TIMEOUT_SECONDS = 60
_NEIGHBORS = 3
_PRELOADED = [__spec__.name, "sklearn.cluster", "sklearn.mixture"]  # peers are often restarted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"routes, or {', '.join(GROUPS)}; by default all")
    parser.add_argument("--sizes", default="small,1,10", help="multiples of the usual rows")
    parser.add_argument("--only", action="append", help="run only rows with this in their name")
    parser.add_argument("--no-peers", action="store_true", help="always so above the usual size")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    free_blas()
    multiprocessing.set_forkserver_preload(_PRELOADED)

    print(verdicts.HEADER)
    measurements: list[Measurement] = []
    unfinished: list[str] = []
    at_usual_size: dict[str, Measurement] = {}
    processes: dict[str, PeerProcess] = defaultdict(PeerProcess)
    with temporary_service() as service:
        client = Client(service.url)
        for size in [None if each == "small" else float(each) for each in options.sizes.split(",")]:
            for case, x, dataset in _cases(client, options, size):
                if options.no_peers or (size or 0) > 1:
                    case = replace(case, peers=[], objective=None)
                try:
                    call = case.our_call(client, x, dataset)
                    measured = _measure(case, x, call, service.pid, processes)
                except RefusedError as refusal:
                    unfinished.append(f"{case.name}, {len(x):,} rows: {refusal.code}")
                    print(f"| {case.name} | {len(x):,} rows | {refusal.code} ||||||", flush=True)
                    continue
                measurements.append(measured)
                print(verdicts.row(measured, at_usual_size.get(case.name)), flush=True)
                if size == 1:
                    at_usual_size[case.name] = measured
    print(verdicts.summary(measurements, unfinished))


def _measure(case: Case, *setting) -> Measurement:
    """Stop a peer once it has clearly lost, or later if it may yet find a better answer."""
    least = 10 if case.objective and not case.exact else 2
    pace = Pace(range(3, 10), 0.1, 1, lambda ours: max(least, 2.5 * ours))
    try:
        return measure(case, *setting, pace)
    except UnablePeerError:
        return measure(replace(case, peers=[]), *setting, pace)


def _cases(client: Client, options: argparse.Namespace, size: float | None) -> Iterator[tuple]:
    """Each case that was asked for, with its table and a function that gives that table's id."""

    def wanted(title: str) -> bool:
        return not options.only or any(word in title for word in options.only)

    names, upload = options.names or [*CATALOG, *GROUPS], attrgetter("rows", "table")
    chosen = [job for name in names if name in CATALOG for job in jobs(name, size)]
    chosen = sorted((job for job in chosen if wanted(job.title)), key=upload)
    for _, sharing in groupby(chosen, upload):
        sharing = list(sharing)
        x = sharing[0].make(np.random.default_rng(options.seed), sharing[0].rows)
        dataset = client.upload(x)
        for job in sharing:
            yield _case_of(job, x, client, dataset), x, partial(str, dataset)
            client.clear(keep=dataset)
        client.clear()
    for name in [name for name in names if name in GROUPS]:
        x = blobs(np.random.default_rng(options.seed), rows_at(size, _USUAL_ROWS_AROUND_JOBS))
        yield from ((case, x, None) for case in GROUPS[name](client, x) if wanted(case.name))
        client.clear()


def _case_of(job: Job, x: np.ndarray, client: Client, dataset: str) -> Case:
    request = job.request | {"timeout_seconds": _TIMEOUT_SECONDS}
    if "job_id" in request:
        request["job_id"] = client.run("kmeans", {"dataset_id": dataset, "k": 8}).id
    if "max_distance" in request:
        request["max_distance"] = _reach(x, request)
    found = rivals(job.route, request, x.shape[1])
    return Case(
        name=job.title,
        data=None,
        peers=found.peers,
        target=found.target,
        route=job.route,
        parameters=request,
        objective=found.objective,
        exact=found.exact,
        warm_rows=max(200, 2 * request.get("k", 0)),
    )


def _reach(x: np.ndarray, request: dict) -> float:
    """A distance within which a typical row has a few others, so that clusters do form."""
    distances = distances_from(slice(None, None, len(x) // 20), np.nan_to_num(x), request)
    return max(1e-4, float(np.median(np.partition(distances, _NEIGHBORS)[:, _NEIGHBORS])))


if __name__ == "__main__":
    main()
