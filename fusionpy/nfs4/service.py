"""What the front end's operations work with."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusionpy._native.nfs4.calls import Call
from fusionpy.audit.log import AuditLog
from fusionpy.exports.homes.serving import Homes
from fusionpy.identity.host_names import HostNames
from fusionpy.identity.name_service import NameService
from fusionpy.nfs4.callbacks import Callbacks
from fusionpy.nfs4.recalls import Recalls
from fusionpy.nfs4.trunking import Trunking
from fusionpy.nfs4.unlinked import UnlinkedFiles
from fusionpy.rpc.kerberos import Authenticator
from fusionpy.rpc.listeners import Peer
from fusionpy.rpc.tls import TlsSessions
from fusionpy.snapshots.keeper import Keeper
from fusionpy.state.clients import Client, ClientTable
from fusionpy.state.grace import Grace
from fusionpy.state.locks import LockTable
from fusionpy.state.recovery import RecoveryRecords
from fusionpy.state.summaries import Summaries
from fusionpy.vfs.locks import LockDescriptors
from fusionpy.vfs.mount_watcher import MountWatcher
from fusionpy.vfs.workers import Workers
from fusionpy.xdr.constants import Status


@dataclass(frozen=True, slots=True)
class Service:
    # The server's owner and scope. Clients reclaim only from a server whose scope has not changed.
    identity: bytes
    name_service: NameService
    host_names: HostNames
    clients: ClientTable
    workers: Workers
    # For work on file data, which may take long, so that it cannot hold up changes to names.
    data_workers: Workers
    # By connection id.
    peers: Mapping[int, Peer]
    trunking: Trunking
    # None without [kerberos].
    authenticator: Authenticator | None
    tls: TlsSessions
    grace: Grace
    records: RecoveryRecords
    summaries: Summaries
    callbacks: Callbacks
    recalls: Recalls
    unlinked: UnlinkedFiles
    homes: Homes
    snapshots: Keeper
    mounts: MountWatcher
    locks: LockTable
    lock_descriptors: LockDescriptors
    audit: AuditLog

    def client_of(self, call: Call) -> Client:
        """Ask again after any await: the client may have gone meanwhile."""
        return self.clients.find(call.client_id, Status.BADSESSION)

    def address_of(self, call: Call) -> str:
        peer = self.peers.get(call.connection_id)
        return peer.address if peer else "a closed connection"
