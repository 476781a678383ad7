"""Keeps storage and records in step, so that no crash leaves a file that nothing points at.

A storage key is in the trash from before its file exists until a record takes it out, and again
from the moment that record is deleted. A model's key is named by its job from the attempt's start
instead, and goes to the trash unless that attempt succeeds.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from cachetools import TTLCache
from redis.exceptions import OutOfMemoryError, RedisError

from service.store import disk
from service.store.database import Database
from service.store.records import Folder, new_storage_key
from service.store.storage import Storage

_PUBLISH_SECONDS = 6 * 3600  # Longer than the slowest transfer to a bucket.
_KEYS_PER_CALL = 16
_BATCH = 200

_log = logging.getLogger(__name__)


class Files:
    def __init__(self, database: Database, storage: Storage) -> None:
        self._database = database
        self._storage = storage
        self._spare_keys: TTLCache[tuple[str, Folder], list[str]] = TTLCache(1024, ttl=600)

    @asynccontextmanager
    async def staging(self) -> AsyncIterator[Path]:
        """`Storage.staging` for the event loop, which deleting a large file would hold up."""
        with self._storage.staging() as path:
            try:
                yield path
            finally:
                if path.exists():
                    await asyncio.to_thread(disk.remove_gently, path)

    async def new_key(self, tenant: str, folder: Folder) -> str:
        """A key to publish under. Whatever is put there is deleted unless a record claims it."""
        if not (spare := self._spare_keys.get((tenant, folder))):
            spare = [new_storage_key(tenant, folder) for _ in range(_KEYS_PER_CALL)]
            await self._database.call("add_trash", _PUBLISH_SECONDS, *spare)
            self._spare_keys[tenant, folder] = spare
        return spare.pop()

    async def publish(self, staged: Path, tenant: str, folder: Folder) -> str:
        key = await self.new_key(tenant, folder)
        await asyncio.to_thread(self._storage.publish, staged, key)
        return key

    @asynccontextmanager
    async def recording(self, keys: Sequence[str]) -> AsyncIterator[None]:
        """Around the call that claims published files. A full Redis has surely not claimed them."""
        try:
            yield
        except OutOfMemoryError:
            await self.discard(keys)
            raise

    async def discard(self, keys: Sequence[str]) -> None:
        """Delete files that are in the trash. What cannot go now is left to `collect`."""
        if not keys:
            return
        try:
            await self._delete(keys)
        except (OSError, RedisError) as error:
            _log.warning("Files stay in the trash for now", extra={"reason": str(error)})

    async def collect(self) -> None:
        """Delete the records that have expired, and the trash that is due."""
        while due := await self._database.call("collect_trash", _BATCH):
            await self._delete(due)

    async def _delete(self, keys: Sequence[str]) -> None:
        await asyncio.to_thread(self._storage.delete, keys)
        await self._database.call("remove_trash", *keys)
