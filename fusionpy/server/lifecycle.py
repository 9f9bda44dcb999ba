"""Starts the server's parts in order, and stops them in reverse."""

import asyncio
import contextlib
import fcntl
import itertools
import logging
import os
import threading
import time
from pathlib import Path
from typing import Self

from fusionpy._native.transport import threads, verbs, verbs_listener
from fusionpy._native.vfs import durability, eviction, exports, files, handles, pools
from fusionpy.config import Config
from fusionpy.errors import StartupError
from fusionpy.nfs import table
from fusionpy.nfs.front_end import FrontEnd
from fusionpy.nfs.service import Service
from fusionpy.rpc.admission import Admission
from fusionpy.rpc.listeners import Endpoint, Listeners
from fusionpy.server import budget, endpoints, preflight
from fusionpy.state.clients import ClientTable
from fusionpy.state.opens import OpenTable
from fusionpy.state.store import Store
from fusionpy.vfs import tree
from fusionpy.vfs.workers import Workers

logger = logging.getLogger(__name__)

# How long a stopping server waits for clients to take their replies.
_DRAIN_SECONDS = 10
_IDLE_FILE_SECONDS = 5
_POLL_SECONDS = 0.01

# The native tables belong to the process.
_running = threading.Lock()


class Server:
    """Serves inside `async with`. The running loop is its front end. One runs in a process at a time."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._endpoints: list[Endpoint] = []
        self._rdma_gaps: list[endpoints.RdmaGap] = []

    async def __aenter__(self) -> Self:
        if not _running.acquire(blocking=False):
            raise StartupError("a server is running in this process already")
        async with contextlib.AsyncExitStack() as started:
            started.callback(_running.release)
            await self._start(started)
            self._started = started.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._started.aclose()

    async def _start(self, started: contextlib.AsyncExitStack) -> None:
        config = self.config
        preflight.check_capabilities()
        await asyncio.to_thread(preflight.check_paths, config)
        descriptors = budget.share_out(preflight.raise_limits(), config.threads)
        store = await asyncio.to_thread(Store, Path(config.state_dir))
        started.callback(store.close)
        await self._start_files(started, store, descriptors)

        workers = Workers(config.threads.metadata)
        started.push_async_callback(asyncio.to_thread, workers.close)
        clients = ClientTable(config.lease, store.boot_count)
        started.callback(_remove_all, clients)
        service = Service(b"fusionpy-" + store.server_id.hex().encode(), clients, OpenTable(clients), workers)
        self._listeners = Listeners(Admission(config.bind, config.allow), descriptors.connections)
        front_end = FrontEnd(service, self._on_message)
        front_end.start()
        started.callback(front_end.stop)
        self._start_threads(started, descriptors)

        started.callback(self._listeners.close)
        self._rdma_gaps = await asyncio.to_thread(endpoints.open_all, config, self._listeners)
        self._endpoints = self._listeners.endpoints
        self._listeners.start()
        for chore in (_expire_leases(clients), _close_idle_files(), _report_native_faults()):
            started.callback(asyncio.create_task(chore).cancel)

    async def _start_files(self, started: contextlib.AsyncExitStack, store: Store, share: budget.Budget) -> None:
        _grow_descriptor_table(share.for_files)
        files.set_descriptor_budget(share.for_files)
        handles.set_key(store.handle_key)
        durability.renew_write_verifier()
        table.publish()
        # This also syncs what clients wrote and never committed.
        started.push_async_callback(asyncio.to_thread, eviction.evict_idle, 0)
        started.callback(exports.withdraw_tree)
        await asyncio.to_thread(tree.publish, self.config.exports, self.config.lease, store.export_id)

    def _start_threads(self, started: contextlib.AsyncExitStack, share: budget.Budget) -> None:
        started.push_async_callback(_stop_threads)
        try:
            pools.start(self.config.threads.data, self.config.threads.metadata)
            threads.start(self.config.threads.protocol, share.pipes_per_thread)
        except OSError as error:
            raise StartupError(f"cannot start the threads: {error.strerror}; configure fewer") from error

    def _on_message(self, connection_id: int, reply: bytes) -> None:
        if not reply:
            self._listeners.forget(connection_id)


def _grow_descriptor_table(size: int) -> None:
    """Each doubling stalls every thread that opens a file for milliseconds, so get it over with."""
    with open(os.devnull) as anything:
        os.close(fcntl.fcntl(anything, fcntl.F_DUPFD_CLOEXEC, size))


def _remove_all(clients: ClientTable) -> None:
    for client in clients:
        clients.remove(client)


async def _stop_threads() -> None:
    threads.drain()
    deadline = time.monotonic() + _DRAIN_SECONDS
    while threads.counters()["requests"] and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    threads.close_connections()
    await asyncio.to_thread(threads.join)
    await asyncio.to_thread(pools.stop)
    verbs_listener.release_devices()
    threads.release()


async def _expire_leases(clients: ClientTable) -> None:
    while True:
        await asyncio.sleep(1)
        clients.sweep(time.monotonic())


async def _close_idle_files() -> None:
    while True:
        await asyncio.sleep(1)
        await asyncio.to_thread(eviction.evict_idle, _IDLE_FILE_SECONDS)


async def _report_native_faults() -> None:
    """The native threads never log. They count, and this reports."""
    counts = (verbs.counters() | durability.counters() for _ in itertools.count())
    before = next(counts)
    while True:
        await asyncio.sleep(1)
        now = next(counts)
        if failed := now["rdma_failed_setups"] - before["rdma_failed_setups"]:
            cause = os.strerror(verbs.last_setup_errno())
            logger.error("%d RDMA connections could not be set up: %s; check ulimit -l", failed, cause)
        if failed := now["failed_syncs"] - before["failed_syncs"]:
            logger.error("%d syncs failed, so clients will resend what they can; check the disks", failed)
        before = now
