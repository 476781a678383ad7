"""The queue: one docket for each lane. A message names a job, and the record says the rest."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from docket import Docket
from redis.exceptions import RedisError

from service.store.database import LANES, PATIENCE_SECONDS, Database, Lane

TASK = "run_job"
"""The name under which a worker registers the function that takes a message."""

_log = logging.getLogger(__name__)


async def _signature(tenant: str, job_id: str) -> None:
    """Docket wants a function to queue by name, even in a process that never runs it."""
    raise NotImplementedError


class Queue:
    def __init__(self, database: Database, url: str) -> None:
        self._database = database
        self._connections = asyncio.Semaphore(32)  # Docket's pool fails when it runs out.
        self.dockets = {
            lane: Docket(f"clustering-{lane}", url, execution_ttl=timedelta(0)) for lane in LANES
        }
        for docket in self.dockets.values():
            docket.register(_signature, names=[TASK])

    async def add(self, lane: Lane, tenant: str, job_id: str) -> None:
        """Queue a job unless it is queued. If Redis fails here, `restore` does it later."""
        async with self._attempted(job_id):
            await self.dockets[lane].add(TASK, key=f"{tenant}:{job_id}")(tenant, job_id)

    async def remove(self, lane: Lane, tenant: str, job_id: str) -> None:
        """Drop a cancelled job's message. If Redis fails here, a worker skips it later."""
        async with self._attempted(job_id):
            await self.dockets[lane].cancel(f"{tenant}:{job_id}")

    async def restore(self, min_age_seconds: float) -> None:
        """Queue the jobs whose submitter died between writing the record and the message."""
        for lane, docket in self.dockets.items():
            prefix = docket.runs_key("")
            for name in await self._database.call("list_unqueued", lane, prefix, min_age_seconds):
                tenant, job_id = name.split(":")
                await self.add(lane, tenant, job_id)

    @asynccontextmanager
    async def _attempted(self, job_id: str) -> AsyncIterator[None]:
        try:
            async with self._connections, asyncio.timeout(PATIENCE_SECONDS):
                yield
        except (RedisError, TimeoutError) as error:
            _log.warning("The queue did not answer", extra={"job_id": job_id, "reason": str(error)})
