"""The Samba of a running server: it follows the exports, and is started again if it ends."""

import asyncio
import contextlib
import functools
import os
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import psutil

from fusionpy.audit.log import AuditLog
from fusionpy.background import Background
from fusionpy.blocking import for_loop, start_thread
from fusionpy.config import Config
from fusionpy.errors import Fault, StartupError, printable
from fusionpy.logs import throttled_logger
from fusionpy.problems import Problem
from fusionpy.rpc.admission import Address, Network
from fusionpy.smb import configuration, domain, fixed_umask, host, programs, versions
from fusionpy.smb.auditing import Auditor
from fusionpy.smb.daemon import OPTIONS, Daemon, end, is_alive
from fusionpy.smb.directories import Directories
from fusionpy.smb.gate import Visitor, open_gate
from fusionpy.smb.shares import Share, is_wanted, plan_shares
from fusionpy.smb.versions_reading import Snapshots
from fusionpy.vfs.layout import ServedExport
from fusionpy.vfs.tree import Roots

logger = throttled_logger(__name__)

_RETRY_SECONDS = 2
# Well within the time that a cluster gives the whole server.
_START_SECONDS = 15
_POLL_SECONDS = 0.1

# Gives a visitor a home in the share's export, if one is due.
HomeMaker = Callable[[Share, Visitor], Awaitable[None]]


@dataclass
class Connection:
    """What the gate has admitted on it."""

    address: Address
    since: float = field(default_factory=time.monotonic)
    uids: set[int] = field(default_factory=set)
    share_keys: set[str] = field(default_factory=set)


class Samba:
    """It does nothing, and needs no Samba on the host, while no export is shared."""

    def __init__(
        self,
        state_dir: str,
        make_home: HomeMaker,
        is_in_grace: Callable[[], bool],
        audit: AuditLog,
        roots: Callable[[], Roots],
    ) -> None:
        self._state_dir = state_dir
        self._make_home, self._is_in_grace = make_home, is_in_grace
        self._audit, self._roots = audit, roots
        # By key.
        self.shares: dict[str, Share] = {}
        # By the export's path.
        self.refused: dict[str, Fault] = {}
        # Why it is not running, if it should be.
        self.failure: str | None = None
        self._connections: dict[psutil.Process, Connection] = {}
        # By uid, the processes in which a user who has been removed may still be signed in.
        self._signed_out: dict[int, set[psutil.Process]] = {}
        self._daemons: list[Daemon] = []
        self._running: contextlib.AsyncExitStack | None = None
        self._background = Background()
        self._turn = asyncio.Lock()
        self._config_text = ""

    async def start(self, config: Config, exports: Sequence[ServedExport], admitted: Sequence[Network | str]) -> None:
        """As `follow`. NFS never depends on Samba, so a start that is slow goes on afterwards."""
        self._settings = config, exports, admitted
        if is_wanted(config):
            self.failure = "Samba is still starting; wait, or see the log"
            await asyncio.wait([self._background.start(self._apply())], timeout=_START_SECONDS)
        self._background.start(self._keep_running())

    async def follow(self, config: Config, exports: Sequence[ServedExport], admitted: Sequence[Network | str]) -> None:
        """Afterwards nobody is connected whom these shut out. If Samba cannot serve them, `failure` says why."""
        self._settings = config, exports, admitted
        if is_wanted(config) or self._running or self.refused or self.failure:
            await self._apply()

    async def close(self) -> None:
        await self._background.close()
        await self._stop()

    def connections(self) -> dict[psutil.Process, Connection]:
        """By the smbd that serves each."""
        self._connections = {process: each for process, each in self._connections.items() if is_alive(process)}
        return self._connections

    async def disconnect(self, uid: int) -> None:
        """A session that has yet to open a share is not known, and will be refused."""
        self._signed_out[uid] = set(await asyncio.to_thread(psutil.Process().children, recursive=True))
        await end([process for process, each in self.connections().items() if uid in each.uids])

    def problems(self) -> list[Problem]:
        problems = [
            Problem("smb", path, "refused", printable(fault.cause), printable(fault.remedy))
            for path, fault in self.refused.items()
        ]
        if self.failure:
            cause, _, remedy = self.failure.partition("; ")
            problems.append(Problem("smb", "Samba", "failed", cause, remedy or "see the server's log"))
        return problems

    async def probe(self, seconds: float) -> list[Problem]:
        """Whether the daemons that should be running answer."""

        def ping(name: str) -> None:
            programs.run(
                programs.command("smbcontrol", self.directories, f"--timeout={max(1, int(seconds))}", name, "ping")
            )

        names = [] if self.failure else [daemon.name for daemon in self._daemons]
        pings = [for_loop(start_thread("health", functools.partial(ping, name))) for name in names]
        for name, failure in zip(names, await asyncio.gather(*pings, return_exceptions=True), strict=True):
            if failure:
                return [Problem("smb", "Samba", "hung", f"{name} does not answer", "kill it, and another is started")]
        return []

    async def _keep_running(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            if self.failure or self._ended():
                await self._apply()
            if known := list(self._connections):
                for process in await asyncio.to_thread(_ended_among, known):
                    self._connections.pop(process, None)

    def _ended(self) -> list[str]:
        return [daemon.name for daemon in self._daemons if daemon.has_ended]

    async def _apply(self) -> None:
        async with self._turn:
            if ended := self._ended():
                self.failure = f"{ended[0]} has ended"
                logger.error("%s, and is started again", self.failure)
                await self._stop()
            try:
                await self._serve(*self._settings)
                self.failure = None
            except Exception as error:
                # Whatever the cause, the earlier settings must not stay in force.
                await self._stop()
                if self.failure != (cause := printable(str(error)).removeprefix("smb: ")):
                    logger.error("no SMB: %s", cause, exc_info=not isinstance(error, StartupError | OSError))
                self.failure = cause

    async def _serve(self, config: Config, exports: Sequence[ServedExport], admitted: Sequence[Network | str]) -> None:
        shares, refused = await asyncio.to_thread(plan_shares, config, exports, admitted)
        for path, fault in refused.items():
            if self.refused.get(path) != fault:
                logger.error("not sharing %s by SMB: %s", printable(path), printable(str(fault)))
        self.refused = refused
        if not shares:
            await self._stop()
            return
        if is_new := self._running is None:
            await self._open(config)
        networks = [each for each in admitted if not isinstance(each, str)]
        text, self.shares = await asyncio.to_thread(self._write, config, shares, networks)
        if is_new:
            await self._start_daemons(config)
        elif text != self._config_text:
            self._daemons[-1].reload()
        self._config_text = text
        await end([process for process, each in self.connections().items() if not self._may_stay(each)])

    async def _open(self, config: Config) -> None:
        self.directories = await asyncio.to_thread(Directories, self._state_dir)
        await asyncio.to_thread(host.check_port, config)
        await asyncio.to_thread(host.check_installed, config)
        if config.smb.domain:
            await asyncio.to_thread(domain.check_joined, config.smb, self.directories)
        self._running = running = contextlib.AsyncExitStack()
        running.push_async_callback(asyncio.to_thread, self.directories.remove)
        running.push_async_callback(self._end_helpers)
        await self._end_helpers()
        await asyncio.to_thread(self.directories.make)
        running.callback((await open_gate(self.directories.gate, self._is_own, self._admits)).close)
        self._auditor = running.enter_context(contextlib.closing(Auditor(self._audit)))
        snapshots = Snapshots(self._roots, self._is_own, self._auditor)
        await running.enter_async_context(versions.showing(snapshots, self.directories))

    def _write(self, config: Config, shares: list[Share], admitted: list[Network]) -> tuple[str, dict[str, Share]]:
        sections = {"global": configuration.global_parameters(config, admitted, self.directories)}
        by_key = {}
        for share in shares:
            parameters = configuration.share_parameters(share, self.directories)
            parameters |= self._auditor.parameters_for(share.export)
            key, sections[share.name] = configuration.share_section(share, parameters, self.directories)
            by_key[key] = share
        text = configuration.render(sections)
        self.directories.write_config(text)
        return text, by_key

    async def _start_daemons(self, config: Config) -> None:
        prefix: list[str] = []

        async def start(name: str, is_ready: Callable[[int], bool], auditor: Auditor | None = None) -> None:
            command = await asyncio.to_thread(programs.command, name, self.directories, *OPTIONS)
            self._daemons.append(await Daemon.start(name, [*prefix, *command], is_ready, auditor))

        if config.smb.domain:
            prefix, socket_path = await asyncio.to_thread(domain.isolate, self.directories)
            await start("winbindd", lambda pid: domain.is_answering(socket_path))
        prefix = [*prefix, sys.executable, "-IS", fixed_umask.__file__]
        await start("smbd", functools.partial(host.is_listening, config), self._auditor)

    async def _stop(self) -> None:
        self.shares = {}
        while self._daemons:
            await self._daemons[-1].stop()
            self._daemons.pop()
        if running := self._running:
            self._running = None
            await running.aclose()

    async def _end_helpers(self) -> None:
        await end(await asyncio.to_thread(host.helpers_of, self.directories))

    def _is_own(self, pid: int) -> bool:
        return any(daemon.has(pid) for daemon in self._daemons)

    def _may_stay(self, connection: Connection) -> bool:
        return all(self._serves(key, connection.address) for key in connection.share_keys)

    def _serves(self, key: str, address: Address) -> bool:
        return key in self.shares and any(address in network for network in self.shares[key].networks)

    async def _is_in_place(self, export: ServedExport) -> bool:
        """Samba goes by the path, while NFS keeps the directory that it opened."""
        root = self._roots().get(export)
        if root is not None and await asyncio.to_thread(os.path.samefile, export.source, root.path):
            return True
        logger.warning("refused an SMB client: %s has changed since the last reload", printable(export.path))
        return False

    async def _admits(self, visitor: Visitor, key: str) -> bool:
        """An smbd that has not yet read the latest configuration brings a key that is no longer known."""
        # The kernel does not yet hold the locks that NFS clients will reclaim.
        while self._is_in_grace() and is_alive(visitor.process):
            await asyncio.sleep(_POLL_SECONDS)
        if key in self.shares and not await self._is_in_place(self.shares[key].export):
            return False
        if not self._serves(key, visitor.address) or visitor.process in self._signed_out.get(visitor.uid, ()):
            return False
        share = self.shares[key]
        if visitor.uid == 0 or (share.squashes_root and 0 in visitor.groups):
            logger.warning(
                "refused uid %d at %s the share %s: SMB cannot squash user 0 or group 0",
                *(visitor.uid, visitor.address, share.name),
            )
            return False
        connection = self._connections.setdefault(visitor.process, Connection(visitor.address))
        connection.uids.add(visitor.uid)
        connection.share_keys.add(key)
        if share.export.homes and not share.read_only:
            await self._make_home(share, visitor)
        return True


def _ended_among(processes: list[psutil.Process]) -> list[psutil.Process]:
    return [process for process in processes if not is_alive(process)]
