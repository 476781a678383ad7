"""One subscription that wakes every request of this process that waits for a job."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError

from service.store.database import CHANGED_CHANNEL, ENDED_CHANNEL, Database

_RECONNECT_SECONDS = 0.25


class Watch:
    """A wake-up says only that the record is worth reading again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, dict[asyncio.Event, bool]] = {}
        self.closed = False

    @contextmanager
    def follow(self, job_id: str, *, every_change: bool = False) -> Iterator[asyncio.Event]:
        """An event that is set when the job ends. Enter this before reading the record."""
        event = asyncio.Event()
        waiters = self._waiters.setdefault(job_id, {})
        waiters[event] = every_change
        try:
            yield event
        finally:
            del waiters[event]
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
            await subscription.subscribe(CHANGED_CHANNEL, ENDED_CHANNEL)
            while True:
                message = await subscription.get_message(timeout=10)
                if message is None:
                    await subscription.ping()  # Exposes a connection that died in silence.
                elif message["type"] == "subscribe":
                    self._wake_all()  # Whatever was published before this moment is lost.
                elif message["type"] == "message":
                    for event, every_change in self._waiters.get(message["data"], {}).items():
                        if every_change or message["channel"] == ENDED_CHANNEL:
                            event.set()

    def _wake_all(self) -> None:
        for waiters in self._waiters.values():
            for event in waiters:
                event.set()


async def woken(event: asyncio.Event, seconds: float) -> bool:
    """Wait at most `seconds` for the event, and clear it for the next time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set
