"""Starts the server's parts in order, and stops them in reverse."""

import asyncio
import contextlib
import fcntl
import os
import threading
import time
from pathlib import Path
from typing import Self

import fusionpy
from fusionpy._native.nfs4 import verifiers
from fusionpy._native.observe import counters
from fusionpy._native.transport import threads, verbs_devices
from fusionpy._native.vfs import change_attribute, credentials, durability, eviction, files, handles, pools, windows
from fusionpy.admin import control
from fusionpy.admin.usage import recording_usage
from fusionpy.admin.watching import watching
from fusionpy.audit.log import AuditLog, running_audit
from fusionpy.background import Background
from fusionpy.blocking import for_loop, start_thread
from fusionpy.config import Config
from fusionpy.errors import StartupError, printable
from fusionpy.exports.limits import enforcing_limits
from fusionpy.identity.host_names import HostNames, names_in
from fusionpy.identity.name_service import open_name_service
from fusionpy.logs import unthrottled_logger
from fusionpy.nfs4 import lock_waiters, room, table
from fusionpy.nfs4.dispatcher import FrontEnd
from fusionpy.nfs4.refusals import report_refusals
from fusionpy.nfs4.trunking import Trunking
from fusionpy.rpc.admission import Admission, parse_address
from fusionpy.rpc.arrivals import Arrivals
from fusionpy.rpc.kerberos import authenticating
from fusionpy.rpc.listeners import Endpoint, Listeners, Peer
from fusionpy.rpc.tls import TlsSessions, read_credentials
from fusionpy.server import budget, endpoints, hot_memory, mounts, periodic, placement, preflight, volumes
from fusionpy.server.commands import commands_for
from fusionpy.server.facts import Process
from fusionpy.server.reloading import Changes, Reloader
from fusionpy.server.sharing import samba_for
from fusionpy.server.viewing import view_of
from fusionpy.server.wiring import running_service
from fusionpy.state.store import Store
from fusionpy.vfs.layout import lay_out
from fusionpy.vfs.mount_watcher import MountWatcher
from fusionpy.vfs.replay_logs import ReplayLogs
from fusionpy.vfs.tree import Served
from fusionpy.xdr.constants import ConnectionEvent

logger = unthrottled_logger(__name__)

# How long a stopping server waits for clients to take their replies.
_DRAIN_SECONDS = 10
_POLL_SECONDS = 0.01
_USUAL_DESCRIPTORS = 1 << 18

# The native tables belong to the process.
_running = threading.Lock()


class Server:
    """Serves inside `async with`. The running loop is its front end. One runs in a process at a time."""

    def __init__(self, config: Config, *, config_file: Path | None = None) -> None:
        """`config_file` is what `fusionpy reload` reads."""
        self.config = config
        self._config_file = config_file and config_file.absolute()
        self._reloader: Reloader | None = None
        self._endpoints: list[Endpoint] = []
        self._rdma_gaps: list[endpoints.RdmaGap] = []
        # By id, with those that a reload has removed, whose usage may be still to collect.
        self._export_paths: dict[int, bytes] = {}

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

    async def reload(self, config: Config | None = None) -> Changes:
        """Take on these settings, or else those in the file. After a StartupError nothing has changed."""
        if self._reloader is None:
            raise StartupError("the server has not started")
        try:
            changes = await (self._reloader.reload(config) if config else self._reloader.reread(self._config_file))
        except StartupError as error:
            logger.error("not reloaded: %s", printable(str(error)))
            raise
        logger.info("reloaded: %s", printable(str(changes)))
        return changes

    async def _start(self, started: contextlib.AsyncExitStack) -> None:
        config = self.config
        preflight.check_capabilities()
        # This thread accepts RDMA connections.
        started.enter_context(credentials.pinned_identity())
        await for_loop(start_thread("umask", preflight.check_umask))
        admission = Admission(config.bind, config.allow)
        await asyncio.to_thread(preflight.check_paths, config)
        descriptors = budget.share_out(preflight.raise_limits(), config.threads)
        authenticator = await started.enter_async_context(authenticating(config.kerberos))
        peers: dict[int, Peer] = {}
        tls = TlsSessions(peers)
        tls.use(await read_credentials(config.tls))
        started.callback(tls.use, None)
        store = await asyncio.to_thread(Store, Path(config.state_dir))
        started.callback(store.close)
        if store.was_restored:
            logger.warning(
                "the state directory %s is a restored copy, which cannot tell who holds what now: clients keep their"
                " mounts and open their files again, but any locks that they held are lost",
                printable(config.state_dir),
            )
        watcher = started.enter_context(contextlib.closing(await asyncio.to_thread(MountWatcher, config)))
        await self._start_files(started, store, descriptors)
        await asyncio.to_thread(mounts.remember, self._served.roots, config.state_dir)

        admission.warn_of_unreachable_rules(config.exports)
        host_names = HostNames(
            config, lambda: {parse_address(each) for each in {peer.address for peer in peers.values()}}
        )
        await host_names.load()
        started.push_async_callback(host_names.close)
        host_names.use(names_in(config))
        self._arrivals = Arrivals(admission, host_names, peers, descriptors.connections)
        self._listeners = Listeners(peers, self._arrivals.receive)
        name_service = await started.enter_async_context(
            open_name_service(config.identity, config.kerberos is not None, config.state_dir)
        )
        audit = await started.enter_async_context(running_audit())
        await audit.cover(config.audit, self._served.roots)
        trunking = Trunking(self._served, self._listeners, self._arrivals)
        replay_logs = ReplayLogs(Path(config.state_dir), store.server_id, config.lease)
        started.push_async_callback(replay_logs.tidy, self._served)
        self._service = await started.enter_async_context(
            running_service(
                config,
                store,
                self._served,
                watcher,
                descriptors,
                peers,
                trunking,
                name_service,
                host_names,
                authenticator,
                tls,
                audit,
            )
        )
        await started.enter_async_context(replay_logs.in_use(self._served, self._service.workers, store.handle_key))
        limits = await started.enter_async_context(enforcing_limits(config, name_service))
        front_end = FrontEnd(self._service, self._on_message)
        front_end.start()
        started.callback(front_end.stop)
        self._samba = samba_for(config, self._service, self._served)
        view = view_of(lambda: self.config, self._service, self._served, self._listeners, self._arrivals, self._samba)
        counters.start(config.metrics is not None)
        started.callback(counters.stop)
        usage = await started.enter_async_context(recording_usage(view, self._export_paths))
        await self._start_threads(started, descriptors)

        started.push_async_callback(self._arrivals.close)
        started.callback(self._listeners.close)
        self._rdma_gaps = await asyncio.to_thread(endpoints.open_all, config, self._listeners)
        self._endpoints = self._listeners.endpoints
        self._listeners.start()
        await started.enter_async_context(endpoints.kept_open(config, self._listeners))
        started.push_async_callback(self._samba.close)
        await self._samba.start(config, list(self._served.roots), admission.entries)
        self._reloader = Reloader(self, self._served, self._service, limits, self._arrivals, replay_logs, self._samba)
        host_names.changing = self._reloader.renaming
        commands = commands_for(view, self._service, limits, self.reload)
        commands |= await started.enter_async_context(watching(view, usage, fusionpy.__version__))
        await started.enter_async_context(control.answering(config.state_dir, commands))
        started.push_async_callback(self._reloader.close)
        background = Background()
        started.push_async_callback(background.close)
        for task in (
            periodic.keep_time(self._service),
            periodic.keep_summaries(self._service),
            periodic.keep_delegations_protected(self._service),
            room.keep_shares_fair(self._service),
            periodic.report_native_faults(),
            periodic.give_back_memory(),
            periodic.remove_idle_watches(),
            lock_waiters.attend_to_waiters(self._service),
            lock_waiters.attend_to_local_waiters(self._service),
            report_refusals(self._served, host_names.describe),
            host_names.keep_fresh(),
            tls.keep_reminding(),
            watcher.follow(lambda: self.config, self._reloader.follow_mounts),
            self._service.snapshots.keep(),
            replay_logs.keep(self._served),
            volumes.close_idle_files(self._service),
            volumes.prepare_for_full_volumes(self._service, self._served),
            volumes.leave_unexported(self._served),
            volumes.report_failed_volumes(self._served),
            volumes.isolate_stuck_volumes(self._service, self._served),
        ):
            background.start(task)
        started.push_async_callback(self._service.recalls.collect_unused)

    async def _start_files(self, started: contextlib.AsyncExitStack, store: Store, share: budget.Budget) -> None:
        _grow_descriptor_table(min(share.for_files, _USUAL_DESCRIPTORS))
        files.set_descriptor_budget(share.for_files)
        handles.set_key(store.handle_key)
        durability.renew_write_verifier()
        verifiers.note_start()
        table.publish()
        _watch_for_local_changes()
        started.callback(change_attribute.stop)
        started.push_async_callback(asyncio.to_thread, eviction.close_all)

        def export_id(path: bytes, root_handle: bytes) -> int:
            number = store.export_id(path, root_handle)
            self._export_paths[number] = path
            return number

        self._served = Served(self.config.lease, export_id)
        started.callback(self._served.close)
        layout = await asyncio.to_thread(lay_out, self.config)
        self._served.publish(await asyncio.to_thread(self._served.draft, layout, self.config.referrals))

    async def _start_threads(self, started: contextlib.AsyncExitStack, share: budget.Budget) -> None:
        sizes = self.config.threads
        places = await asyncio.to_thread(placement.plan, sizes.protocol, os.sched_getaffinity(0))
        near_cores = frozenset(core for place in places if place for core in place.cores)
        has_rdma = bool(await asyncio.to_thread(verbs_devices.refresh))
        windows.set_bound(await asyncio.to_thread(lambda: hot_memory.bound(self.config, Process.this_one())))
        started.push_async_callback(_stop_threads, self._service.audit)
        try:
            pools.start(sizes.data, sizes.metadata, near_cores)
            threads.start(places, share.pipes_per_thread, sizes.copiers, sizes.large_buffers, has_rdma)
        except OSError as error:
            raise StartupError(f"cannot start the threads: {error.strerror}; configure fewer") from error

    def _on_message(self, connection_id: int, event: int, message: bytes) -> None:
        match event:
            case ConnectionEvent.CALLBACK_REPLY:
                self._service.callbacks.on_reply(connection_id, message)
            case ConnectionEvent.TLS_BEGUN:
                self._service.tls.on_begun(connection_id, message)
            case ConnectionEvent.TLS_FAILED:
                self._service.tls.on_failed(connection_id, message)
            case ConnectionEvent.CLOSED:
                self._listeners.forget(connection_id)
                self._service.tls.forget(connection_id)
                self._service.callbacks.on_closed(connection_id)


def _watch_for_local_changes() -> None:
    try:
        change_attribute.start()
    except OSError as error:
        logger.warning(
            "clients will drop their caches after their own changes: inotify failed (%s);"
            " raise fs.inotify.max_user_instances",
            error.strerror,
        )


def _grow_descriptor_table(size: int) -> None:
    """Each doubling stalls every thread that opens a file for milliseconds, so get it over with."""
    with open(os.devnull) as anything:
        os.close(fcntl.fcntl(anything, fcntl.F_DUPFD_CLOEXEC, size))


async def _stop_threads(audit: AuditLog) -> None:
    threads.drain()
    deadline = time.monotonic() + _DRAIN_SECONDS
    while threads.counters()["connections"] and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    threads.close_connections()
    audit.abandon_replies()
    await asyncio.to_thread(threads.join)
    await asyncio.to_thread(pools.stop)
    verbs_devices.release_all()
    threads.release()
