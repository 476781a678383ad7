"""One connection to Redis that all tasks of a process use at once.

redis-py lends each command a connection of its own. Here commands follow each other without
waiting for answers, so Redis syncs once for all that arrive together, and each costs half as much.
"""

import asyncio
from collections import deque
from typing import Any, TypeAlias

from hiredis import pack_command
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import ReadOnlyError, RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

Argument: TypeAlias = str | bytes | float

_CHECKS_BEFORE_DOWN = 4


class Channel:
    """Connects at once, and serves until the first failure. Then its owner makes another."""

    def __init__(self, connection: AbstractConnection, patience_seconds: float) -> None:
        self._connection = connection
        self._patience_seconds = patience_seconds
        self._answers: deque[asyncio.Future[Any]] = deque()
        self._unsent: list[bytes] = []
        self._has_unsent = asyncio.Event()
        self._serving = asyncio.create_task(self._serve())
        self.is_open = True

    def send(self, *command: Argument) -> asyncio.Future[Any]:
        """Redis's answer. A failure leaves open whether the command has run."""
        self._unsent.append(pack_command(command))  # type: ignore[arg-type]
        self._has_unsent.set()
        self._answers.append(answer := asyncio.get_running_loop().create_future())
        return answer

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        failure: BaseException = RedisConnectionError("The connection was closed.")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._raise_when_silent())
                await self._connection.connect()  # type: ignore[no-untyped-call]
                tasks.create_task(self._write())
                tasks.create_task(self._read())
        except* RedisError as errors:
            failure = errors.exceptions[0]
        finally:
            self.is_open = False
            for answer in self._answers:
                if not answer.cancelled():
                    answer.set_exception(type(failure)(*failure.args))
            await self._connection.disconnect(nowait=True)

    async def _write(self) -> None:
        # Once the connection is lost, redis-py would quietly send on a new one.
        while await self._has_unsent.wait() and self._connection.is_connected:
            self._has_unsent.clear()
            commands, self._unsent = b"".join(self._unsent), []
            await self._connection.send_packed_command(commands, check_health=False)

    async def _read(self) -> None:
        while True:
            try:
                content = await self._connection.read_response()
            except ReadOnlyError:  # After a failover, a new connection finds the new primary.
                raise
            except ResponseError as refusal:
                if not (answer := self._answers.popleft()).cancelled():
                    answer.set_exception(refusal)
            else:
                if not (answer := self._answers.popleft()).cancelled():
                    answer.set_result(content)

    async def _raise_when_silent(self) -> None:
        """Checks are counted rather than timed, so that a stall of our own is no outage."""
        awaited, checks = None, 0
        while checks < _CHECKS_BEFORE_DOWN:
            await asyncio.sleep(self._patience_seconds / _CHECKS_BEFORE_DOWN)
            oldest = self._answers[0] if self._answers else None
            awaited, checks = oldest, (checks + 1 if oldest and oldest is awaited else 1)
        raise RedisTimeoutError("Redis does not answer.")
