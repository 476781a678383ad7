"""Subprocesses that end when their parent does, even if it is killed."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

# The command replaces the shell. A second shell waits for the end of a pipe that only the parent
# holds open, and then sends SIGTERM to its process group, which is the command's own.
_TETHER = """exec 3<&0; sh -c 'read _; kill 0' <&3 >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"""


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a folder named `service` in the working directory from being imported.
    return [sys.executable, "-P", "-m", module, *arguments]


class Tethered:
    """A subprocess in a group of its own, so that Ctrl-C reaches only its parent."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        folder: Path | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        self._process = subprocess.Popen(
            ["sh", "-c", _TETHER, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=folder,
            process_group=0,
        )
        self.pid = self._process.pid

    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def terminate(self) -> None:
        self._process.terminate()

    def kill_with_descendants(self) -> None:
        if self.exit_code() is None:
            root = psutil.Process(self.pid)
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def stop(self, patience_seconds: float = 10) -> None:
        """Ask it to end, and kill it if it does not."""
        self._process.terminate()
        try:
            self._process.wait(patience_seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._process.communicate()
