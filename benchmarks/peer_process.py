"""A process in which a peer runs, so that its memory is its own and it can be stopped."""

import gc
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import psutil

from benchmarks.case import Case, Peer


def seconds_of(call: Callable[[], object]) -> float:
    """As in `timeit`, a collection of the caller's own garbage is kept out of the time."""
    gc.disable()
    try:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began
    finally:
        gc.enable()


class UnablePeerError(Exception):
    """The library refuses the job."""


class PeerProcess:
    """Holds one peer and its data at a time. It starts when first loaded, and again if stopped."""

    def __init__(self) -> None:
        self._pool = self._process = None
        self._start_seconds = 0.0

    def load(self, case: Case, peer: Peer, path: Path, parameters: dict) -> psutil.Process:
        """Read the data at `path`, and run the peer on a few of its rows to warm it."""
        began, is_new = time.perf_counter(), not self._pool
        if is_new:
            self._pool = multiprocessing.get_context("forkserver").Pool(1)
            self._process = psutil.Process(self._pool.apply(os.getpid))
        job = cloudpickle.dumps((replace(case, request=None), peer, parameters))
        self._pool.apply(_load, (job, path))
        if is_new:
            self._start_seconds = time.perf_counter() - began
        return self._process

    @contextmanager
    def paused(self) -> Iterator[None]:
        """OpenBLAS's threads spin for 0.1 s after a call, which would take a core from others."""
        if not self._pool:
            yield
            return
        self._process.suspend()
        try:
            yield
        finally:
            self._process.resume()

    def time(self, most_seconds: float | None) -> float | None:
        """The seconds that one call takes, or None if it was stopped after `most_seconds`.

        A peer that is slow to start, as one that compiles is, gets at least as long as that took.
        """
        limit = most_seconds and max(most_seconds, self._start_seconds)
        try:
            return self._pool.apply_async(_call).get(limit)
        except multiprocessing.TimeoutError:
            self.close()
            return None

    def objective(self) -> float | None:
        """That of the last call."""
        return self._pool.apply(_objective)

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
            self._pool = None


_loaded: dict = {}  # in the peer's process: the peer, its data and its last outcome


def _load(job: bytes, path: Path) -> None:
    warnings.simplefilter("ignore")
    _loaded.clear()
    (case, peer, parameters), x = cloudpickle.loads(job), np.load(path)
    few = np.ascontiguousarray(x[:: max(1, len(x) // case.warm_rows)])
    _refusing(partial(peer.call, peer.convert(few), case.parameters_for(few)))
    _loaded.update(peer=peer, x=x, call=partial(peer.call, peer.convert(x), parameters))


def _call() -> float:
    return seconds_of(lambda: _loaded.update(outcome=_refusing(_loaded["call"])))


def _refusing(call: Callable[[], object]) -> object:
    try:
        return call()
    except ValueError as error:
        raise UnablePeerError(str(error)) from error


def _objective() -> float | None:
    objective = _loaded["peer"].objective
    return float(objective(_loaded["x"], _loaded["outcome"])) if objective else None
