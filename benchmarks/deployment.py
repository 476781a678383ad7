"""A service on loopback for a script or test: `serve`, or separate processes to disturb."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx
import psutil
import redis

from service.cli.embedded import EmbeddedServer, embedded_server
from service.cli.launcher import LaunchedService, await_listening, launch, listening_service
from service.process.tether import Tethered

Found = TypeVar("Found")


@dataclass(frozen=True)
class RunningService(LaunchedService):
    client: httpx.Client  # with `url` as its base

    @property
    def pid(self) -> int:
        return self.process.pid


@contextmanager
def temporary_service(*flags: str, data_dir: Path | None = None) -> Iterator[RunningService]:
    """A `listening_service` that is ready for jobs."""
    with (
        listening_service(*flags, data_dir=data_dir) as service,
        httpx.Client(base_url=service.url, timeout=330, trust_env=False) as client,
    ):
        eventually(lambda: client.get("/readyz").is_success, 120)
        yield RunningService(**vars(service), client=client)


class Deployment:
    def __init__(
        self,
        folder: Path,
        server: EmbeddedServer,
        storage_url: str,
        lease_seconds: float,
        environment: Mapping[str, str],
    ) -> None:
        self.folder = folder
        self.server = server
        self.store_flags = ["--redis-url", server.url, "--storage-url", storage_url]
        self.lease_seconds = lease_seconds
        self.environment = environment
        self.started: list[Tethered] = []
        self.workers: list[Tethered] = []
        self.client = httpx.Client(timeout=330, trust_env=False)

    def start_redis(self) -> None:
        self.redis = self.server.start()
        self.started.append(self.redis)
        self.server.await_start(self.redis)
        with redis.Redis.from_url(self.server.url) as client:
            eventually(lambda: not client.info("persistence")["loading"])

    def start_api(self, *flags: str) -> None:
        """On the port that it had before, if it has run before."""
        self.api, log = self.launch("api", "--port", str(self.client.base_url.port or 0), *flags)
        self.client.base_url = await_listening(self.api, log)

    def start_worker(self, *flags: str) -> Tethered:
        lease = str(self.lease_seconds)
        worker, _ = self.launch("worker", "--no-warm-up", "--lease-seconds", lease, *flags)
        self.workers.append(worker)
        return worker

    def launch(self, command: str, *flags: str) -> tuple[Tethered, Path]:
        name = f"{len(self.started)}-{command}"
        log = self.folder / f"{name}.log"
        own_cache = ["--cache-dir", str(self.folder / f"{name}-cache")]
        process = launch([command, *self.store_flags, *own_cache, *flags], log, self.environment)
        self.started.append(process)
        return process, log

    def kill(self, process: Tethered) -> None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
        self.stop(process)

    def stop(self, process: Tethered) -> None:
        process.stop()
        if process in self.workers:
            self.workers.remove(process)

    def await_ready(self) -> None:
        eventually(lambda: self.client.get("/readyz").is_success)


@contextmanager
def deployment(
    folder: Path,
    *,
    workers: int = 1,
    lease_seconds: float = 2,
    storage_url: str | None = None,
    environment: Mapping[str, str] | None = None,
    api_flags: Sequence[str] = (),
) -> Iterator[Deployment]:
    with embedded_server(folder, None) as server:
        storage_url = storage_url or str(folder / "storage")
        running = Deployment(folder, server, storage_url, lease_seconds, environment or {})
        try:
            running.start_redis()
            for _ in range(workers):
                running.start_worker()
            running.start_api(*api_flags)
            if workers:
                running.await_ready()
            yield running
        finally:
            running.client.close()
            for process in sorted(running.started, key=lambda process: process is running.redis):
                process.stop()


def descendants(pid: int, word: str) -> list[psutil.Process]:
    """The live processes below `pid` that have `word` in their command line."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()):
                found.append(process)
    return found


def compute_processes(pid: int) -> list[psutil.Process]:
    return descendants(pid, "service.worker.compute")


def eventually(look: Callable[[], Found], seconds: float = 60) -> Found:
    """Return the first true value of `look`."""
    for _ in range(int(seconds * 20)):
        if found := look():
            return found
        time.sleep(0.05)
    raise TimeoutError(f"still not so after {seconds} s")
