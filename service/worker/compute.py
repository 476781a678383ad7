"""The compute process: runs one assignment after another until its worker kills it or dies."""

import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import orjson

from service.process import machine
from service.process.logs import start_logging
from service.worker.messages import PULSE_SECONDS, Assignment, Report, Setup, encode

_IDLE_SECONDS = 3.0


class _Line:
    """The way back to the worker. A steady pulse carries the progress and shows signs of life."""

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # Whatever a library prints must not reach the pipe.
        self._lock = threading.Lock()
        self._progress = 0.0
        threading.Thread(target=self._pulse, daemon=True).start()

    def advance(self, progress: float) -> None:
        self._progress = max(self._progress, float(progress))

    def send(self, report: Report) -> None:
        with self._lock:
            self._progress = 0.0
            self._write(report)

    def _pulse(self) -> None:
        while True:
            with self._lock:
                self._write(Report("pulse", min(0.99, round(self._progress, 3))))
            time.sleep(PULSE_SECONDS)

    def _write(self, report: Report) -> None:
        try:
            self._pipe.write(encode(report))
            self._pipe.flush()
        except OSError:
            os._exit(1)  # The worker has died, and a kernel cannot be asked to stop.


def main() -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)  # The worker decides when this process ends.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # The first to go when memory is out.
    line = _Line()
    inbox = sys.stdin.buffer
    setup = Setup.parse(inbox.readline())
    start_logging(setup.log_level)
    machine.calm_garbage_collector()

    from service.worker.runner import Runner  # Slow, so the pulse starts first.

    runner = Runner(setup)
    line.send(Report("ready"))
    while True:
        if not select.select([inbox], [], [], _IDLE_SECONDS)[0]:
            runner.rest()
        if not (text := inbox.readline()):
            return
        with runner.running(Assignment(**orjson.loads(text)), line.advance) as report:
            line.send(report)


if __name__ == "__main__":
    main()
