"""OPEN. Its native step has looked the file up and asked the kernel what the caller may do with it."""

import asyncio
import os
import struct
import time
from dataclasses import dataclass, field

from fusionpy._native.protocol.calls import Call, check_regular
from fusionpy._native.vfs.objects import Object
from fusionpy.nfs.attributes import AT_EXCLUSIVE_CREATE, read_new_attributes
from fusionpy.nfs.namespace import change_since, checked_name
from fusionpy.nfs.service import Restart, Service
from fusionpy.state.opens import Open
from fusionpy.vfs import creation
from fusionpy.vfs.attributes import NewAttributes, set_attributes
from fusionpy.xdr import opens as wire
from fusionpy.xdr.common import ChangeInfo, bitmap_of, bits_of
from fusionpy.xdr.constants import Attribute, OpenFlag, Share, Status, Want
from fusionpy.xdr.status import NfsError

_NO_CHANGE = ChangeInfo(False, 0, 0)
_POLL_SECONDS = 0.001
# As plain numbers, which are several times faster than members of an enumeration.
_WRITE, _BOTH, _WISHES = int(Share.WRITE), int(Share.BOTH), int(Want.MASK)
_VALID_ACCESS = _BOTH | _WISHES | Want.SIGNALS
_REFUSALS: dict[int, wire.Delegation] = {
    0: wire.NoDelegation(),
    Want.NO_DELEGATION: wire.NoDelegationBecause(wire.NotWanted()),
    Want.CANCEL: wire.NoDelegationBecause(wire.WishCancelled()),
}
_NO_RESOURCES = wire.NoDelegationBecause(wire.NoResources())


@dataclass(slots=True)
class _Target:
    file: Object
    # Whoever creates a file has it open whatever its mode.
    is_created: bool = False
    is_to_be_emptied: bool = False
    change: ChangeInfo = _NO_CHANGE
    attributes_set: list[int] = field(default_factory=list)


async def open_(service: Service, call: Call, arguments: wire.Open) -> wire.OpenResult:
    access, deny = arguments.access & _BOTH, arguments.deny
    if not access or arguments.access & ~_VALID_ACCESS or deny > _BOTH:
        raise NfsError(Status.INVAL)
    _check_claim(service, call, arguments)
    if isinstance(arguments.how, wire.OpenOrCreate):
        target = await _find_or_create(service, call, arguments.claim, arguments.how.mode)
    else:
        target = _Target(call.take_found())
    _check_access(call, target, access)

    mode = (access, deny)
    opened = service.opens.reserve(service.client_of(call), arguments.owner.name, target.file, mode, time.monotonic())
    if deny or target.is_to_be_emptied:
        try:
            await _make_way(service, call, target, opened, deny)
        except BaseException:
            opened.take_back(mode)
            raise
    stateid = opened.advance()
    call.set_current(target.file)
    call.set_current_stateid(stateid)
    delegation = _REFUSALS.get(arguments.access & _WISHES, _NO_RESOURCES)
    return wire.OpenResult(
        stateid, target.change, OpenFlag.LOCKTYPE_POSIX, bitmap_of(target.attributes_set), delegation
    )


def _check_claim(service: Service, call: Call, arguments: wire.Open) -> None:
    match arguments.claim:
        case wire.ByName() | wire.ByHandle():
            # RFC 8881 section 18.51.3.
            if not service.client_of(call).has_finished_reclaim:
                raise NfsError(Status.GRACE)
        case wire.Reclaim():
            raise NfsError(Status.NO_GRACE)
        case wire.DelegatedByName() | wire.DelegatedByHandle():
            raise NfsError(Status.BAD_STATEID)
        case _:
            raise NfsError(Status.NOTSUPP)


def _check_access(call: Call, target: _Target, access: int) -> None:
    check_regular(target.file)
    if target.is_to_be_emptied:
        access |= _WRITE
    if access & _WRITE and target.file.is_read_only:
        raise NfsError(Status.ROFS)
    if access & ~call.found_share and not target.is_created:
        raise NfsError(Status.ACCESS)


async def _make_way(service: Service, call: Call, target: _Target, opened: Open, deny: int) -> None:
    """With the reservation published, outlast the I/O that it now denies; then truncate."""
    while target.file.share_in_flight() & deny:
        await asyncio.sleep(_POLL_SECONDS)
    if target.is_to_be_emptied:
        has_open = bool(opened.share & _WRITE)
        await service.workers.run(set_attributes, target.file, NewAttributes(size=0), call.caller, has_open)
    if opened.is_released:
        raise Restart


async def _find_or_create(service: Service, call: Call, claim: wire.Claim, mode: wire.CreateMode) -> _Target:
    if not isinstance(claim, wire.ByName):
        raise NfsError(Status.INVAL)
    attributes, attributes_set = _read_create_mode(mode)
    if call.found_status != Status.NOENT:
        return await _judge_existing(service, call, mode, attributes, attributes_set)
    name = checked_name(call.current, claim.name)
    if name.folder.is_read_only:
        raise NfsError(Status.ROFS)
    before = name.folder.change()
    try:
        file = await service.workers.run(creation.create, name, creation.REGULAR, attributes, call.caller)
    except FileExistsError:
        raise Restart from None
    return _Target(file, is_created=True, change=change_since(name.folder, before), attributes_set=attributes_set)


def _read_create_mode(mode: wire.CreateMode) -> tuple[NewAttributes, list[int]]:
    if isinstance(mode, wire.Unchecked | wire.Guarded):
        return read_new_attributes(mode.attributes), bits_of(mode.attributes.mask)
    attributes, bits = NewAttributes(), []
    if isinstance(mode, wire.ExclusiveWithAttributes):
        attributes = read_new_attributes(mode.attributes, AT_EXCLUSIVE_CREATE)
        bits = bits_of(mode.attributes.mask)
    # The verifier is kept in the times, 31 bits each, and naming them makes the client set them afterwards.
    first, second = (half & 0x7FFFFFFF for half in struct.unpack(">II", mode.verifier))
    attributes.accessed, attributes.modified = (first, 0), (second, 0)
    return attributes, [*bits, Attribute.TIME_ACCESS, Attribute.TIME_MODIFY]


async def _judge_existing(
    service: Service, call: Call, mode: wire.CreateMode, attributes: NewAttributes, attributes_set: list[int]
) -> _Target:
    file = call.take_found()
    if isinstance(mode, wire.Unchecked):
        empties = attributes.size == 0
        return _Target(file, is_to_be_emptied=empties, attributes_set=[Attribute.SIZE] if empties else [])
    if not isinstance(mode, wire.Guarded) and call.found_is_owned:
        status = await service.workers.run(os.fstat, file.descriptor)
        times = divmod(status.st_atime_ns, 10**9), divmod(status.st_mtime_ns, 10**9)
        if times == (attributes.accessed, attributes.modified):
            return _Target(file, is_created=True, attributes_set=attributes_set)
    raise NfsError(Status.EXIST)
