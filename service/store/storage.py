"""Where tables and models are kept. Callers see only local paths, and every method blocks.

A key names a file or a flat folder, which is written once. Failures are `OSError`s.
"""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from service.contract.problem import ProblemError
from service.store import disk
from service.store.new_file import NewFile, Pieces, new_file

IDENTITY_FILE = "storage-id"


@dataclass(frozen=True, slots=True)
class StorageSettings:
    url: str  # a folder, or s3://bucket/prefix
    cache_folder: str  # for copies of a bucket's objects
    reserve_bytes: int | None  # None: a tenth of the disk, up to 1 GiB

    @property
    def is_bucket(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def local_root(self) -> Path:
        return Path(self.cache_folder if self.is_bucket else self.url).absolute()


class StorageDownError(OSError):
    """Storage did not answer, and may again later."""


class Storage(ABC):
    def __init__(self, settings: StorageSettings) -> None:
        self._root = settings.local_root
        self._scratch = disk.Scratch(self._root / ".scratch")
        if (reserve_bytes := settings.reserve_bytes) is None:
            reserve_bytes = min(1 << 30, shutil.disk_usage(self._root).total // 10)
        self.reserve_bytes = reserve_bytes

    @abstractmethod
    def publish(self, staged: Path, key: str) -> None:
        """Move something from `staging` to its key, durably."""

    @abstractmethod
    def writing(self, key: str) -> AbstractContextManager[NewFile]:
        """A file for the block to complete, which is then durable under this key."""

    @abstractmethod
    def fetch(self, key: str) -> Path:
        """The local path of what was published under `key`."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Delete whatever is under these keys."""

    @abstractmethod
    def identity(self) -> str | None:
        """The name that tells this storage from any other, once it has one."""

    @abstractmethod
    def adopt_identity(self, identity: str) -> None:
        """Take this name, unless another process has just given one."""

    def put(self, key: str, pieces: Pieces) -> None:
        with self.writing(key) as file:
            file.complete(pieces)

    def with_bulky(self, parameters: dict[str, Any], key: str | None) -> dict[str, Any]:
        """A job's recorded parameters, and those under `key` that were too long for its record."""
        return parameters | (orjson.loads(self.fetch(key).read_bytes()) if key else {})

    @contextmanager
    def holding(self, key: str) -> Iterator[Path]:
        """Like `fetch`, for a reader that may take hours: the path stays until the block ends."""
        yield self.fetch(key)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A free path to write to. What is left there is deleted afterwards, crash or not."""
        path = self._scratch.new_path()
        try:
            yield path
        finally:
            disk.remove(path)

    def new_scratch_folder(self) -> Path:
        """A local folder that lasts as long as this process."""
        (folder := self._scratch.new_path()).mkdir()
        return folder

    def room(self) -> int:
        """How many bytes may be written to the local disk before the reserve is reached."""
        return shutil.disk_usage(self._root).free - self.reserve_bytes

    def require_room(self, size: int = 0, *, promised: bool = False) -> None:
        """Reads and accepted jobs are `promised` half of the reserve. The rest is for Redis."""
        if self.room() + (self.reserve_bytes // 2 if promised else 0) < size:
            raise disk_full()

    def require_mounted(self) -> None:  # noqa: B027 (a bucket is not mounted)
        """Raise if storage shows, without a request over the network, that it is away."""

    def is_up(self) -> bool:
        try:
            return self.identity() is not None
        except OSError:
            return False

    def explain(self, error: OSError) -> ProblemError:
        """What to tell a caller about a failure, with no path in it."""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return disk_full()
        if isinstance(error, FileNotFoundError) and self.is_up():
            detail = "The stored files have been deleted. Upload the data or run the job again."
            return ProblemError("files_gone", detail, 410)
        return ProblemError("storage_unavailable", "Storage does not answer. Try again.", 503)

    def tidy(self) -> None:
        """Free the local space that nothing needs any more."""
        self._scratch.sweep()

    def close(self) -> None:
        self._scratch.close()


class FolderStorage(Storage):
    """A folder on a local disk or a shared file system."""

    def publish(self, staged: Path, key: str) -> None:
        disk.sync_tree(staged)  # The long part, while a crash would still leave only scratch.
        staged.rename(target := self._prepare(key))
        disk.sync_folder(target.parent)

    def writing(self, key: str) -> AbstractContextManager[NewFile]:
        # In place, since nobody reads it yet. `files.py` says who deletes it after a crash.
        return new_file(self._prepare(key))

    def fetch(self, key: str) -> Path:
        path = self._root / key
        path.stat()
        return path

    def delete(self, keys: Sequence[str]) -> None:
        self.require_mounted()
        for key in keys:
            disk.remove(self._root / key)

    def identity(self) -> str | None:
        try:
            return (self._root / IDENTITY_FILE).read_text()
        except FileNotFoundError:
            return None

    def adopt_identity(self, identity: str) -> None:
        with self.staging() as staged, suppress(FileExistsError):
            NewFile(staged).complete([identity.encode()])
            os.link(staged, self._root / IDENTITY_FILE)
        disk.sync_folder(self._root)

    def require_mounted(self) -> None:
        if not os.access(self._root / IDENTITY_FILE, os.F_OK):  # Or it would pass for empty.
            raise StorageDownError("the storage folder is not there")

    def _prepare(self, key: str) -> Path:
        target = self._root / key
        if not target.parent.exists():
            self.require_mounted()
            for folder in (target.parent.parent, target.parent):
                folder.mkdir(exist_ok=True)
                disk.sync_folder(folder.parent)
        return target


def open_storage(settings: StorageSettings) -> Storage:
    if settings.is_bucket:
        from service.store.bucket import BucketStorage

        return BucketStorage(settings)
    return FolderStorage(settings)


def disk_full() -> ProblemError:
    detail = "The service's disk is full. Delete datasets or jobs, or give it more space."
    return ProblemError("disk_full", detail, 507)
