"""Storage in an S3 bucket, with local copies of what was used lately."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from service.store import disk
from service.store.new_file import NewFile, new_file
from service.store.storage import IDENTITY_FILE, Storage, StorageDownError, StorageSettings

_KEEP_SECONDS = 3600
_KEEP_SECONDS_WHEN_FULL = 60
# S3's bounds on an upload in parts. obstore keeps to the first alone.
_LEAST_PART_BYTES = 5 << 20
_MOST_PARTS = 10_000


class BucketStorage(Storage):
    """Credentials, region and endpoint come from the usual AWS environment variables."""

    def __init__(self, settings: StorageSettings) -> None:
        super().__init__(settings)
        self._copies = self._root / "copies"
        self._copies.mkdir(exist_ok=True)
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
        with _outages():
            self._bucket = S3Store.from_url(
                settings.url,
                client_options={
                    "allow_http": endpoint.startswith("http://"),
                    "connect_timeout": timedelta(seconds=3),
                    "read_timeout": timedelta(seconds=30),
                    "timeout": timedelta(hours=6),
                },
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=3)},
            )

    def publish(self, staged: Path, key: str) -> None:
        with _outages():
            if staged.is_dir():
                for file in staged.iterdir():
                    self._upload(file, f"{key}/{file.name}")
            else:
                self._upload(staged, key)
        self._keep(staged, key)

    @contextmanager
    def writing(self, key: str) -> Iterator[NewFile]:
        with self.staging() as staged, new_file(staged) as file:
            yield file
            self.publish(staged, key)

    def fetch(self, key: str) -> Path:
        copy = self._copy_of(key)
        try:
            os.utime(copy)
        except FileNotFoundError:
            with self.staging() as staged, _outages():
                self._download(key, staged)
                self._keep(staged, key)
        return copy

    @contextmanager
    def holding(self, key: str) -> Iterator[Path]:
        with disk.locked(path := self.fetch(key), fcntl.LOCK_SH):
            yield path

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with _outages(), suppress(FileNotFoundError):
                self._bucket.delete(self._members(key) or [key])
            disk.remove(self._copy_of(key))

    def identity(self) -> str | None:
        with _outages(), suppress(FileNotFoundError):
            return bytes(self._bucket.get(IDENTITY_FILE).bytes()).decode()
        return None

    def adopt_identity(self, identity: str) -> None:
        with _outages(), suppress(AlreadyExistsError):
            self._bucket.put(IDENTITY_FILE, identity.encode(), mode="create")

    def tidy(self) -> None:
        super().tidy()
        self._evict(_KEEP_SECONDS if self.room() > self.reserve_bytes else _KEEP_SECONDS_WHEN_FULL)

    def _copy_of(self, key: str) -> Path:
        return self._copies / key.replace("/", ".")

    def _members(self, key: str) -> list[str]:
        """The objects of a folder. A file has none."""
        return [found["path"] for found in self._bucket.list(key).collect()]

    def _upload(self, file: Path, name: str) -> None:
        part_bytes = max(_LEAST_PART_BYTES, file.stat().st_size // _MOST_PARTS + 1)
        self._bucket.put(name, file, chunk_size=part_bytes, max_concurrency=4)

    def _download(self, key: str, target: Path) -> None:
        if members := self._members(key):
            target.mkdir()
        for name in members or [key]:
            response = self._bucket.get(name)
            if self.room() < response.meta["size"]:
                self._evict(_KEEP_SECONDS_WHEN_FULL)
                self.require_room(response.meta["size"], promised=True)
            with (target / Path(name).name if members else target).open("wb") as file:
                file.writelines(response.stream())

    def _keep(self, staged: Path, key: str) -> None:
        disk.sync_tree(staged)
        try:
            staged.rename(self._copy_of(key))
        except OSError:
            if not self._copy_of(key).exists():  # Otherwise another process was quicker.
                raise

    def _evict(self, idle_seconds: float) -> None:
        for copy in self._copies.iterdir():
            with suppress(FileNotFoundError, BlockingIOError):
                if time.time() - copy.stat().st_mtime > idle_seconds:
                    with disk.locked(copy, fcntl.LOCK_EX | fcntl.LOCK_NB), self.staging() as doomed:
                        copy.rename(doomed)  # At once, so that nobody opens half a folder.


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise StorageDownError(str(error)) from error
