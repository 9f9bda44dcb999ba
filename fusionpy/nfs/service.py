"""What the front end's operations work with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from fusionpy._native.protocol.calls import Call
from fusionpy._native.vfs.objects import Object
from fusionpy.identity.directory import Directory
from fusionpy.nfs.callbacks import Callbacks
from fusionpy.nfs.preserved import PreservedFiles
from fusionpy.nfs.recalls import Recalls
from fusionpy.policy.audit.log import AuditLog
from fusionpy.policy.homes import Homes
from fusionpy.rpc.kerberos import Authenticator
from fusionpy.rpc.listeners import Peer
from fusionpy.state.clients import Client, ClientTable
from fusionpy.state.delegations import DelegationTable
from fusionpy.state.grace import Grace
from fusionpy.state.locks import LockTable
from fusionpy.state.opens import OpenTable
from fusionpy.state.records import ClientRecords
from fusionpy.state.stateids import State
from fusionpy.vfs.locks import LockDescriptors
from fusionpy.vfs.workers import Workers
from fusionpy.xdr.common import Stateid
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

_State = TypeVar("_State", bound=State)


class Restart(Exception):
    """What the operation found has changed under it. It has done nothing yet, and is run again."""


@dataclass(frozen=True, slots=True)
class Service:
    # The server's owner and scope. Clients reclaim only from a server whose scope has not changed.
    identity: bytes
    directory: Directory
    clients: ClientTable
    opens: OpenTable
    workers: Workers
    # For work on file data, which may take long, so that it cannot hold up changes to names.
    data_workers: Workers
    # By connection id.
    peers: Mapping[int, Peer]
    # None without [kerberos].
    authenticator: Authenticator | None
    grace: Grace
    records: ClientRecords
    callbacks: Callbacks
    delegations: DelegationTable
    recalls: Recalls
    preserved: PreservedFiles
    homes: Homes
    locks: LockTable
    lock_descriptors: LockDescriptors
    audit: AuditLog

    def client_of(self, call: Call) -> Client:
        """Ask again after any await: the client may have gone meanwhile."""
        return self.clients.find(call.client_id, Status.BADSESSION)

    def address_of(self, call: Call) -> str:
        peer = self.peers.get(call.connection_id)
        return peer.address if peer else "a closed connection"

    def state_of(self, call: Call, stateid: Stateid, kind: type[_State], file: Object | None) -> _State:
        """The caller's state that the stateid names, which must be on `file` unless that is None."""
        state = self.client_of(call).states.get(call.check_stateid(stateid, file))
        if not isinstance(state, kind):
            raise NfsError(Status.BAD_STATEID)
        return state
