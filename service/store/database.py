"""The connection to Redis, and the script through which every record is read and written."""

import asyncio
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, Literal, TypeAlias

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import TimeoutError as RedisTimeoutError

Lane: TypeAlias = Literal["small", "large"]
LANES: tuple[Lane, ...] = ("small", "large")

DURATION_BOUNDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 1800.0, 7200.0)
"""The upper bounds, in seconds, of the buckets in which run times are counted."""

CHANNEL = "clustering-shared:jobs"
PATIENCE_SECONDS = 4.0
"""How long Redis may stay silent before it counts as down."""

_PARTS = ("keys", "datasets", "jobs", "queue", "upkeep")  # Each uses those before it.


class Database:
    """Calls the operations that the files in `lua/` define."""

    def __init__(self, url: str) -> None:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=32,
            timeout=None,
            socket_timeout=None,  # It would cost a task for every write; `call` has its own.
            socket_connect_timeout=PATIENCE_SECONDS,
            decode_responses=True,
        )
        self.redis = Redis.from_pool(pool)
        self._script = self.redis.register_script(_source())

    async def call(self, operation: str, *arguments: str | bytes | float | None) -> Any:
        """Run one operation atomically. `None` arrives as the empty string."""
        sent = ["" if argument is None else argument for argument in arguments]
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)
        # The last second starts only when this process is awake, so that a stall of our own,
        # such as parsing a huge body, is not taken for an outage.
        timer = loop.call_later(PATIENCE_SECONDS - 1, lambda: timeout.reschedule(loop.time() + 1))
        try:
            async with timeout:
                return await self._script(args=[operation, *sent])
        except TimeoutError as error:
            raise RedisTimeoutError(f"no answer to {operation}") from error
        finally:
            timer.cancel()


def paired(flat: Sequence[str]) -> dict[str, str]:
    """A hash, from the alternating names and values in which a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _source() -> str:
    folder = files(__package__) / "lua"
    parts = [
        f"local LANES = {{ {', '.join(map(repr, LANES))} }}",
        f"local DURATION_BOUNDS = {{ {', '.join(map(repr, DURATION_BOUNDS))} }}",
        f"local CHANNEL = {CHANNEL!r}",
        *((folder / f"{name}.lua").read_text() for name in _PARTS),
        "return operations[ARGV[1]](unpack(ARGV, 2))",
    ]
    return "\n".join(parts)
