"""Time one case: ours over HTTP and each peer in process, by turns."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.case import Case
from benchmarks.peer_process import PeerProcess, seconds_of

_SETTLE_SECONDS = 0.02  # lets the service tidy up after its turn


@dataclass(frozen=True)
class Pace:
    """How much time a measurement is given."""

    rounds: range = range(3, 31)  # the fewest and the most
    enough_seconds: float = 0.5  # quick cases repeat until ours has run this long
    patience_seconds: float = 4  # a side that has used this much runs no further round
    peer_seconds: Callable[[float], float | None] = lambda _: None  # its limit, given our time


@dataclass
class Side:
    """The measurements of one contestant."""

    name: str
    times: list[float] = field(default_factory=list)
    stopped: bool = False  # so it would have taken longer
    objective: float | None = None
    peak_bytes: int = 0
    added_bytes: int = 0  # of the peak, what the process did not hold before

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def duration(self) -> str:
        seconds = self.seconds
        shown = f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
        return f"over {shown}" if self.stopped else shown


@dataclass
class Measurement:
    case: Case
    shape: tuple[int, ...]
    ours: Side
    peers: list[Side]

    @property
    def fastest_peer(self) -> Side:
        return min(self.peers, key=lambda peer: peer.seconds)

    @property
    def ratio(self) -> float:
        return self.fastest_peer.seconds / self.ours.seconds

    @property
    def worse_objective(self) -> bool:
        """Whether a peer's objective is lower than ours, or if exact another, beyond rounding."""
        theirs = [peer.objective for peer in self.peers if peer.objective is not None]
        if self.ours.objective is None or not theirs:
            return False
        gap = self.ours.objective - min(theirs)
        return (abs(gap) if self.case.exact else gap) > 1e-6 * abs(min(theirs))

    @property
    def objectives(self) -> str:
        known = [side.objective for side in (self.ours, *self.peers) if side.objective is not None]
        return " / ".join(f"{each:.7g}" for each in known) + " **worse**" * self.worse_objective


def free_blas() -> None:
    """Drop settings that slow NumPy, for the service and the peers started from here on."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def measure(
    case: Case,
    x: np.ndarray,
    call_ours: Callable[[], object],
    service_pid: int,
    processes: Mapping[str, PeerProcess],
    pace: Pace,
) -> Measurement:
    """Time `call_ours` and the case's peers, each of those in the process of its name."""
    ours, peers = Side("ours"), [Side(peer.name) for peer in case.peers]
    api = psutil.Process(service_pid)
    with _watching_memory([api, *api.children(recursive=True)], ours):
        outcome = call_ours()  # the service is warm from here on
    if case.objective:
        ours.objective = float(case.objective(x, outcome))

    def our_turn() -> None:
        ours.times.append(seconds_of(call_ours))

    def turn_of(side: Side, peer, path: Path) -> Callable[[], None]:
        process = processes[side.name]
        running = process.load(case, peer, path, case.parameters_for(x))

        def turn() -> None:
            first, limit = not side.times, pace.peer_seconds(ours.seconds)
            with _watching_memory([running] * first, side):
                seconds = process.time(limit)
            side.stopped = seconds is None
            side.times.append(limit if side.stopped else seconds)
            if first and not side.stopped:
                side.objective = process.objective()

        return turn

    turns = [our_turn]
    if peers:
        with TemporaryDirectory() as folder:
            np.save(path := Path(folder) / "x.npy", x)
            turns += [turn_of(*pair, path) for pair in zip(peers, case.peers, strict=True)]
    for played in range(pace.rounds.stop):
        if played >= pace.rounds.start and sum(ours.times) > pace.enough_seconds:
            break
        for side, turn in zip([ours, *peers], turns, strict=True):
            if sum(side.times) < pace.patience_seconds and not side.stopped:
                with ExitStack() as others:
                    for name in processes.keys() - {side.name}:
                        others.enter_context(processes[name].paused())
                    time.sleep(_SETTLE_SECONDS)
                    turn()
    return Measurement(case, x.shape, ours, peers)


@contextmanager
def _watching_memory(processes: list[psutil.Process], side: Side) -> Iterator[None]:
    """Record the most private memory that any one of the processes holds, and gains."""
    before: dict[psutil.Process, int] = {}

    def look() -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                private = memory.rss - getattr(memory, "shared", 0)
                side.peak_bytes = max(side.peak_bytes, private)
                added = private - before.setdefault(process, private)
                side.added_bytes = max(side.added_bytes, added)

    def watch() -> None:
        while not done.wait(0.01):
            look()

    look()
    done = threading.Event()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        look()
