"""Runs the application on uvicorn until SIGTERM or SIGINT."""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable

import uvicorn

from service.api.app import create_app
from service.api.services import Services
from service.api.settings import ApiSettings
from service.process import machine
from service.store.store import open_store

_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, release_waiters: Callable[[], None]) -> None:
        super().__init__(config)
        self._release_waiters = release_waiters

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._release_waiters()  # Or uvicorn would sit out their `wait`.
        await super().shutdown(sockets)


async def run_server(settings: ApiSettings, listener: socket.socket) -> None:
    sys.setswitchinterval(0.001)  # The event loop must not wait long for a thread's GIL.
    app = create_app()
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    async with open_store(settings.redis_url, settings.storage) as store:
        services = app.state.services = Services(settings, store)
        chores = [store.watch.listen(), store.keep_up(), services.close_idle_models()]
        tasks = [asyncio.create_task(chore) for chore in chores]
        machine.calm_garbage_collector()
        _log.info("Listening", extra={"url": machine.url_of(listener)})
        try:
            await _Server(config, store.watch.close).serve([listener])
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
