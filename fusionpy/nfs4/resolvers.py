"""What Python does for each reason of an upcall.

A resolver removes the obstacle, and the operation runs again. Or it raises the operation's failure.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable

from fusionpy._native.nfs4.calls import Call
from fusionpy._native.nfs4.references import opens_of
from fusionpy.nfs4 import attributes, holders, homes, identity, no_space, room
from fusionpy.nfs4.ops import locks
from fusionpy.nfs4.service import Service
from fusionpy.xdr.constants import Action, Share, Status, Upcall
from fusionpy.xdr.status import NfsError


async def _judge_in_grace(service: Service, call: Call) -> None:
    asked = call.obstacle
    if asked.action == Action.OPEN:
        service.grace.admit(service.client_of(call), asked.is_reclaim, denies=bool(asked.deny))
    if asked.action != Action.OPEN or not asked.is_reclaim:
        service.grace.admit_use(asked.file, asked.access)
    call.waive()


async def _record_client(service: Service, call: Call) -> None:
    asked = call.obstacle
    # The note lists the delegation, and a holder must not wait for a disk while that is recalled.
    is_hand_in = asked.action in (Action.CLAIM, Action.LOCK) and locks.is_delegated(
        call, asked.file, Share.WRITE if asked.deny & Share.READ else Share.READ
    )
    is_wide_enough = is_hand_in or await service.summaries.widen(service.client_of(call))
    await service.records.vouch_for(service.client_of(call))
    # An OPEN can do without a delegation.
    if not is_wide_enough and asked.deny:
        raise NfsError(Status.DELAY)


async def _record_if_possible(service: Service, call: Call) -> None:
    if service.records.problem() is None:
        with contextlib.suppress(NfsError):
            await _record_client(service, call)
    call.waive()


async def _record_loss(service: Service, call: Call) -> None:
    await service.records.make_free(call.obstacle.file)


async def _expire_holders(service: Service, call: Call) -> None:
    asked = call.obstacle
    is_open = asked.action in (Action.OPEN, Action.CLAIM)
    in_the_way = (each for each in opens_of(asked.file) if each.deny & asked.access or each.access & asked.deny)
    # An OPEN may meet the open that it adds to. I/O without an open meets the caller's own too, which is alive.
    spared = call.client_id if is_open else None
    rivals = {service.clients.find(each.client_id) for each in in_the_way if each.client_id != spared}
    if not service.clients.remove_expired(rivals, time.monotonic()):
        raise NfsError(Status.SHARE_DENIED if is_open else Status.LOCKED)


async def _recall(service: Service, call: Call) -> None:
    delegations = call.delegations_in_the_way
    service.recalls.recall_contended(call.obstacle.file, delegations)
    # It would keep that buffer from others while it waits.
    if call.has_large_buffer:
        raise NfsError(Status.DELAY)
    await service.recalls.await_return(delegations)


async def _keep_unlinked(service: Service, call: Call) -> None:
    if not await service.unlinked.keep(call.obstacle.file, call.current):
        call.waive()


async def _await_unlink(service: Service, call: Call) -> None:
    await service.unlinked.await_removal(call.obstacle.file)


async def _follow_mounts(service: Service, call: Call) -> None:
    # A call keeps the tree that it began with, so it must begin again.
    if not await service.mounts.catch_up() or call.has_replaced_export:
        raise NfsError(Status.DELAY)
    call.waive()


async def _recall_reclaimed(service: Service, call: Call) -> None:
    service.recalls.recall(call.obstacle.state)


async def _recall_contended(service: Service, call: Call) -> None:
    delegation = call.obstacle.state
    if file := delegation.file:
        service.recalls.recall_contended(file, [delegation])


async def _review_file(service: Service, call: Call) -> None:
    service.recalls.note_end(call.obstacle.state)
    await service.unlinked.review(call.obstacle.file)


RESOLVERS: dict[int, Callable[[Service, Call], Awaitable[None]]] = {
    Upcall.FIND_CALLER: identity.find_caller,
    Upcall.NAME_OWNERS: identity.name_owners,
    Upcall.FIND_USER_ID: identity.find_user_id,
    Upcall.FIND_GROUP_ID: identity.find_group_id,
    Upcall.MAKE_HOME: homes.make_home,
    Upcall.READ_ACL: attributes.supply_acl,
    Upcall.TRANSLATE_ACL: attributes.translate_acl,
    Upcall.LIST_ADDRESSES: attributes.supply_addresses,
    Upcall.FOLLOW_MOUNTS: _follow_mounts,
    Upcall.NO_SPACE: no_space.refuse,
    Upcall.GRACE: _judge_in_grace,
    Upcall.RECORD_CLIENT: _record_client,
    Upcall.RECORD_IF_POSSIBLE: _record_if_possible,
    Upcall.RECORD_LOSS: _record_loss,
    Upcall.MAKE_ROOM: room.make_room,
    Upcall.EXPIRE_HOLDERS: _expire_holders,
    Upcall.RECALL: _recall,
    Upcall.ASK_HOLDER: holders.ask_holder,
    Upcall.RELEASE_LOCKS: locks.release_locks,
    Upcall.DOWNGRADE_LOCKS: locks.downgrade_locks,
    Upcall.KEEP_UNLINKED: _keep_unlinked,
    Upcall.AWAIT_UNLINK: _await_unlink,
    Upcall.RECALL_RECLAIMED: _recall_reclaimed,
    Upcall.RECALL_CONTENDED: _recall_contended,
    Upcall.REVIEW_FILE: _review_file,
}
