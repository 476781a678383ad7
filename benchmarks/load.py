"""Measure the service's own cost under plain `serve`.

python -m benchmarks.load [MEASURE ...] [--scale 1.0]
"""

import argparse
import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson
import psutil
import redis
from httptools import HttpResponseParser
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

from benchmarks.client import Client
from benchmarks.deployment import RunningService, descendants, eventually, temporary_service
from benchmarks.peer_process import seconds_of
from service.process import machine
from service.store.records import new_id
from service.store.storage import StorageSettings
from service.store.store import open_store

_IRIS = load_iris().data
_DEFAULT_JOB = orjson.dumps({"data": _IRIS.tolist(), "k": 3})
_FAST_JOB = orjson.dumps({"data": _IRIS.tolist(), "k": 3, "effort": "fast"})
_CALLERS = 8


class Caller:
    """One kept connection. It costs a tenth of httpx, and the cores are the service's too."""

    def __init__(self, service: RunningService) -> None:
        address = service.client.base_url
        self._socket = socket.create_connection((address.host, address.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = HttpResponseParser(self)

    def send(self, method: str, url: str, body: bytes = b"") -> bytes:
        head = f"{method} {url} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        self._socket.sendall(head.encode() + body)
        self._pieces: list[bytes] = []
        self._is_complete = False
        while not self._is_complete:
            if not (received := self._socket.recv(1 << 17)):
                raise ConnectionError("the service closed the connection")
            self._parser.feed_data(received)
        content = b"".join(self._pieces)
        if self._parser.get_status_code() >= 300:
            raise RuntimeError(content.decode())
        return content

    def run(self, body: bytes, query: str = "") -> dict[str, Any]:
        job: dict[str, Any] = orjson.loads(self.send("POST", f"/v1/kmeans?wait=300{query}", body))
        if job["status"] != "succeeded":
            raise RuntimeError(job)
        return job

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._is_complete = True


def idle(service: RunningService, _: float) -> Iterator[str]:
    time.sleep(6)
    processes = _processes(service)
    before = _cpu_seconds(processes)
    time.sleep(10)
    yield f"idle: {(_cpu_seconds(processes) - before) * 10:.1f}% of a core; {_memory(service)}"


def latency(service: RunningService, scale: float) -> Iterator[str]:
    caller, count = Caller(service), int(300 * scale)
    yield f"iris inline, round trip: {_timed(lambda: caller.run(_DEFAULT_JOB), count)}"
    yield f"the same at effort fast: {_timed(lambda: caller.run(_FAST_JOB), count)}"
    peer = KMeans(3, n_init=10)
    yield f"scikit-learn, ten starts: {_timed(lambda: peer.fit(_IRIS), count // 5)}"
    url, row = caller.run(_DEFAULT_JOB)["links"]["predict"], b'{"data": [[5, 3, 1.5, 0.2]]}'
    yield f"predict one row: {_timed(lambda: caller.send('POST', url, row), count)}"


def labels(service: RunningService, _: float) -> Iterator[str]:
    caller = Caller(service)
    body = orjson.dumps({"dataset_id": _noise(service, 1_000_000, 2), "k": 50, "effort": "fast"})
    url = caller.run(body, "&arrays=false")["links"]["job"]
    for path in ("/arrays/labels.npy", "/arrays/labels", ""):
        fetch = _timed(lambda path=path: caller.send("GET", url + path), 5)
        yield f"a million labels from /v1/jobs/ID{path}: {fetch}"


def throughput(service: RunningService, scale: float) -> Iterator[str]:
    stored = orjson.dumps(
        {"dataset_id": Client(service.url).upload(_IRIS), "k": 3, "effort": "fast"}
    )
    _jobs_per_second(service, 100)
    for name, body in (("inline", _FAST_JOB), ("as a dataset", stored)):
        rate = _jobs_per_second(service, int(2000 * scale), body)
        yield f"iris {name}, {_CALLERS} callers: {rate:.0f} jobs a second"


def endurance(service: RunningService, scale: float) -> Iterator[str]:
    """Whether memory stays flat, and what a job costs in Redis."""
    count = int(4000 * scale)
    with redis.Redis.from_url(_redis_url(service)) as server:
        before = server.info("memory")["used_memory"]
        for done in range(count, 6 * count, count):
            _jobs_per_second(service, count)
            yield f"after {done:,} jobs: {_memory(service)}"
        grown = server.info("memory")["used_memory"] - before
    yield f"Redis per job: {grown / (5 * count):,.0f} bytes"


def waiting(service: RunningService, scale: float) -> Iterator[str]:
    async def wait_for(url: str) -> bool:
        address = service.client.base_url
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writer.write(f"GET {url}?wait=60 HTTP/1.0\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        return b'"status":"cancelled"' in answer

    async def crowd(url: str) -> str:
        clients = [asyncio.create_task(wait_for(url)) for _ in range(int(1000 * scale))]
        await asyncio.sleep(3)
        began = time.perf_counter()
        service.client.post(f"{url}/cancel")
        told = sum(await asyncio.gather(*clients))
        seconds = time.perf_counter() - began
        return f"{told:,} of {len(clients):,} waiting clients told of the end in {seconds:.2f} s"

    with _long_jobs(service, 1) as urls:
        yield asyncio.run(crowd(urls[0]))


def busy(service: RunningService, scale: float) -> Iterator[str]:
    caller = Caller(service)

    def small_jobs() -> str:
        return _timed(lambda: caller.run(_DEFAULT_JOB), int(100 * scale), warm=False)

    with _long_jobs(service, 51) as urls:
        reads = _timed(lambda: caller.send("GET", urls[0]), int(1000 * scale))
        yield f"status reads during a long job: {reads}"
        yield f"small jobs during a long job, with fifty waiting: {small_jobs()}"
        caller.send("POST", f"{urls[0]}/cancel")
        yield f"small jobs while it is cancelled: {small_jobs()}"


def uploading(service: RunningService, scale: float) -> Iterator[str]:
    rows = np.random.default_rng(0).random((10_000, 16)).round(6).tolist()
    block = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    blocks = int(2e9 * scale / len(block))
    caller, seconds = Caller(service), []
    with ThreadPoolExecutor(1) as uploader:
        began = time.perf_counter()
        upload = uploader.submit(service.client.post, "/v1/datasets", content=[block] * blocks)
        while not upload.done():
            seconds.append(seconds_of(lambda: caller.run(_DEFAULT_JOB)))
            time.sleep(0.05)
        service.client.delete(upload.result().raise_for_status().headers["Location"])
    size = f"{blocks * len(block) / 1e9:.1f} GB in {time.perf_counter() - began:.0f} s"
    yield f"small jobs during an upload of {size}: {_spread(seconds)}"


def listing(service: RunningService, scale: float) -> Iterator[str]:
    caller, count = Caller(service), int(100_000 * scale)
    _jobs_per_second(service, 64)
    job_id = caller.run(_FAST_JOB)["id"]
    for stored in (0, count):
        with _suspended(descendants(service.pid, "cli worker")[0]):  # Or it would start on them.
            asyncio.run(_store_cancelled_copies(service, job_id, stored))
        for query in ("", "?status=succeeded&algorithm=kmeans"):
            page = _timed(partial(Caller(service).send, "GET", f"/v1/jobs{query}"), 50)
            yield f"GET /v1/jobs{query} with {stored:,} more jobs stored: {page}"


def recovery(_: RunningService, __: float) -> Iterator[str]:
    """From `kill -9` until a long job that was running runs again, in a service of its own."""

    def seconds_until(service: RunningService, url: str, attempts: int, began: float) -> str:
        def is_running() -> bool:
            job = service.client.get(url).json()
            return (job["status"], job.get("attempts")) == ("running", attempts)

        eventually(is_running)
        Caller(service).run(_FAST_JOB)
        return f"{time.perf_counter() - began:.1f} s"

    with TemporaryDirectory() as folder:
        for victim, word, attempts in (
            ("compute processes", ".compute", 2),
            ("worker", "cli worker", 2),
            ("Redis", "redis.sock", 1),
        ):
            with temporary_service() as service:
                url = _start_long_jobs(service, 1)[0]
                for process in descendants(service.pid, word):
                    process.kill()
                took = seconds_until(service, url, attempts, time.perf_counter())
                yield f"recovery from a kill of the {victim}: {took}"
        with temporary_service(data_dir=Path(folder)) as service:
            url = _start_long_jobs(service, 1)[0]
            service.process.kill_with_descendants()
            began = time.perf_counter()
        with temporary_service(data_dir=Path(folder)) as service:
            took = seconds_until(service, url, 2, began)
            yield f"recovery from a kill of the API and all the rest, then `serve` again: {took}"


@contextmanager
def _suspended(process: psutil.Process) -> Iterator[None]:
    process.suspend()
    try:
        yield
    finally:
        process.resume()


async def _store_cancelled_copies(service: RunningService, job_id: str, count: int) -> None:
    """Straight into the store, since running so many jobs would take many minutes."""
    storage = StorageSettings(str(service.data_dir / "storage"), "", None)
    async with open_store(_redis_url(service), storage) as store:
        job = await store.jobs.get("default", job_id)

        async def copy(times: int) -> None:
            for _ in range(times):
                twin = replace(job.submission, id=new_id(), files=[], lane="large")
                await store.jobs.create(twin, job.parameters, [], max_queued=count)
                await store.jobs.cancel("default", twin.id)

        await asyncio.gather(*(copy(count // 100) for _ in range(100)))


def _jobs_per_second(service: RunningService, count: int, body: bytes = _FAST_JOB) -> float:
    def call(_: int) -> None:
        caller = Caller(service)
        for _ in range(count // _CALLERS):
            if caller.run(body)["result"]["labels"] != expected:
                raise RuntimeError("a job under load gave other labels")

    expected = Caller(service).run(body)["result"]["labels"]
    with ThreadPoolExecutor(_CALLERS) as callers:
        seconds = seconds_of(lambda: list(callers.map(call, range(_CALLERS))))
    return count // _CALLERS * _CALLERS / seconds


def _start_long_jobs(service: RunningService, count: int) -> list[str]:
    client = service.client
    body = {"dataset_id": _noise(service, 200_000, 16), "k": 5000, "effort": "thorough"}
    urls = [client.post("/v1/kmeans", json=body).headers["Location"] for _ in range(count)]
    eventually(lambda: client.get(urls[0]).json()["progress"])
    return urls


@contextmanager
def _long_jobs(service: RunningService, count: int) -> Iterator[list[str]]:
    yield (urls := _start_long_jobs(service, count))
    for url in reversed(urls):
        service.client.delete(url)


def _noise(service: RunningService, rows: int, width: int) -> str:
    return Client(service.url).upload(np.random.default_rng(0).random((rows, width)))


def _timed(call: Callable[[], object], count: int, *, warm: bool = True) -> str:
    if warm:
        call()
    return _spread([seconds_of(call) for _ in range(count)])


def _spread(seconds: list[float]) -> str:
    median, high, most = np.percentile(seconds, [50, 99, 100]) * 1000
    return f"median {median:.1f} ms, 99th percentile {high:.1f} ms, worst {most:.1f} ms"


def _processes(service: RunningService) -> list[psutil.Process]:
    return [psutil.Process(service.pid), *descendants(service.pid, "")]


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _memory(service: RunningService) -> str:
    parts = {"API": [psutil.Process(service.pid)]}
    for name, word in (("worker", "cli worker"), ("compute", ".compute"), ("Redis", "redis.sock")):
        parts[name] = descendants(service.pid, word)
    sizes = {name: sum(p.memory_full_info().uss for p in part) for name, part in parts.items()}
    each = ", ".join(f"{name} {size / 1e6:.0f}" for name, size in sizes.items())
    return f"{sum(sizes.values()) / 1e6:.0f} MB private ({each})"


def _redis_url(service: RunningService) -> str:
    server = descendants(service.pid, "redis.sock")[0]
    return f"unix://{next(link.laddr for link in server.net_connections('unix') if link.laddr)}"


def main() -> None:
    measures = (latency, idle, throughput, labels, waiting, busy, uploading)
    measures += (endurance, listing, recovery)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(each.__name__ for each in measures))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on counts and sizes")
    options = parser.parse_args()
    machine.allow_many_connections()
    began = time.perf_counter()
    with temporary_service() as service:
        ready = time.perf_counter() - began
        Caller(service).run(_DEFAULT_JOB)
        print(
            f"ready after {ready:.1f} s; first job done after {time.perf_counter() - began:.1f} s"
        )
        for measure in measures:
            if not options.names or measure.__name__ in options.names:
                for line in measure(service, options.scale):
                    print(line, flush=True)


if __name__ == "__main__":
    main()
