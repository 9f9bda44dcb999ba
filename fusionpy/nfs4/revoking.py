"""Takes state away from clients: all of one that goes, overdue delegations, and what a reload puts out of reach."""

import asyncio
import time
from collections.abc import Iterable

from fusionpy._native.nfs4.failed_volumes import is_on_failed_volume
from fusionpy._native.nfs4.references import StateRef
from fusionpy._native.vfs.references import FileRef
from fusionpy.logs import throttled_logger
from fusionpy.nfs4.service import Service
from fusionpy.state.clients import Client
from fusionpy.xdr.constants import StateKind, Status

logger = throttled_logger(__name__)

# A client that has dropped a stateid meanwhile never frees it, and would start a recovery after every call.
_LEASES_TO_TAKE_NOTE = 2


def release_all(service: Service, client: Client) -> None:
    """Of a client that gets no more state."""
    states = _opens_and_delegations(client)
    # One that was still reclaiming may believe in more.
    service.records.discard(client.owner, None if client.owner in service.grace.awaited else _files_of(states))
    for state in states:
        _revoke(service, state, Status.BAD_STATEID)
    for kind in StateKind:
        for revoked in client.native.states(kind):
            revoked.release()


def revoke_overdue_delegations(service: Service) -> None:
    for delegation in service.recalls.deadlines.disowned():
        _revoke(service, delegation, Status.BAD_STATEID)
    for delegation, client in service.recalls.deadlines.overdue(time.monotonic()):
        # With no file its return is on its way to the front end. On a failed volume it cannot send its data.
        if (file := delegation.file) and not is_on_failed_volume(file):
            logger.warning("%s did not return a delegation in time, and has lost it", client.address)
            _revoke_from(service, client, [delegation], Status.DELEG_REVOKED)


def revoke_outside(service: Service, client: Client, export_ids: set[int]) -> None:
    """The client gets STALE for other exports' handles, so it could never give up its state there by itself.

    Hard links can put one file in several exports, and any of those keeps its state alive.
    """
    lost = [
        state
        for state in _opens_and_delegations(client)
        if (openers := state.openers) and all(export_id not in export_ids for _, export_id in openers)
    ]
    if not lost:
        return
    revoked = _revoke_from(service, client, lost, Status.ADMIN_REVOKED)

    def forget() -> None:
        for state in revoked:
            state.release()
        client.publish_flags()
        if service.clients.confirmed_with(client.owner) is client:
            service.records.add(client)

    asyncio.get_running_loop().call_later(_LEASES_TO_TAKE_NOTE * service.clients.lease_seconds, forget)


def _revoke_from(service: Service, client: Client, states: list[StateRef], refusal: Status) -> list[StateRef]:
    # Others may now take what it held, so it may not reclaim until it knows of that (RFC 8881 section 8.4.3).
    service.records.discard(client.owner, _files_of(states))
    revoked = [each for state in states for each in _revoke(service, state, refusal)]
    client.publish_flags()
    return revoked


def _revoke(service: Service, state: StateRef, refusal: Status) -> list[StateRef]:
    """Return it with the lock states that came from it."""
    file = state.file
    service.recalls.revoked += state.is_held and state.kind == StateKind.DELEGATION and refusal != Status.BAD_STATEID
    revoked = [*map(service.locks.forget, service.locks.states_from(state)), state]
    for each in revoked:
        each.revoke(refusal)
    service.recalls.note_end(state)
    if file:
        service.unlinked.review_soon(file)
    return revoked


def _opens_and_delegations(client: Client) -> list[StateRef]:
    return client.native.states(StateKind.DELEGATION) + client.native.states(StateKind.OPEN)


def _files_of(states: Iterable[StateRef]) -> set[FileRef]:
    return {file for state in states if (file := state.file)}
