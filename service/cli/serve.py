"""`serve`: the API in this process, with workers and a server that it keeps alive."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import click

from service.cli.embedded import embedded_server
from service.cli.options import variable
from service.cli.processes import Flags, bind, run_api, share_kernel_cache
from service.process import machine
from service.process.tether import Tethered, python_command

_CHECK_SECONDS = 0.5
_WORKER_FLAGS = (
    *("redis_url", "storage_url", "cache_dir", "disk_reserve_bytes", "max_job_memory_bytes"),
    *("log_level", "threads", "lease_seconds", "small_lane", "warm_up"),
)

_log = logging.getLogger(__name__)


def serve(given: Flags) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it too unwinds the stack.
    share_kernel_cache(given)
    flags = _with_defaults(given)
    with bind(flags) as listener, ExitStack() as stack:
        data_dir = flags["data_dir"]
        try:
            data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
            if flags["redis_url"] is None:
                server = stack.enter_context(embedded_server(data_dir, flags["server_binary"]))
                server.await_start(stack.enter_context(_kept("server", server.start, 1))[0])
                flags = {**flags, "redis_url": server.url}
        except OSError as error:
            raise click.ClickException(f"Cannot use {data_dir}: {error.strerror}") from error
        stack.enter_context(_kept("worker", partial(_start_worker, flags), flags["workers"]))
        if sys.stdout.isatty():
            url = machine.url_of(listener)
            click.secho(f"Serving at {url}, with docs at {url}/docs. Ctrl-C stops it.", bold=True)
        run_api(flags, listener)


def _with_defaults(flags: Flags) -> Flags:
    """Each worker gets an equal share of the machine."""
    workers = flags["workers"]
    defaults = {
        "storage_url": str(flags["data_dir"] / "storage"),
        "threads": max(1, machine.core_count() // workers),
        "max_job_memory_bytes": machine.job_memory_bytes() // workers,
    }
    return {**flags, **{name: flags[name] or value for name, value in defaults.items()}}


def _start_worker(flags: Flags) -> Tethered:
    # By environment, because any user of the machine can read a password on a command line.
    settings = {
        variable(name): str(flags[name]) for name in _WORKER_FLAGS if flags[name] is not None
    }
    return Tethered(python_command("service.cli", "worker"), environment=os.environ | settings)


@contextmanager
def _kept(kind: str, start: Callable[[], Tethered], count: int) -> Iterator[list[Tethered]]:
    """Run `count` processes, start again any that ends, and stop them all afterwards."""
    processes = [start() for _ in range(count)]
    done = threading.Event()

    def restart_the_dead() -> None:
        while not done.wait(_CHECK_SECONDS):
            for position, process in enumerate(processes):
                if (code := process.exit_code()) is not None:
                    _log.warning("Restarting a process", extra={"kind": kind, "code": code})
                    process.stop()
                    try:
                        processes[position] = start()
                    except OSError as error:
                        _log.error("A process did not start", extra={"reason": str(error)})

    keeper = threading.Thread(target=restart_the_dead, daemon=True)
    keeper.start()
    try:
        yield processes
    finally:
        done.set()
        keeper.join()
        for process in processes:
            process.terminate()
        for process in processes:
            process.stop()
