"""Time one case: ours over HTTP and each peer in process, by turns."""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.case import Case, all_cases
from benchmarks.client import Client
from benchmarks.inputs import Inputs

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 31
_ENOUGH_SECONDS = 0.5  # quick cases repeat until ours has run this long
_PATIENCE_SECONDS = 4  # a side that has used this much runs no further round
_SETTLE_SECONDS = 0.02  # lets the other side's spinning threads go to sleep


@dataclass
class Side:
    """The measurements of one contestant."""

    name: str
    times: list[float] = field(default_factory=list)
    objective: float | None = None
    peak_bytes: int = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@dataclass
class Measurement:
    case: Case
    shape: tuple[int, ...]
    ours: Side
    peers: list[Side]

    @property
    def ratio(self) -> float:
        return min(peer.seconds for peer in self.peers) / self.ours.seconds

    @property
    def worse_objective(self) -> bool:
        """Whether any peer's objective is lower than ours by more than rounding."""
        theirs = [peer.objective for peer in self.peers if peer.objective is not None]
        if self.ours.objective is None or not theirs:
            return False
        return self.ours.objective > min(theirs) + 1e-6 * abs(min(theirs))


def measure(case: Case, inputs: Inputs, client: Client) -> Measurement:
    """Run a case against the service, whose processes must be descendants of this one."""
    x = case.data(inputs)
    parameters = case.parameters_for(x)
    if case.request:
        call_ours = case.request(client, x)
    else:
        call_ours = partial(client.run, case.route, {"dataset_id": client.upload(x), **parameters})
    ours = Side("ours")
    call_ours()  # the service is warm from here on
    with _watching_memory(psutil.Process().children(recursive=True), ours):
        outcome = call_ours()
    if case.objective:
        ours.objective = float(case.objective(x, outcome))

    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory())) / "x.npy"
        np.save(path, x)
        peers = [Side(peer.name) for peer in case.peers]
        turns = [partial(seconds_of, call_ours)] + [
            stack.enter_context(_peer_process(case, index, path, parameters, side))
            for index, side in enumerate(peers)
        ]
        for played in range(_MOST_ROUNDS):
            if played >= _LEAST_ROUNDS and sum(ours.times) > _ENOUGH_SECONDS:
                break
            for side, turn in zip([ours, *peers], turns, strict=True):
                if sum(side.times) < _PATIENCE_SECONDS:
                    time.sleep(_SETTLE_SECONDS)
                    side.times.append(turn())
    client.clear()
    return Measurement(case, x.shape, ours, peers)


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


@contextmanager
def _watching_memory(processes: list[psutil.Process], side: Side) -> Iterator[None]:
    """Record the most private memory that any one of the processes holds."""

    def watch() -> None:
        while True:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    memory = process.memory_info()
                    private = memory.rss - getattr(memory, "shared", 0)
                    side.peak_bytes = max(side.peak_bytes, private)
            if done.wait(0.01):
                return

    done = threading.Event()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def _peer_process(
    case: Case, index: int, path: Path, parameters: dict, side: Side
) -> Iterator[Callable[[], float]]:
    """Start a peer in its own process, and yield a function that times one call of it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pid = process.submit(_load_peer, case.name, index, path, parameters).result()

        def turn() -> float:
            if side.times:
                return process.submit(_call_peer).result()
            with _watching_memory([psutil.Process(pid)], side):
                seconds = process.submit(_call_peer).result()
            side.objective = process.submit(_peer_objective).result()
            return seconds

        yield turn


_loaded: dict = {}  # in a peer's process: its peer, data and last outcome


def _load_peer(case_name: str, index: int, path: Path, parameters: dict) -> int:
    case, x = all_cases()[case_name], np.load(path)
    peer = case.peers[index]
    few = np.ascontiguousarray(x[:: max(1, len(x) // case.warm_rows)])
    peer.call(peer.convert(few), case.parameters_for(few))
    _loaded.update(peer=peer, x=x, call=partial(peer.call, peer.convert(x), parameters))
    return psutil.Process().pid


def _call_peer() -> float:
    return seconds_of(lambda: _loaded.update(outcome=_loaded["call"]()))


def _peer_objective() -> float | None:
    objective = _loaded["peer"].objective
    return float(objective(_loaded["x"], _loaded["outcome"])) if objective else None
