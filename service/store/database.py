"""The connection to Redis, and the script through which every record is read and written."""

import hashlib
from collections.abc import Awaitable, Sequence
from importlib.resources import files
from typing import Any, Literal, TypeAlias

from redis.asyncio import Redis
from redis.exceptions import NoScriptError

from service.store.channel import Argument, Channel

Lane: TypeAlias = Literal["small", "large"]
LANES: tuple[Lane, ...] = ("small", "large")

DURATION_BOUNDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 1800.0, 7200.0)
"""The upper bounds, in seconds, of the buckets in which run times are counted."""

CHANNEL = "clustering-shared:jobs"
PATIENCE_SECONDS = 4.0
"""How long Redis may stay silent before it counts as down."""
LISTEN_SECONDS = 10
"""How long a worker that has emptied its lane waits there for another job."""

_PARTS = ("keys", "datasets", "jobs", "queue", "upkeep")  # Each uses those before it.


class Database:
    """Calls the operations that the files in `lua/` define."""

    def __init__(self, url: str) -> None:
        # A socket time-out would cost a task for every write, and the channel has its own.
        self.redis = Redis.from_url(
            url, socket_timeout=None, socket_connect_timeout=PATIENCE_SECONDS, decode_responses=True
        )
        self._source = _source()
        self._digest = hashlib.sha1(self._source.encode(), usedforsecurity=False).hexdigest()
        self._channel: Channel | None = None
        self._idle_channels: list[Channel] = []  # for calls that block

    async def call(self, operation: str, *arguments: Argument | None) -> Any:
        """Run one operation atomically. `None` arrives as the empty string."""
        sent = _script_arguments(operation, arguments)
        try:
            return await self._send("EVALSHA", self._digest, *sent)
        except NoScriptError:  # Redis forgets scripts when it restarts.
            return await self._send("EVAL", self._source, *sent)

    async def call_when_rung(self, bell: str, operation: str, *arguments: Argument | None) -> Any:
        """Have Redis run the operation once the list `bell` has an item, or `LISTEN_SECONDS` end.

        It then shares one sync with the call that rang. It never runs once the connection has
        closed, but it does run for a process that is frozen or cut off.
        """
        channel = self._idle_channels.pop() if self._idle_channels else None
        if channel is None or not channel.is_open:
            channel = self._new_channel(LISTEN_SECONDS + PATIENCE_SECONDS)
        try:
            channel.send("BLPOP", bell, LISTEN_SECONDS).cancel()  # Its answer tells nothing.
            sent = _script_arguments(operation, arguments)
            answer = await channel.send("EVALSHA", self._digest, *sent)
        except BaseException:
            await channel.close()
            raise
        self._idle_channels.append(channel)
        return answer

    async def close(self) -> None:
        for channel in filter(None, [self._channel, *self._idle_channels]):
            await channel.close()
        await self.redis.aclose()

    def _send(self, *command: Argument) -> Awaitable[Any]:
        if self._channel is None or not self._channel.is_open:
            self._channel = self._new_channel(PATIENCE_SECONDS)
        return self._channel.send(*command)

    def _new_channel(self, patience_seconds: float) -> Channel:
        pool: Any = self.redis.connection_pool
        return Channel(pool.make_connection(), patience_seconds)


def _script_arguments(operation: str, arguments: Sequence[Argument | None]) -> list[Argument]:
    return [0, operation, *("" if argument is None else argument for argument in arguments)]


def paired(flat: Sequence[str]) -> dict[str, str]:
    """A hash, from the alternating names and values in which a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _source() -> str:
    folder = files(__package__) / "lua"
    parts = [
        f"local LANES = {{ {', '.join(map(repr, LANES))} }}",
        f"local DURATION_BOUNDS = {{ {', '.join(map(repr, DURATION_BOUNDS))} }}",
        f"local LISTEN_SECONDS = {LISTEN_SECONDS}",
        f"local CHANNEL = {CHANNEL!r}",
        *((folder / f"{name}.lua").read_text() for name in _PARTS),
        "return operations[ARGV[1]](unpack(ARGV, 2))",
    ]
    return "\n".join(parts)
