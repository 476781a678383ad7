"""The private Valkey or Redis server that `serve` runs."""

import fcntl
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from urllib.parse import quote

import click
import psutil

from service.process.tether import Tethered

_PID_FILE = "server.pid"
_LOG_FILE = "server.log"
_SETTINGS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    # Without snapshots, Redis and Valkey can each open a folder that the other has written.
    "save": "",
    "aof-use-rdb-preamble": "no",
    "pidfile": _PID_FILE,
    "loglevel": "warning",
}


class EmbeddedServer:
    def __init__(self, binary: str, folder: Path, socket_path: Path) -> None:
        self._binary = binary
        self._folder = folder
        self._socket_path = socket_path
        self.url = f"unix://{quote(str(socket_path))}"

    def start(self) -> Tethered:
        command = [self._binary, "--unixsocket", str(self._socket_path)]
        for name, value in _SETTINGS.items():
            command += [f"--{name}", value]
        with (self._folder / _LOG_FILE).open("ab") as log:
            return Tethered(command, folder=self._folder, output=log)

    def await_start(self, process: Tethered) -> None:
        while process.exit_code() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self._socket_path)) == 0:
                    return
            time.sleep(0.005)
        last_lines = (self._folder / _LOG_FILE).read_text(errors="replace").splitlines()[-5:]
        raise click.ClickException("\n".join([f"{self._binary} did not start:", *last_lines]))


@contextmanager
def embedded_server(data_dir: Path, binary: str | None) -> Iterator[EmbeddedServer]:
    """Hold the data folder, which two servers must never open together."""
    found = _find(binary)
    folder = data_dir / "redis"
    folder.mkdir(exist_ok=True)
    # A socket's path may be about 100 bytes long, which a data folder can exceed.
    short_folder = gettempdir() if len(os.fsencode(gettempdir())) <= 70 else "/tmp"
    with (data_dir / "lock").open("w") as lock, TemporaryDirectory(dir=short_folder) as private:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(
                f"Another service is using {data_dir}. Stop it, or give another --data-dir."
            ) from None
        _stop_orphan(folder)
        yield EmbeddedServer(found, folder, Path(private) / "redis.sock")


def _find(binary: str | None) -> str:
    for name in [binary] if binary else ["valkey-server", "redis-server"]:
        if path := shutil.which(name):
            return os.fspath(Path(path).absolute())
    raise click.ClickException(
        f"Found no {binary or 'valkey-server or redis-server'}. Install one "
        "(`apt install redis-server`, `brew install valkey`, or conda-forge's valkey-server), "
        "name it with --server-binary, or give --redis-url."
    )


def _stop_orphan(folder: Path) -> None:
    """Stop the server that a killed `serve` has left working in this folder, if there is one."""
    with suppress(OSError, ValueError, psutil.Error):
        orphan = psutil.Process(int((folder / _PID_FILE).read_text()))
        if folder.samefile(orphan.cwd()) and any("redis.sock" in word for word in orphan.cmdline()):
            orphan.kill()  # Safe, since it syncs every write before it answers.
            while orphan.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
