"""Gives a running server new settings: all of them or, if any has a fault, none."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import msgspec

from fusionpy._native.transport import threads
from fusionpy.config import Config, Threads
from fusionpy.config.file import ConfigFile
from fusionpy.errors import StartupError, printable
from fusionpy.exports.limits import Limits
from fusionpy.identity.host_names import names_in
from fusionpy.logs import unthrottled_logger
from fusionpy.nfs4.junctions import announce_changes
from fusionpy.nfs4.revoking import revoke_outside
from fusionpy.nfs4.service import Service
from fusionpy.rpc.admission import Address, Admission, parse_address
from fusionpy.rpc.arrivals import Arrivals
from fusionpy.rpc.tls import read_credentials
from fusionpy.server import mounts, preflight
from fusionpy.server.offers import Offers
from fusionpy.smb.samba import Samba
from fusionpy.vfs.layout import Layout, lay_out
from fusionpy.vfs.replay_logs import ReplayLogs
from fusionpy.vfs.tree import Served
from fusionpy.xdr.constants import StateKind

logger = unthrottled_logger(__name__)

_LIVE_SETTINGS = frozenset({"exports", "allow", "limits", "referrals", "tls"})
_TURN_SECONDS = 30


@dataclass(frozen=True)
class Changes:
    """The first three hold the paths of exports, and the last the keys of other settings."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    settings: list[str]

    def __str__(self) -> str:
        parts = {"added": self.added, "changed": self.changed + self.settings, "removed": self.removed}
        return "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names) or "nothing changed"


def _lay_out_checked(config: Config) -> Layout:
    preflight.check_paths(config)
    return lay_out(config)


class Configured(Protocol):
    config: Config


@dataclass
class Reloader:
    server: Configured
    served: Served
    service: Service
    limits: Limits
    arrivals: Arrivals
    replay_logs: ReplayLogs
    samba: Samba
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    _is_closed: bool = False
    _default_threads: Threads = field(default_factory=Threads)

    async def reload(self, new: Config) -> Changes:
        """Raises StartupError. Threads do part of the work, so once begun it goes on even if it is cancelled."""
        return await asyncio.shield(self._in_turn(lambda: self._reload(new)))

    async def reread(self, path: Path | None) -> Changes:
        """The file is read in turn too, so that an older text never follows a newer."""
        if path is None:
            raise StartupError("the server has no file to read again; start it with --config FILE")

        async def reload_file() -> Changes:
            file = await asyncio.to_thread(ConfigFile, path)
            with file.naming_lines():
                return await self._reload(file.config)

        return await asyncio.shield(self._in_turn(reload_file))

    async def follow_mounts(self) -> None:
        """Raises StartupError."""
        changes = await asyncio.shield(self._in_turn(lambda: self._reload(self.server.config, self._lay_out_again)))
        if changes.added or changes.changed or changes.removed:
            logger.info("the mounts have changed: %s", printable(str(changes)))

    @contextlib.contextmanager
    def renaming(self, address: Address) -> Iterator[None]:
        """Surrounds a change of the names that hold an address, which is to its clients as a reload would be."""
        service = self.service
        offers = Offers({root.export_id: export for export, root in self.served.roots.items()}, self.arrivals.admission)
        addresses = {client: client.addresses(service.peers) for client in service.clients}
        before = {
            each: offers.made_to(own, each.xprtsec)
            for each, own in addresses.items()
            if address in map(parse_address, own)
        }
        yield
        self._close_unadmitted()
        if any(offers.made_to(addresses[client], client.xprtsec) != offered for client, offered in before.items()):
            announce_changes(service.workers, {}, self.served.roots)
        for client, offered in before.items():
            lost = offered - offers.made_to(addresses[client], client.xprtsec)
            revoke_outside(service, client, {root.export_id for root in self.served.roots.values()} - lost)
            for delegation in client.native.states(StateKind.DELEGATION):
                service.recalls.recall(delegation)

    async def close(self) -> None:
        async with self._turn:
            self._is_closed = True

    async def _in_turn(self, work: Callable[[], Awaitable[Changes]]) -> Changes:
        try:
            async with asyncio.timeout(_TURN_SECONDS):
                await self._turn.acquire()
        except TimeoutError:
            raise StartupError("an earlier reload is still waiting for a volume; see fusionpy health") from None
        try:
            if self._is_closed:
                raise StartupError("the server is stopping")
            return await work()
        finally:
            self.served.retire_unused()
            self._turn.release()

    def _lay_out_again(self, config: Config) -> Layout:
        """Waits. Only a reload may give an export another directory, and no faulty one may hold up the rest."""
        unfit = preflight.unfit_exports(config)
        for error in unfit.values():
            logger.error("%s", error)
        return lay_out(config, self.served.roots, unfit)

    async def _reload(self, new: Config, make_layout: Callable[[Config], Layout] = _lay_out_checked) -> Changes:
        old, service = self.server.config, self.service
        new = msgspec.structs.replace(new, threads=self._threads_meant(new.threads))
        settings = self._changed_settings(new)
        layout = await asyncio.to_thread(make_layout, new)
        # A change of the mounts may come while the files are being replaced.
        credentials = service.tls.credentials if make_layout == self._lay_out_again else await read_credentials(new.tls)
        if (has_new_credentials := credentials != service.tls.credentials) and "tls" not in settings:
            settings.append("tls")
        # By default it follows the interfaces, and one that has come or gone since must not change who may connect.
        admission = self.arrivals.admission
        if new.allow != old.allow:
            admission = await asyncio.to_thread(Admission, new.bind, new.allow)
        tree = await asyncio.to_thread(self.served.draft, layout, new.referrals)
        earlier = {export.path: (export, root.export_id) for export, root in self.served.roots.items()}
        fresh = {
            export: root for export, root in tree.roots.items() if earlier.get(export.path) != (export, root.export_id)
        }
        exports = {root.export_id: export for export, root in tree.roots.items()}
        is_same_admission = admission is self.arrivals.admission
        affected = {
            number: export
            for export, number in earlier.values()
            if not (is_same_admission and exports.get(number) == export)
        }
        before = await asyncio.to_thread(Offers, affected, self.arrivals.admission)
        after = await asyncio.to_thread(
            Offers, {key: exports[key] for key in affected.keys() & exports.keys()}, admission
        )
        await asyncio.to_thread(admission.warn_of_unreachable_rules, new.exports)
        await service.homes.prepare(fresh)
        await self.replay_logs.follow(tree.roots)
        await self.limits.expect(new.limits)
        await service.host_names.expect(names_in(new))
        service.recalls.watcher.withhold()
        try:
            # While their holders can still hand in their opens and locks under the old rules.
            await service.recalls.take_back_writes(affected.keys() & exports.keys())
            # Last, since the log cannot take back what it has recorded.
            await service.audit.cover(new.audit, tree.roots)
        finally:
            # A call that is granted one before the new tree is published finds that out, or is recalled below.
            service.recalls.watcher.resume()

        # Nothing fails from here on, and nothing waits until all is in force.
        service.unlinked.follow(self.served.roots, fresh, set(exports))
        service.homes.adopt(fresh)
        if (
            fresh
            or len(earlier) != len(exports)
            or (new.referrals, tree.awaited) != (old.referrals, self.served.awaited)
        ):
            replaced = self.served.roots
            self.served.publish(tree)
            announce_changes(service.workers, replaced, tree.roots)
        self.server.config = new
        if has_new_credentials:
            service.tls.use(credentials)
        self.limits.follow(new)
        # Their connections, which tell their addresses, are about to close.
        addresses = {client: client.addresses(service.peers) for client in service.clients} if affected else {}
        self.arrivals.admission = admission
        if not is_same_admission:
            self._close_unadmitted()
        for client, own in addresses.items():
            # Only what it has lost counts: one of its addresses may have no connection just now, and so be unknown.
            withdrawn = before.made_to(own, client.xprtsec) - after.made_to(own, client.xprtsec)
            if lost := withdrawn | (affected.keys() - exports.keys()):
                revoke_outside(service, client, exports.keys() - lost)
            await asyncio.sleep(0)
        if has_new_credentials:
            await service.tls.close_untrusted()
        # A holder opens files without asking, so it would escape an export's new rules and its audit.
        if fresh:
            await service.recalls.recall_all({root.export_id for root in fresh.values()})
        service.host_names.use(names_in(new))
        await self.samba.follow(new, list(self.served.roots), admission.entries)
        await service.records.written()
        await asyncio.to_thread(mounts.remember, tree.roots, new.state_dir)
        return Changes(
            added=[export.path for export in fresh if export.path not in earlier],
            changed=[export.path for export in fresh if export.path in earlier],
            removed=sorted(earlier.keys() - {export.path for export in tree.roots}),
            settings=settings,
        )

    def _threads_meant(self, asked: Threads) -> Threads:
        """The defaults follow the usable cores, and a change of those is no change of the settings."""
        choices = map(msgspec.structs.astuple, (asked, Threads(), self.server.config.threads, self._default_threads))
        return Threads(
            *(
                running if (size, running) == (default, first_default) else size
                for size, default, running, first_default in zip(*choices, strict=True)
            )
        )

    def _changed_settings(self, new: Config) -> list[str]:
        """The keys of all but the exports. Refuses those that need a restart."""
        live = _LIVE_SETTINGS | {"audit"} if self.service.audit.can_adopt(new.audit) else _LIVE_SETTINGS
        changed = {
            setting.name: setting.encode_name
            for setting in msgspec.structs.fields(Config)
            if setting.name != "exports" and getattr(self.server.config, setting.name) != getattr(new, setting.name)
        }
        if fixed := [key for name, key in changed.items() if name not in live]:
            problem = f"{', '.join(fixed)}: cannot change while the server runs; undo that, or restart it"
            raise StartupError(problem, (fixed[0],))
        return list(changed.values())

    def _close_unadmitted(self) -> None:
        for connection_id, peer in self.service.peers.items():
            if not self.arrivals.admission.admits(peer.address, in_doubt=True):
                threads.disconnect(connection_id)
