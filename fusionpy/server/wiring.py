"""Builds the front end's state and connects its parts."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Mapping

from fusionpy._native.state import clients as native_clients
from fusionpy._native.state import conflicts, fair_shares
from fusionpy.admin.clients import host_of
from fusionpy.audit.log import AuditLog
from fusionpy.config import Config
from fusionpy.exports.homes.serving import Homes
from fusionpy.identity.host_names import HostNames
from fusionpy.identity.name_service import NameService
from fusionpy.nfs4.callbacks import Callbacks
from fusionpy.nfs4.junctions import announce_changes
from fusionpy.nfs4.recalls import Recalls
from fusionpy.nfs4.revoking import release_all
from fusionpy.nfs4.service import Service
from fusionpy.nfs4.trunking import Trunking
from fusionpy.nfs4.unlinked import UnlinkedFiles
from fusionpy.rpc.kerberos import Authenticator
from fusionpy.rpc.listeners import Peer
from fusionpy.rpc.tls import TlsSessions
from fusionpy.server.budget import Budget
from fusionpy.server.periodic import forget_idle_clients
from fusionpy.snapshots.keeper import Keeper
from fusionpy.state import clean_shutdown, summaries
from fusionpy.state.clients import MAX_STATES_PER_CLIENT, Client, ClientTable
from fusionpy.state.grace import Grace
from fusionpy.state.locks import LockTable
from fusionpy.state.recovery import RecoveryRecords
from fusionpy.state.store import Store
from fusionpy.vfs.hidden_links import HiddenLinks
from fusionpy.vfs.locks import LockDescriptors
from fusionpy.vfs.mount_watcher import MountWatcher
from fusionpy.vfs.tree import Served
from fusionpy.vfs.watcher import most_watches
from fusionpy.vfs.workers import Workers

logger = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def running_service(
    config: Config,
    store: Store,
    served: Served,
    mounts: MountWatcher,
    budget: Budget,
    peers: Mapping[int, Peer],
    trunking: Trunking,
    name_service: NameService,
    host_names: HostNames,
    authenticator: Authenticator | None,
    tls: TlsSessions,
    audit: AuditLog,
) -> AsyncIterator[Service]:
    recorded = await asyncio.to_thread(store.clients)
    workers = Workers(config.threads.metadata)
    clients = ClientTable(config.lease, store.boot_count)
    locks = LockTable(clients)
    summarised = await asyncio.to_thread(summaries.take, store.directory, store.boot_count, recorded)
    held = await asyncio.to_thread(clean_shutdown.take, store.directory, store.boot_count) or summarised
    grace_seconds = config.grace or config.lease
    grace = Grace(
        recorded,
        time.monotonic(),
        grace_seconds,
        lambda absent: _end_grace(service, absent),
        held,
        lambda held: _leaves_room(budget, held),
    )
    callbacks = Callbacks(clients, peers)
    recalls = Recalls(clients, callbacks)
    service = Service(
        identity=b"fusionpy-" + store.server_id.hex().encode(),
        name_service=name_service,
        host_names=host_names,
        clients=clients,
        workers=workers,
        data_workers=Workers(config.threads.data),
        peers=peers,
        trunking=trunking,
        authenticator=authenticator,
        tls=tls,
        grace=grace,
        records=RecoveryRecords(store, recorded),
        summaries=summaries.Summaries(store.directory, store.boot_count, clients, locks),
        callbacks=callbacks,
        recalls=recalls,
        unlinked=UnlinkedFiles(HiddenLinks(store.server_id), grace, workers, budget.removed_in_grace),
        homes=Homes(store.server_id),
        snapshots=Keeper(lambda: served.roots, workers, recalls.take_back_writes),
        mounts=mounts,
        locks=locks,
        lock_descriptors=LockDescriptors(workers),
        audit=audit,
    )
    clients.on_confirmed = lambda client: audit.introduce(client.id, host_of(client.owner))
    clients.on_removing_confirmed = lambda client: release_all(service, client)
    clients.on_confirmed_removed = lambda client: _forget(service, client)
    native_clients.set_limits(budget.for_state, MAX_STATES_PER_CLIENT)
    # A delegated file takes a watch as well as a descriptor.
    fair_shares.set_pool(min(budget.for_state, most_watches()))
    conflicts.set_lease(config.lease)
    conflicts.set_grace(grace.is_on)
    if grace.is_on:
        logger.info("waiting up to %d s for %d clients to reclaim their state", grace_seconds, len(recorded))
    try:
        service.recalls.start()
        await service.unlinked.load(served.roots)
        await service.homes.prepare(served.roots)
        service.homes.adopt(served.roots)
        service.homes.keep_quotas(served)
        announce_changes(workers, {}, served.roots)
        yield service
    finally:
        barriers = clean_shutdown.barriers_of(clients, service.locks)
        counts = native_clients.counters()
        held = grace.add_awaited(clean_shutdown.Held(barriers, counts["open_files"], counts["lock_descriptors"]))
        await asyncio.to_thread(clean_shutdown.leave, store.directory, store.boot_count, held)
        await _close(service, served)
        service.recalls.watcher.close()


def _leaves_room(budget: Budget, held: clean_shutdown.Held) -> bool:
    """For all that may be reclaimed, with a margin for the opens and locks that are under way."""
    in_use = sum(native_clients.counters().values())
    return in_use + held.open_files + held.lock_descriptors < budget.for_state // 2


def _forget(service: Service, client: Client) -> None:
    service.grace.stop_waiting_for(client)
    service.audit.forget(client.id)


def _end_grace(service: Service, absent: set[bytes]) -> None:
    # Others may now take what they held, so they must not reclaim it after another restart.
    for owner in absent:
        service.records.discard(owner)
    conflicts.set_grace(False)
    service.unlinked.review_all()
    logger.info("the grace period is over%s", f"; {len(absent)} clients did not come back" if absent else "")


async def _close(service: Service, served: Served) -> None:
    """The records and the hidden links are closed first, so that they outlast the state in memory."""
    await service.snapshots.close()
    await service.summaries.close()
    forget_idle_clients(service)
    service.clients.on_confirmed_removed = lambda client: None
    for part in (service.records, service.unlinked, service.homes, service.recalls, service.callbacks):
        await part.close()
    for client in service.clients:
        service.clients.remove(client)
    # Only now, since a delegation of an export's root would hold it up.
    await service.unlinked.tidy(served.roots.values())
    await asyncio.to_thread(service.workers.close)
    await asyncio.to_thread(service.data_workers.close)
    await asyncio.to_thread(service.trunking.close)
