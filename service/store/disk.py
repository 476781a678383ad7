"""Syncing, locking and deleting files, and scratch space that outlives no process."""

import fcntl
import mmap
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SYNC_BYTES = 4 << 20
_FREE_BYTES = 32 << 20
_LONGEST_FREED_AT_ONCE = 320 << 20


def sync_tree(path: Path) -> None:
    """Make a file, or a folder of files, survive a power cut."""
    if path.is_dir():
        for file in path.iterdir():
            _sync_file(file)
        sync_folder(path)
    else:
        _sync_file(path)


def sync_folder(folder: Path) -> None:
    with opened(folder, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


@contextmanager
def locked(path: Path, how: int) -> Iterator[None]:
    with opened(path, os.O_RDONLY) as descriptor:
        fcntl.flock(descriptor, how)
        yield


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_file(file: Path) -> None:
    """In pieces, because Redis's own syncs wait behind a long one on the same disk."""
    with opened(file, os.O_RDWR) as descriptor:
        if (size := os.fstat(descriptor).st_size) > _SYNC_BYTES:
            with mmap.mmap(descriptor, size) as mapped:
                for start in range(0, size, _SYNC_BYTES):
                    mapped.flush(start, min(_SYNC_BYTES, size - start))
        os.fsync(descriptor)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def remove_gently(path: Path) -> None:
    """`remove`, for what nobody has mapped. Freeing gigabytes in one step would hold up Redis."""
    if path.is_file() and path.stat().st_size > _LONGEST_FREED_AT_ONCE:
        with opened(path, os.O_RDWR) as descriptor:
            for size in range(os.fstat(descriptor).st_size, 0, -_FREE_BYTES):
                os.ftruncate(descriptor, size)
                os.fsync(descriptor)
    remove(path)


class Scratch:
    """This process's own folder under `root`, locked for as long as the process lives."""

    def __init__(self, root: Path) -> None:
        root.mkdir(exist_ok=True)
        self._root = root
        self._folder = root / secrets.token_hex(8)
        self._lock = self._folder.with_suffix(".lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._folder.mkdir()

    def new_path(self) -> Path:
        return self._folder / secrets.token_hex(8)

    def close(self) -> None:
        self._discard(self._folder)
        self._lock.close()

    def sweep(self) -> None:
        """Delete the folders of processes that have died."""
        for folder in self._root.iterdir():
            if folder.suffix or folder == self._folder:
                continue
            with suppress(BlockingIOError), folder.with_suffix(".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._discard(folder)

    @staticmethod
    def _discard(folder: Path) -> None:
        remove(folder)
        remove(folder.with_suffix(".lock"))
