"""Start a service for a while: for the `run` command, tests and benchmarks."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from service.cli.options import variable
from service.process.tether import Tethered, python_command

_START_SECONDS = 120


class LaunchError(click.ClickException):
    """The service did not start. The message ends with its last words."""


@dataclass(frozen=True)
class LaunchedService:
    url: str
    process: Tethered
    data_dir: Path
    log: Path


@contextmanager
def listening_service(*flags: str, data_dir: Path | None = None) -> Iterator[LaunchedService]:
    """Run `serve` on a free loopback port until the block ends. Its worker may not be ready yet.

    It compiles only what its jobs need, unless `flags` has `--warm-up`. Its data is deleted
    afterwards, unless `data_dir` is given.
    """
    with TemporaryDirectory(prefix="clustering-", ignore_cleanup_errors=True) as folder:
        place, log = data_dir or Path(folder) / "data", Path(folder) / "service.log"
        command = ["serve", "--port", "0", "--data-dir", str(place), "--no-warm-up", *flags]
        process = launch(command, log, {"TMPDIR": folder})
        try:
            yield LaunchedService(await_listening(process, log), process, place, log)
        finally:
            if data_dir is None:
                process.kill_with_descendants()  # Nothing is kept, so nothing need end in order.
            process.stop(patience_seconds=30)


def launch(
    arguments: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
) -> Tethered:
    """Start a subcommand, free of the settings that the caller has for another service."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(variable(""))
        or name in (variable("kernel_cache"), variable("server_binary"))
    }
    with log.open("wb") as output:
        return Tethered(
            python_command("service.cli", *arguments),
            environment={**inherited, **(environment or {})},
            output=output,
        )


def await_listening(process: Tethered, log: Path) -> str:
    """The URL that a starting API announces in its log."""
    deadline = time.monotonic() + _START_SECONDS
    while process.exit_code() is None and time.monotonic() < deadline:
        for line in log.read_text(errors="replace").splitlines(keepends=True):
            if '"url":' in line and line.endswith("}\n"):
                return str(json.loads(line)["url"])
        time.sleep(0.02)
    last_lines = log.read_text(errors="replace").splitlines()[-10:]
    raise LaunchError("\n".join(["The service did not start.", *last_lines]))
