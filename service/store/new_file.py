"""Makes one file that survives a power cut, or else leaves none."""

import errno
import mmap
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

from service.store.disk import opened, remove, sync_folder

Pieces: TypeAlias = Sequence[bytes | memoryview]
"""A file's content, in runs of bytes that need not be copied together."""

_LONG_BYTES = 256 << 10
_STEP_BYTES = 8 << 20  # between syncs, since those of Redis wait behind a long one
_WRITING = os.O_WRONLY | os.O_CREAT
_UNCACHED = getattr(os, "O_DIRECT", 0)

_background = ThreadPoolExecutor(1, "disk")


class NewFile:
    """One long part of it may go to the disk while the rest is still being computed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known = memoryview(b"")
        self._written = range(0)  # the positions that were written ahead
        self._steps: list[Future[None]] = []
        self._is_completing = False

    @property
    def bytes_written(self) -> int:
        """How much of what goes ahead has reached the file by now."""
        return len(self._written)

    def write_ahead(self, offset: int, content: memoryview) -> None:
        """Begin to write what the file will hold at `offset`. Call again as more of it is known.

        The page cache, which can take as long to fill as the disk, is bypassed where the content
        has the same place within a page in memory as in the file.
        """
        if len(content) > len(self._known):
            self._known = content
            self._steps.append(_background.submit(self._catch_up, offset))

    def complete(self, pieces: Pieces) -> None:
        """Given the whole content, write what is not yet written, and sync."""
        self._is_completing = True
        for step in self._steps:
            step.result()
        with opened(self._path, _WRITING) as descriptor:
            offset = 0
            for piece in _joined(pieces):
                before = max(0, self._written.start - offset)
                after = max(0, self._written.stop - offset)
                _write(descriptor, piece[:before], offset)
                _write(descriptor, piece[after:], offset + after)
                offset += len(piece)
            os.fsync(descriptor)
        sync_folder(self._path.parent)

    def discard(self) -> None:
        """Delete what has been written."""
        wait(self._steps)
        remove(self._path)
        self._known, self._written, self._steps = memoryview(b""), range(0), []

    def _catch_up(self, offset: int) -> None:
        """Write the whole pages that have become known."""
        known, first = self._known, offset + -offset % mmap.PAGESIZE
        start = max(first, self._written.stop)
        stop = (offset + len(known)) // mmap.PAGESIZE * mmap.PAGESIZE
        if start < stop:
            pages = known[start - offset : stop - offset]
            try:
                self._write_pages(pages, start, _UNCACHED)
            except OSError as error:
                if error.errno != errno.EINVAL:  # Misaligned, or not on this file system.
                    raise
                self._write_pages(pages, start, 0)
            self._written = range(first, stop)

    def _write_pages(self, content: memoryview, offset: int, flags: int) -> None:
        with opened(self._path, _WRITING | flags) as descriptor:
            _write(descriptor, content, offset)
            if not self._is_completing:
                os.fsync(descriptor)


@contextmanager
def new_file(path: Path) -> Iterator[NewFile]:
    """The block must `complete` the file. If it fails, the file is deleted."""
    file = NewFile(path)
    try:
        yield file
    except BaseException:
        file.discard()
        raise


def _joined(pieces: Pieces) -> Iterator[memoryview]:
    """Long pieces as they are, and each run of short ones as one."""
    for is_long, run in groupby(pieces, lambda piece: len(piece) > _LONG_BYTES):
        members = list(run)
        yield from (memoryview(piece) for piece in (members if is_long else [b"".join(members)]))


def _write(descriptor: int, content: memoryview, offset: int) -> None:
    done = 0
    while done < len(content):
        if done:
            os.fsync(descriptor)
        done += os.pwrite(descriptor, content[done : done + _STEP_BYTES], offset + done)
