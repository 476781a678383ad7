"""One subscription that wakes every request of this process that waits for a job."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import orjson
from redis.exceptions import RedisError

from service.store.database import CHANNEL, Database
from service.store.records import JobRecord

_RECONNECT_SECONDS = 0.25
_PING_SECONDS = 10


class News:
    """What one waiter hears of one job."""

    def __init__(self, *, every_change: bool) -> None:
        self._every_change = every_change
        self._heard = asyncio.Event()
        self._ending = ""

    async def wait(self, seconds: float) -> JobRecord | None:
        """Wait at most `seconds`. Without a record of the job's end, read the job again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._heard.wait()
        self._heard.clear()
        return JobRecord.parse(orjson.loads(self._ending)) if self._ending else None

    def hear(self, ending: str) -> None:
        self._ending = ending
        if ending or self._every_change:
            self.wake()

    def wake(self) -> None:
        self._heard.set()


class Watch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, set[News]] = {}
        self.closed = False

    @contextmanager
    def follow(self, job_id: str, *, every_change: bool = False) -> Iterator[News]:
        """Enter this before reading the record, or the end may fall between the two."""
        news = News(every_change=every_change)
        waiters = self._waiters.setdefault(job_id, set())
        waiters.add(news)
        try:
            yield news
        finally:
            waiters.remove(news)
            if not waiters:
                del self._waiters[job_id]

    def close(self) -> None:
        """Tell everyone to stop waiting, because the process is about to end."""
        self.closed = True
        self._wake_all()

    async def listen(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                await self._relay()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _relay(self) -> None:
        async with self._database.redis.pubsub() as subscription:
            await subscription.subscribe(CHANNEL)
            while True:
                message = await subscription.get_message(timeout=_PING_SECONDS)
                if message is None:
                    await subscription.ping()  # Exposes a connection that died in silence.
                elif message["type"] == "subscribe":
                    self._wake_all()  # Whatever was published before this moment is lost.
                elif message["type"] == "message":
                    job_id, _, ending = message["data"].partition(" ")
                    for news in self._waiters.get(job_id, ()):
                        news.hear(ending)

    def _wake_all(self) -> None:
        for waiters in self._waiters.values():
            for news in waiters:
                news.wake()
