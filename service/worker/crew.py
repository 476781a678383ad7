"""A worker's two compute processes, and who gets which."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from service.store.database import LANES, Lane
from service.worker.child import Child
from service.worker.messages import Setup

# Whose process, for which lane's job, in order of right. A large job never gets the small one's.
_CLAIMS: tuple[tuple[Lane, Lane], ...] = (
    ("large", "large"),
    ("small", "small"),
    ("large", "small"),
)


class Crew:
    def __init__(self, setup: Setup, frozen_seconds: float, *, small_lane: bool = True) -> None:
        large = Child(setup, frozen_seconds, self._hand_out)
        small = Child(setup, frozen_seconds, self._hand_out) if small_lane else large
        self.children: dict[Lane, Child] = {"small": small, "large": large}
        self.stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._busy: set[Child] = set()
        self._idle: set[Child] = set()  # since `replace_swollen` last looked
        self._waiting: dict[Lane, deque[asyncio.Future[Child | None]]] = {
            lane: deque() for lane in LANES
        }

    async def keep(self) -> None:
        """Keep the processes running, until cancelled."""
        async with asyncio.TaskGroup() as keepers:
            for child in dict.fromkeys(self.children.values()):
                keepers.create_task(child.keep())

    async def until_ready(self) -> None:
        for child in self.children.values():
            await child.ready.wait()

    @asynccontextmanager
    async def borrow(self, lane: Lane, seconds: float | None = None) -> AsyncIterator[Child | None]:
        """A ready process for one job, or None after `seconds` or once the worker is stopping."""
        turn: asyncio.Future[Child | None] = asyncio.get_running_loop().create_future()
        self._waiting[lane].append(turn)
        self._hand_out()
        try:
            if not turn.done():
                await asyncio.wait([turn], timeout=seconds)
            yield None if turn.cancel() else turn.result()
        finally:
            turn.cancel()
            if not turn.cancelled() and (child := turn.result()):
                self._busy.remove(child)
                self._hand_out()

    async def replace_swollen(self, most_bytes: int = 500 << 20, idle_seconds: float = 5) -> None:
        """For ever, replace an idle process that has grown: the compiler never returns memory."""
        while True:
            self._idle = set(self.children.values()) - self._busy
            await asyncio.sleep(idle_seconds)
            for child in self._idle:
                if child.ready.is_set() and child.resident_bytes() > most_bytes:
                    child.kill()

    def stop(self) -> None:
        self.stopping.set_result(None)
        self._hand_out()

    def _hand_out(self) -> None:
        for owner, lane in _CLAIMS:
            child, waiting = self.children[owner], self._waiting[lane]
            while waiting and (waiting[0].cancelled() or self.stopping.done()):
                if not (turn := waiting.popleft()).cancelled():
                    turn.set_result(None)
            if waiting and child.ready.is_set() and child not in self._busy:
                self._busy.add(child)
                self._idle.discard(child)
                waiting.popleft().set_result(child)
