"""Opens Redis and storage together, after checking that they are fit to be used."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError

from service.contract.stored import FORMAT
from service.store.attempt import Leases
from service.store.database import PATIENCE_SECONDS, Database
from service.store.datasets import Datasets
from service.store.files import Files
from service.store.fleet import Fleet
from service.store.jobs import Jobs
from service.store.queue import Queue
from service.store.records import new_id
from service.store.storage import Storage, StorageSettings, open_storage
from service.store.watch import Watch

_START_SECONDS = 20

_log = logging.getLogger(__name__)


class UnfitStoreError(Exception):
    """The process must not start. The message tells the operator why."""


class Store:
    def __init__(self, database: Database, storage: Storage, queue: Queue) -> None:
        self.storage = storage
        self.queue = queue
        self.files = Files(database, storage)
        self.datasets = Datasets(database, self.files)
        self.jobs = Jobs(database, self.files, queue)
        self.fleet = Fleet(database)
        self.leases = Leases(database)
        self.watch = Watch(database)

    async def keep_up(self) -> None:
        """Apply expiry and mend what crashes leave behind, for ever. Any process may run this."""
        await asyncio.gather(
            _repeat(self.leases.release_lapsed, 1),
            _repeat(self.files.collect, 1),
            _repeat(self.queue.restore, 1),
            _repeat(lambda: asyncio.to_thread(self.storage.tidy), 3),
        )


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    """Log when the chore begins to fail, not every time."""
    was_failing = False
    while True:
        try:
            await chore()
            was_failing = False
        except (OSError, RedisError) as error:
            if not was_failing:
                _log.warning("Redis or storage does not answer", extra={"reason": str(error)})
            was_failing = True
        await asyncio.sleep(seconds)


@asynccontextmanager
async def open_store(redis_url: str, settings: StorageSettings) -> AsyncIterator[Store]:
    async with AsyncExitStack() as stack:
        try:
            database = Database(redis_url)
            stack.push_async_callback(database.close)
            settings.local_root.mkdir(parents=True, exist_ok=True)
            storage = open_storage(settings)
        except (OSError, ValueError) as error:
            raise UnfitStoreError(f"Cannot use this Redis or storage URL: {error}") from error
        stack.callback(storage.close)
        await _check_when_up(database, storage)
        queue = Queue(database, redis_url)
        for docket in queue.dockets.values():
            await stack.enter_async_context(docket)
        yield Store(database, storage, queue)


async def _check_when_up(database: Database, storage: Storage) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            await _check_server(database)
            return await _check_installation(database, storage)
        except BusyLoadingError:  # It answers, and many records take long to load.
            deadline = time.monotonic() + _START_SECONDS
        except (OSError, RedisError) as error:
            if isinstance(error, AuthenticationError) or time.monotonic() > deadline:
                part = "Redis" if isinstance(error, RedisError | TimeoutError) else "storage"
                raise UnfitStoreError(f"Cannot reach {part}: {error}") from error
        await asyncio.sleep(0.1)


async def _check_server(database: Database) -> None:
    server = await asyncio.wait_for(database.redis.info(), PATIENCE_SECONDS)
    if server.get("cluster_enabled"):  # A cluster runs a script only on keys named in advance.
        raise UnfitStoreError("Redis is in cluster mode. Use a single server, or a primary.")
    # The volatile policies evict only keys with a Redis expiry, which no record has.
    if (policy := server.get("maxmemory_policy", "")).startswith("allkeys"):
        raise UnfitStoreError(
            f"Redis has maxmemory-policy {policy}, so it could evict jobs. Set it to noeviction."
        )
    if server.get("aof_enabled") == 0 and not server.get("loading"):
        _log.warning("Redis has appendonly off, so a crash of Redis can lose accepted jobs")


async def _check_installation(database: Database, storage: Storage) -> None:
    stored_format, expected = await database.call("install", FORMAT, storage.identity())
    if expected is None:
        storage.adopt_identity(new_id())
        stored_format, expected = await database.call("install", FORMAT, storage.identity())
    if int(stored_format) > FORMAT:
        raise UnfitStoreError(
            f"The stored data has format {stored_format}, and this version reads up to {FORMAT}. "
            "Upgrade the service."
        )
    if storage.identity() != expected:
        raise UnfitStoreError(
            "This storage is not the one that the other processes on this Redis use. "
            "Give every API and worker the same --storage-url."
        )
