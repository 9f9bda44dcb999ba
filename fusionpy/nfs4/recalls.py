"""Gets delegations back from their holders."""

import asyncio
import time
from collections.abc import AsyncIterator, Container, Iterable

from fusionpy._native.nfs4.references import StateRef, delegations_of
from fusionpy._native.state import fair_shares
from fusionpy._native.vfs.references import FileRef
from fusionpy.background import Background
from fusionpy.nfs4.callbacks import Callbacks
from fusionpy.state.clients import Client, ClientTable
from fusionpy.state.recalls import RecallDeadlines, break_seconds_for
from fusionpy.vfs.watcher import Watcher
from fusionpy.xdr.callbacks import Recall, RecallAny
from fusionpy.xdr.common import bitmap_of
from fusionpy.xdr.constants import Callback, DelegationKind, StateKind, Status
from fusionpy.xdr.status import NfsError

# After a recall the file gets no delegations for this long, so that readers cannot starve a writer.
CONTENTION_SECONDS = 30
# After this the caller gets DELAY, which frees its slot.
WAIT_SECONDS = 1.0
# A reload or a stop goes on after this, with the delegations that are still out.
_LONGEST_WAIT_SECONDS = 10
_QUIET_SECONDS = 0.25
# A client that has not yet seen the OPEN's reply knows neither the file nor the stateid. Linux also gives the second
# while it is returning the delegation.
_NOT_YET = (Status.BADHANDLE, Status.BAD_STATEID, Status.DELAY)


class Recalls:
    """One task for each recalled delegation, so the bound on delegations bounds them."""

    def __init__(self, clients: ClientTable, callbacks: Callbacks) -> None:
        self._clients = clients
        self._callbacks = callbacks
        self.deadlines = RecallDeadlines(clients.lease_seconds)
        self.watcher = Watcher(break_seconds_for(clients.lease_seconds))
        self._sending = Background()
        self._returns: dict[StateRef, asyncio.Future[None]] = {}
        # Since the start.
        self.begun = self.revoked = 0

    def start(self) -> None:
        self.watcher.start(self._recall_file, self._recall_for_local_program, self._delegated_files)

    async def close(self) -> None:
        await self._sending.close()

    def is_recalled(self, delegation: StateRef) -> bool:
        return delegation.granted in self._returns

    def recall(self, delegation: StateRef) -> None:
        delegation = delegation.granted
        file = delegation.file
        if file is None or not delegation.begin_recall():
            return
        client = self._clients.find(delegation.client_id)
        self.begun += 1
        self.deadlines.begin(delegation, client, time.monotonic())
        self._returns[delegation] = asyncio.get_running_loop().create_future()
        # Without its export it has no handle, and the reload that removed that is about to revoke it.
        if file.export_id:
            self._sending.start(self._deliver(delegation, client, Recall(delegation.stateid, False, file.handle)))

    def recall_contended(self, file: FileRef, delegations: list[StateRef]) -> None:
        """Holders that have expired lose all their state instead."""
        if delegations:
            # A file that one client has written, and others now read, is not fought over.
            file.note_contention(CONTENTION_SECONDS, delegations[0].delegation_kind != DelegationKind.WRITE)
        for delegation in delegations:
            if not self._clients.remove_expired({self._clients.find(delegation.client_id)}, time.monotonic()):
                self.recall(delegation)

    def recall_any(self, client: Client, keep: int) -> None:
        """The client chooses. Linux returns all that it does not have open."""
        # The bits of the mask are in the order of the kinds (RFC 8881 section 20.6.1).
        self._callbacks.notify(client, Callback.RECALL_ANY, RecallAny(keep, bitmap_of(DelegationKind)))

    async def recall_all(self, export_ids: Container[int] | None = None) -> None:
        """Or only those that were granted through these exports."""
        async for delegation in self._granted_through(export_ids):
            self.recall(delegation)

    async def take_back_writes(self, export_ids: Container[int]) -> None:
        """Those that are out now."""
        if not export_ids:
            return
        granted = self._granted_through(export_ids)
        writes = [each async for each in granted if each.delegation_kind == DelegationKind.WRITE]
        for delegation in writes:
            self.recall(delegation)
            await asyncio.sleep(0)
        await self._are_back(writes, _LONGEST_WAIT_SECONDS)

    async def collect_unused(self) -> None:
        """Before a stop. After the restart, others would wait for an idle holder until it next renews its lease."""
        self.watcher.withhold()
        for client in self._clients:
            if client.native.counts.delegations:
                self.recall_any(client, 0)
        deadline, before = time.monotonic() + _LONGEST_WAIT_SECONDS, None
        while (out := fair_shares.counters()["delegations"]) not in (0, before) and time.monotonic() < deadline:
            before = out
            await asyncio.sleep(_QUIET_SECONDS)

    async def await_return(self, delegations: Iterable[StateRef]) -> None:
        """Of recalled ones. Raises DELAY after a short wait."""
        if not await self._are_back(delegations, WAIT_SECONDS):
            raise NfsError(Status.DELAY)

    def note_end(self, state: StateRef) -> None:
        self.deadlines.forget(state)
        if returned := self._returns.pop(state, None):
            returned.set_result(None)

    async def _are_back(self, delegations: Iterable[StateRef], seconds: float) -> bool:
        returns = [self._returns[each.granted] for each in delegations if self.is_recalled(each)]
        return not returns or not (await asyncio.wait(returns, timeout=seconds))[1]

    def _recall_file(self, file: FileRef) -> list[StateRef]:
        delegations = delegations_of(file)
        self.recall_contended(file, delegations)
        return delegations

    def _recall_for_local_program(self, file: FileRef) -> None:
        for delegation in self._recall_file(file):
            self.deadlines.note_writer(delegation.granted, self.watcher.break_seconds(), time.monotonic())

    async def _granted_through(self, export_ids: Container[int] | None) -> AsyncIterator[StateRef]:
        for client in self._clients:
            for delegation in client.native.states(StateKind.DELEGATION):
                if export_ids is None or any(export_id in export_ids for _, export_id in delegation.openers):
                    yield delegation
                await asyncio.sleep(0)

    def _delegated_files(self) -> set[FileRef]:
        delegations = (state for client in self._clients for state in client.native.states(StateKind.DELEGATION))
        return {file for delegation in delegations if (file := delegation.file)}

    async def _deliver(self, delegation: StateRef, client: Client, arguments: Recall) -> None:
        async for status in self._callbacks.attempts(
            client, Callback.RECALL, arguments, lambda: delegation.is_held, delegation.granted_in
        ):
            if status is None:
                continue
            self.deadlines.note_answer(delegation, time.monotonic())
            if status == Status.BADHANDLE:
                self.deadlines.note_unknown(delegation, time.monotonic())
            if status not in _NOT_YET:
                return
