"""LOCK, LOCKT and LOCKU, and what CLOSE and OPEN_DOWNGRADE need done to locks."""

import contextlib
import time
from dataclasses import dataclass

from fusionpy._native.nfs4.calls import Call, check_regular
from fusionpy._native.nfs4.references import StateRef, delegations_of, opens_of
from fusionpy._native.vfs.references import FileRef
from fusionpy.nfs4.room import make_room
from fusionpy.nfs4.service import Service
from fusionpy.state.clean_shutdown import Use
from fusionpy.state.lock_queue import Claim, Owner, Waiter
from fusionpy.state.ofd_locks import Descriptor
from fusionpy.state.ranges import END, Range
from fusionpy.xdr import locks as wire
from fusionpy.xdr.common import Stateid, StateOwner
from fusionpy.xdr.constants import Share, StateKind, Status
from fusionpy.xdr.locks import TO_THE_END, LockType
from fusionpy.xdr.status import NfsError

# How a program on the server appears in a denial. No client has this id.
_LOCAL_OWNER = StateOwner(0, b"")


@dataclass(slots=True)
class _Request:
    open: StateRef
    claim: Claim
    will_wait: bool
    is_reclaim: bool


async def lock(service: Service, call: Call, arguments: wire.Lock) -> Stateid:
    file = call.current
    check_regular(file)
    wanted = _range_of(arguments)
    await _require_opener(service, call, _state_in(call, arguments), _access_for(wanted))
    request = _admit(service, call, arguments)
    if descriptor := _descriptor_for(service, call, wanted):
        return _take(service, call, request, descriptor)
    # A holder's lock was granted already, and it returns nothing more until the server has taken it.
    if not is_delegated(call, call.current, _access_for(wanted)):
        await make_room(service, call)
    # A writable descriptor rules out read delegations, so only an exclusive lock gets one.
    async with service.lock_descriptors.open(file, writable=wanted.is_exclusive) as fresh:
        request = _admit(service, call, arguments)
        return _take(service, call, request, _descriptor_for(service, call, wanted) or fresh)


async def test_lock(service: Service, call: Call, arguments: wire.TestLock) -> None:
    file = call.current
    check_regular(file)
    wanted = _range_of(arguments)
    service.grace.admit(service.client_of(call), False)
    service.grace.admit_use(file, Use.of_lock(wanted))
    has_open = any(
        each.client_id == call.client_id and call.caller.uid in dict(each.openers) for each in opens_of(file)
    )
    async with service.lock_descriptors.open(file, caller=None if has_open else call.caller) as probe:
        call.foresee_lock()
        claim = Claim(Owner(service.client_of(call), arguments.owner.name), wanted)
        if rival := service.locks.find_holder(file, claim, time.monotonic()):
            raise _denial(rival.range, _name_of(rival.owner))
        # Through any other descriptor, the clients' locks would be in the way.
        locked = service.locks.files.get(file)
        if local := ((locked and locked.kernel.descriptor) or probe).find_conflict(*wanted):
            raise _denial(Range(*local), _LOCAL_OWNER)


async def unlock(service: Service, call: Call, arguments: wire.Unlock) -> Stateid:
    check_regular(call.current)
    start, end, _ = _range_of(arguments)
    await _require_opener(service, call, call.find_state(arguments.stateid, call.current, StateKind.LOCK), 0)
    state = service.locks.states[call.find_state(arguments.stateid, call.current, StateKind.LOCK)]
    stateid = service.locks.unlock(state, start, end)
    call.set_current_stateid(stateid)
    return stateid


async def release_locks(service: Service, call: Call) -> None:
    """For a CLOSE, which ends the lock stateids that came from its open."""
    states = service.locks.states_from(call.obstacle.state)
    if any(state.holds_locks for state in states):
        raise NfsError(Status.LOCKS_HELD)
    for state in states:
        service.locks.forget(state).release()
    await _give_up_writing(service, call)


async def downgrade_locks(service: Service, call: Call) -> None:
    await _give_up_writing(service, call)
    call.waive()


async def _give_up_writing(service: Service, call: Call) -> None:
    """Shared locks need no writable descriptor. If this fails, the file only goes without delegations for longer."""
    locked = service.locks.files.get(call.current)
    if locked and locked.kernel.is_needlessly_writable:
        with contextlib.suppress(OSError, NfsError):
            async with service.lock_descriptors.open(locked.ref) as read_only:
                if locked.kernel.is_needlessly_writable and not read_only.is_writable:
                    locked.kernel.move_to(read_only)


def _range_of(arguments: wire.Lock | wire.TestLock | wire.Unlock) -> Range:
    if not LockType.READ <= arguments.type <= LockType.BLOCKING_WRITE:
        raise NfsError(Status.BADXDR)
    is_exclusive = arguments.type in (LockType.WRITE, LockType.BLOCKING_WRITE)
    if arguments.length == TO_THE_END:
        return Range(arguments.offset, END, is_exclusive)
    end = arguments.offset + arguments.length
    if arguments.length == 0 or end >= END:
        raise NfsError(Status.INVAL)
    return Range(arguments.offset, end, is_exclusive)


def _state_in(call: Call, arguments: wire.Lock) -> StateRef:
    if isinstance(arguments.locker, wire.NewLocker):
        return call.find_state(arguments.locker.open_stateid, call.current, StateKind.OPEN)
    return call.find_state(arguments.locker.stateid, call.current, StateKind.LOCK)


async def _require_opener(service: Service, call: Call, state: StateRef, access: int) -> None:
    if not call.is_opener(state, access):
        await service.workers.run(call.require_opener, state, access)


def _admit(service: Service, call: Call, arguments: wire.Lock) -> _Request:
    """Check everything but the locks of programs on the server."""
    file, wanted, client, opened = (
        call.current,
        _range_of(arguments),
        service.client_of(call),
        _state_in(call, arguments),
    )
    if isinstance(arguments.locker, wire.NewLocker):
        owner = Owner(client, arguments.locker.owner.name)
    else:
        _, opened, owner, _ = service.locks.states[opened]
    needed = _access_for(wanted)
    # A reclaimed delegation is recalled at once, and its holder must then send the locks that it granted by itself.
    if arguments.reclaim or not (service.grace.is_on and is_delegated(call, call.current, needed)):
        service.grace.admit(owner.client, arguments.reclaim)
        if not arguments.reclaim:
            service.grace.admit_use(file, Use.of_lock(wanted))
    if not opened.access & needed:
        raise NfsError(Status.OPENMODE)
    # The open may have come through another export, or from another address.
    if wanted.is_exclusive and call.is_read_only and not is_delegated(call, call.current, needed):
        raise NfsError(Status.ROFS)
    claim, now = Claim(owner, wanted), time.monotonic()
    request = _Request(opened, claim, arguments.type >= LockType.BLOCKING_READ, arguments.reclaim)
    if rival := service.locks.find_holder(file, claim, now) or service.locks.find_turn(file, claim, now):
        raise _refuse(service, call, request, rival.range, _name_of(rival.owner))
    return request


def _access_for(wanted: Range) -> Share:
    return Share.WRITE if wanted.is_exclusive else Share.READ


def is_delegated(call: Call, file: FileRef, access: Share) -> bool:
    return any(each.client_id == call.client_id and each.access & access for each in delegations_of(file))


def _descriptor_for(service: Service, call: Call, wanted: Range) -> Descriptor | None:
    locked = service.locks.files.get(call.current)
    return locked.kernel.descriptor_for(wanted) if locked else None


def _take(service: Service, call: Call, request: _Request, descriptor: Descriptor) -> Stateid:
    call.admit_lock(request.claim.range.is_exclusive)
    stateid = service.locks.lock(call.current, request.open, request.claim, descriptor)
    if stateid is None:
        # It may have gone since (RFC 8881 section 18.10.4).
        local = descriptor.find_conflict(*request.claim.range) or request.claim.range
        raise _refuse(service, call, request, Range(*local), _LOCAL_OWNER)
    call.set_current_stateid(stateid)
    return stateid


def _refuse(service: Service, call: Call, request: _Request, held: Range, holder: StateOwner) -> NfsError:
    if request.is_reclaim:
        return NfsError(Status.RECLAIM_CONFLICT)
    if request.will_wait:
        waiter = Waiter(request.claim, request.open, call.current.handle, is_behind_local_lock=holder is _LOCAL_OWNER)
        service.locks.wait(call.current, waiter, time.monotonic())
    else:
        # This is how a waiter says that it gives up (RFC 8881 section 9.6).
        service.locks.stop_waiting(call.current, request.claim)
    return _denial(held, holder)


def _name_of(owner: Owner) -> StateOwner:
    return StateOwner(owner.client.id, owner.name)


def _denial(held: Range, holder: StateOwner) -> NfsError:
    length = TO_THE_END if held.end == END else held.end - held.start
    kind = LockType.WRITE if held.is_exclusive else LockType.READ
    return NfsError(Status.DENIED, wire.Denial(held.start, length, kind, holder))
