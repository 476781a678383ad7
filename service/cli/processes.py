"""From flags to a running API or worker."""

import os
import socket
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import click
import uvloop

from service.cli.options import variable
from service.process import machine
from service.process.logs import start_logging
from service.store.storage import StorageSettings

Flags: TypeAlias = Mapping[str, Any]


def bind(flags: Flags) -> socket.socket:
    """Take the API's address, before anything else is started."""
    host, port = flags["host"], flags["port"]
    if not (machine.is_loopback(host) or flags["api_keys"] or flags["allow_anonymous"]):
        raise click.UsageError(
            f"Anyone who can reach {host} could use the service. "
            "Give --api-keys, or --allow-anonymous if that is what you want."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}:{port}: {error.strerror}") from error


def run_api(flags: Flags, listener: socket.socket) -> None:
    start_logging(flags["log_level"])
    machine.calm_garbage_collector()
    machine.allow_many_connections()
    # Read when NumPy and SciPy are imported. Threads come from the core's own loop.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    from service.api.server import run_server
    from service.api.settings import ApiSettings

    guards_hosts = machine.is_loopback(flags["host"]) or flags["allowed_hosts"]
    settings = ApiSettings(
        redis_url=flags["redis_url"],
        storage=_storage(flags),
        api_keys=flags["api_keys"],
        allowed_hosts=frozenset([flags["host"], *flags["allowed_hosts"]]) if guards_hosts else None,
        max_upload_bytes=flags["max_upload_bytes"],
        max_inline_bytes=flags["max_inline_bytes"],
        max_columns=flags["max_columns"],
        max_queued_jobs=flags["max_queued_jobs"],
        max_job_memory_bytes=flags["max_job_memory_bytes"],
    )
    _run(run_server(settings, listener))


def run_worker(flags: Flags) -> None:
    start_logging(flags["log_level"])
    machine.calm_garbage_collector()
    share_kernel_cache(flags)

    from service.store.fleet import Offer
    from service.worker import worker

    settings = worker.WorkerSettings(
        redis_url=flags["redis_url"],
        storage=_storage(flags),
        offer=Offer(
            memory_bytes=flags["max_job_memory_bytes"] or machine.job_memory_bytes(),
            threads=flags["threads"] or machine.core_count(),
        ),
        lease_seconds=flags["lease_seconds"],
        small_lane=flags["small_lane"],
        warm_up=flags["warm_up"],
        health_file=flags["health_file"],
        log_level=flags["log_level"],
    )
    _run(worker.run_worker(settings))


def share_kernel_cache(flags: Flags) -> None:
    """The compiler reads the environment, in this process and in those that it starts."""
    if flags["kernel_cache"]:
        os.environ[variable("kernel_cache")] = flags["kernel_cache"]


def _storage(flags: Flags) -> StorageSettings:
    return StorageSettings(flags["storage_url"], flags["cache_dir"], flags["disk_reserve_bytes"])


def _run(process: Coroutine[Any, Any, None]) -> None:
    from service.store.store import UnfitStoreError

    try:
        with suppress(KeyboardInterrupt):
            uvloop.run(process)
    except UnfitStoreError as error:
        raise click.ClickException(str(error)) from error
