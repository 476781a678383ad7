"""Which workers are alive, and how the queue and the jobs are doing."""

from collections import defaultdict
from dataclasses import dataclass

import orjson

from service.store.database import DURATION_BOUNDS, LANES, Database, Lane, paired


@dataclass(frozen=True, slots=True)
class Offer:
    """What one worker can give to a job."""

    memory_bytes: int
    threads: int


@dataclass(frozen=True, slots=True)
class LaneLoad:
    queued: int
    running: int
    oldest_wait_seconds: float


@dataclass(frozen=True, slots=True)
class Figures:
    lanes: dict[Lane, LaneLoad]
    ended: dict[tuple[str, str], int]  # by algorithm and status
    durations: dict[str, list[int]]  # by algorithm: a count for each bound, and one beyond
    seconds: dict[str, float]  # by algorithm


class Fleet:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def offer(self, name: str, offer: Offer, seconds: float) -> None:
        """Count the worker as alive for the next `seconds`."""
        await self._database.call("offer_worker", name, offer.memory_bytes, offer.threads, seconds)

    async def withdraw(self, name: str) -> None:
        await self._database.call("withdraw_worker", name)

    async def offers(self) -> list[Offer]:
        live = map(orjson.loads, await self._database.call("list_workers"))
        return [Offer(offer["memory_bytes"], offer["threads"]) for offer in live]

    async def figures(self) -> Figures:
        lanes, counters = await self._database.call("measure")
        figures = Figures(
            lanes={
                lane: LaneLoad(queued, running, float(wait))
                for lane, (queued, running, wait) in zip(LANES, lanes, strict=True)
            },
            ended={},
            durations=defaultdict(lambda: [0] * (len(DURATION_BOUNDS) + 1)),
            seconds={},
        )
        for name, value in paired(counters).items():
            counter, algorithm, detail = name.split(":")
            if counter == "ended":
                figures.ended[algorithm, detail] = int(value)
            elif counter == "bucket":
                figures.durations[algorithm][int(detail)] = int(value)
            else:
                figures.seconds[algorithm] = float(value)
        return figures
