"""/metrics and /health, at the address of [metrics]."""

import asyncio
import contextlib
import errno
import json
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from fusionpy.admin.health import Health
from fusionpy.admin.metrics import ServerCollector
from fusionpy.admin.usage import UsageRecorder
from fusionpy.admin.view import View
from fusionpy.admin.web import Response, WebServer
from fusionpy.config.server import Metrics
from fusionpy.errors import StartupError
from fusionpy.rpc.listeners import bracketed

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_FRESH_SECONDS = 1
# After this a scrape gives the last result of the health check, so that a hung volume does not hide all the rest.
_HEALTH_TIMEOUT_SECONDS = 1
_BACKLOG = 64

_Result = TypeVar("_Result")


class _Shared(Generic[_Result]):
    """However many ask, the work runs once at a time and at most once a second."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, _Result]]) -> None:
        self._work = work
        self._task: asyncio.Task[_Result] | None = None
        self._ended_at = 0.0
        self.last: _Result | None = None

    def start(self) -> asyncio.Task[_Result]:
        if self._task is None or (self._task.done() and time.monotonic() - self._ended_at >= _FRESH_SECONDS):
            self._task = asyncio.create_task(self._run())
        return self._task

    async def get(self) -> _Result:
        return await asyncio.shield(self.start())

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> _Result:
        try:
            self.last = await self._work()
            return self.last
        finally:
            self._ended_at = time.monotonic()


@contextlib.asynccontextmanager
async def exporting(
    settings: Metrics, view: View, health: Health, usage: UsageRecorder, version: str
) -> AsyncIterator[list[dict[str, Any]]]:
    """Gives the addresses and ports on which it listens."""
    checks = _Shared(health.check)
    registry, process = CollectorRegistry(), CollectorRegistry()
    registry.register(ServerCollector(view, usage, version, lambda: checks.last))
    ProcessCollector(registry=process)

    async def metrics_page() -> Response:
        await asyncio.gather(asyncio.wait([checks.start()], timeout=_HEALTH_TIMEOUT_SECONDS), usage.refresh())
        # It counts the descriptors in /proc, of which there may be hundreds of thousands.
        of_process = await asyncio.to_thread(generate_latest, process)
        return Response(HTTPStatus.OK, generate_latest(registry) + of_process, _TEXT_FORMAT)

    async def health_page() -> Response:
        result = await checks.get()
        status = HTTPStatus.OK if result["healthy"] else HTTPStatus.SERVICE_UNAVAILABLE
        return Response(status, json.dumps(result).encode() + b"\n", "application/json")

    scrapes = _Shared(metrics_page)
    web = WebServer({b"/metrics": scrapes.get, b"/health": health_page})
    async with contextlib.AsyncExitStack() as parts:
        listeners = [parts.enter_context(_listen(address, settings.port)) for address in settings.bind]
        parts.callback(checks.close)
        parts.callback(scrapes.close)
        parts.push_async_callback(web.close)
        for listener in listeners:
            web.serve(listener)
        yield [
            {"address": address, "port": listener.getsockname()[1]}
            for address, listener in zip(settings.bind, listeners, strict=True)
        ]


def _listen(address: str, port: int) -> socket.socket:
    try:
        family, *_, where = socket.getaddrinfo(address, port, flags=socket.AI_NUMERICHOST)[0]
        return socket.create_server(where, family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        remedy = "give metrics.bind an address of this host"
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            remedy = "choose another metrics.port"
        raise StartupError(f"cannot listen on {bracketed(address)}:{port} (metrics): {cause}; {remedy}") from None
