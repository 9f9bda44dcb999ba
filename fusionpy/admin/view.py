"""What the administrator's commands see of a running server."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fusionpy._native.nfs4.references import StateRef
from fusionpy.audit.records import text_of
from fusionpy.config import Config, Export
from fusionpy.identity.name_service import NameService
from fusionpy.problems import Problem
from fusionpy.rpc.admission import Network
from fusionpy.rpc.listeners import Endpoint, Peer, Transport
from fusionpy.rpc.tls import TlsSessions
from fusionpy.smb.samba import Samba
from fusionpy.snapshots.keeper import Keeper
from fusionpy.state.clients import ClientTable
from fusionpy.state.grace import Grace
from fusionpy.state.locks import LockTable
from fusionpy.state.recovery import RecoveryRecords
from fusionpy.vfs.tree import Roots

TRANSPORT_NAMES = {Transport.TCP: "tcp", Transport.RDMA: "rdma", Transport.SOFT: "soft"}


@dataclass(frozen=True, slots=True)
class View:
    """It belongs to the front end. What can be replaced while the server runs is behind a function."""

    config: Callable[[], Config]
    roots: Callable[[], Roots]
    # The exports that wait for their mount points, by pseudo path.
    awaited: Callable[[], Mapping[PurePosixPath, Export]]
    counters: Callable[[], dict[str, int]]
    endpoints: Callable[[], Sequence[Endpoint]]
    admitted: Callable[[], Sequence[Network | str]]
    rdma_problems: Mapping[str, Sequence[str]]
    peers: Mapping[int, Peer]
    tls: TlsSessions
    name_service: NameService
    clients: ClientTable
    is_recalled: Callable[[StateRef], bool]
    locks: LockTable
    grace: Grace
    records: RecoveryRecords
    snapshots: Keeper
    samba: Samba
    # Touches no disk.
    problems: Callable[[], Sequence[Problem]]
    # Once the log is open.
    audit_directory: Callable[[], str | None]

    def export_paths(self) -> dict[int, str]:
        """By id, as text."""
        return {root.export_id: as_text(export.path) for export, root in self.roots().items()}

    def connection_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("rdma", "tcp"), 0)
        for peer in self.peers.values():
            name = TRANSPORT_NAMES[peer.transport]
            counts[name] = counts.get(name, 0) + 1
        return counts

    async def user_names(self, uids: set[int]) -> dict[int, str]:
        return {uid: as_text(name) for uid, name in (await self.name_service.user_names(uids)).items()}


def as_text(name: str | bytes) -> str:
    """Whatever leaves the server is printable, escaped as in the audit log."""
    return text_of(os.fsencode(name))
