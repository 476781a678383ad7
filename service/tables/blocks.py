"""Working through large arrays and files a block at a time."""

import errno
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from io import BufferedWriter, FileIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from service.process.machine import core_count

Array: TypeAlias = NDArray[Any]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

BLOCK_VALUES = 1 << 17  # a block of float64 stays in the second-level cache
STRIPE_VALUES = 1 << 19  # a thread's turn: long beside a hand-off, and whole huge pages
_SYNC_BYTES = 4 << 20  # Every other sync on the disk may wait for one such piece.
_MOST_THREADS = 4


@dataclass(slots=True)
class Share:
    """How much of the machine this process may take."""

    threads: int
    disk_reserve_bytes: int = 0  # to be left free


SHARE = Share(core_count())


def disk_room(path: Path) -> int:
    """How many bytes may be written beside `path` before the reserve is reached."""
    return shutil.disk_usage(path).free - SHARE.disk_reserve_bytes


def require_disk_room(path: Path, size: int) -> None:
    """Fail as a full disk would, while the reserve is still there."""
    if disk_room(path) < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def row_blocks(rows: int, width: int, values: int = BLOCK_VALUES) -> list[slice]:
    """Split `rows` into runs of about `values` cells."""
    step = max(1, values // max(1, width))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def map_ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int = _MOST_THREADS
) -> Iterator[_Result]:
    """Like `map`, on a few threads, holding only a few results at a time."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:  # not worth a thread
        yield from map(work, first)
        return
    threads = min(threads, SHARE.threads)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in chain(first, items):
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_ahead(work: Callable[[_Item], object], items: Iterable[_Item]) -> None:
    """`map_ahead` for work that has no result."""
    deque(map_ahead(work, items), maxlen=0)


def copy_rows(target: Array, source: Array) -> None:
    """`target[:] = source` for two matrices. NumPy copies a short row faster as one item."""
    if target.dtype == source.dtype and source.strides[1] == target.strides[1] == source.itemsize:
        row = np.dtype((np.void, source.shape[1] * source.itemsize))
        target, source = target.view(row), source.view(row)
    target[:] = source


class SteadyWriter(BufferedWriter):
    """A new file whose data goes to the disk as it is written, in the background.

    One sync of gigabytes at the end would stall every other writer on the disk, Redis included.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(FileIO(path, "w"), 1 << 18)
        self._path, self._unsynced = path, 0
        self._syncer = ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None

    def write(self, data: Any, /) -> int:
        content = memoryview(data).cast("B") if len(data) else memoryview(b"")
        for start in range(0, len(content), _SYNC_BYTES):
            self._unsynced += super().write(content[start : start + _SYNC_BYTES])
            if self._unsynced >= _SYNC_BYTES:
                require_disk_room(self._path, _SYNC_BYTES)
                self._finish_sync()
                self._syncing = self._syncer.submit(os.fsync, self.fileno())
                self._unsynced = 0
        return len(content)

    def close(self) -> None:
        try:
            self._finish_sync()
        finally:
            self._syncer.shutdown()
            super().close()

    def _finish_sync(self) -> None:
        syncing, self._syncing = self._syncing, None
        if syncing is not None:
            syncing.result()
