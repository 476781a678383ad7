"""The worker's handle on one compute process, which it replaces whenever it dies or freezes."""

import asyncio
import logging
import os
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress

import orjson
import psutil

from service.process.tether import python_command
from service.worker.messages import Assignment, Report, Setup, encode

_CHECKS_BEFORE_FROZEN = 8
_LONGEST_LINE = 64 << 20

_log = logging.getLogger(__name__)


class Child:
    def __init__(self, setup: Setup, frozen_seconds: float, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._setup = setup
        self._frozen_seconds = frozen_seconds
        self._process: Process | None = None
        self._outcome: asyncio.Future[Report] | None = None
        self._reports = 0
        self.ready = asyncio.Event()
        self.progress = 0.0

    async def keep(self) -> None:
        """Keep a compute process running, until cancelled."""
        while True:
            # Threads come from our own loop. A BLAS pool would only spin beside them.
            process = self._process = await asyncio.create_subprocess_exec(
                *python_command("service.worker.compute"),
                stdin=PIPE,
                stdout=PIPE,
                limit=_LONGEST_LINE,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            guard = asyncio.create_task(self._kill_when_frozen(process))
            try:
                self._send(self._setup)
                became_ready = await self._listen(process)
            finally:
                guard.cancel()
                self.kill()
                await process.wait()
            if not became_ready:
                _log.error("A compute process did not start", extra={"code": process.returncode})
                await asyncio.sleep(1)

    def run(self, assignment: Assignment) -> asyncio.Future[Report]:
        """The assignment's outcome."""
        outcome = self._outcome = asyncio.get_running_loop().create_future()
        self.progress = 0.0
        if self.ready.is_set():
            self._send(assignment)
        else:  # It died before it had the job.
            self._settle(Report("interrupted"))
        return outcome

    def resident_bytes(self) -> int:
        with suppress(psutil.Error):
            if self._process is not None:
                return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def kill(self) -> None:
        self.ready.clear()
        self._settle(Report("crashed"))
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.kill()
            self._process = None

    def _send(self, message: Setup | Assignment) -> None:
        assert self._process and self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(encode(message))

    def _settle(self, report: Report) -> None:
        if self._outcome is not None:
            self._outcome.set_result(report)
            self._outcome = None

    async def _listen(self, process: Process) -> bool:
        """Read reports until the process ends. Return whether it ever became ready."""
        assert process.stdout
        became_ready = False
        while (line := await process.stdout.readline()).endswith(b"\n") and self._process:
            report = Report(**orjson.loads(line))
            self._reports += 1
            if report.event == "pulse":
                self.progress = report.progress
            elif report.event == "ready":
                became_ready = True
                self.ready.set()
                self._on_ready()
            else:
                self._settle(report)
        return became_ready

    async def _kill_when_frozen(self, process: Process) -> None:
        """Frozen means silent and using no CPU: code that holds the GIL is silent but busy.

        Checks are counted rather than timed, so that a suspended machine is no reason to kill.
        """
        with suppress(psutil.Error):
            watched = psutil.Process(process.pid)
            last_signs, unchanged = None, 0
            while unchanged < _CHECKS_BEFORE_FROZEN:
                await asyncio.sleep(self._frozen_seconds / _CHECKS_BEFORE_FROZEN)
                signs = (self._reports, watched.cpu_times()[:2])
                last_signs, unchanged = signs, (unchanged + 1 if signs == last_signs else 0)
            _log.error("A compute process froze", extra={"child": process.pid})
            self.kill()
