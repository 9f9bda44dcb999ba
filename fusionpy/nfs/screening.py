"""Refuses a caller before it can disturb the state of others.

An operation recalls delegations, drops lapsed clients and links removed files before the kernel has judged its
caller. So where a file has such state, and only there, the permissions are checked beforehand as well.
"""

from typing import TypeVar

from fusionpy._native.protocol.calls import Call
from fusionpy._native.vfs.objects import Object
from fusionpy.nfs.protection import acts_for_machine
from fusionpy.nfs.service import Service
from fusionpy.state.stateids import State
from fusionpy.vfs import permissions
from fusionpy.vfs.attributes import NewAttributes
from fusionpy.vfs.namespace import Name
from fusionpy.xdr.common import Stateid
from fusionpy.xdr.constants import Share, Status
from fusionpy.xdr.status import NfsError

_State = TypeVar("_State", bound=State)


async def io(service: Service, call: Call, stateid: Stateid, *, writing: bool) -> None:
    """On the current file."""
    file = call.current
    if _is_reserved(service, file) or (writing and _is_delegated(service, file)):
        await _require_io(service, call, stateid, file, writing)


async def copy(service: Service, call: Call, source_stateid: Stateid, target_stateid: Stateid) -> None:
    source, target = call.saved, call.current
    if _is_reserved(service, source) or _is_reserved(service, target) or _is_delegated(service, target):
        await _require_io(service, call, source_stateid, source, False)
        await _require_io(service, call, target_stateid, target, True)


async def attributes(service: Service, call: Call, stateid: Stateid, new: NewAttributes) -> None:
    if new.size is not None:
        await io(service, call, stateid, writing=True)
    elif _is_delegated(service, call.current):
        await service.workers.run(permissions.require_setting, call.current, new, call.caller)


async def xattrs(service: Service, call: Call) -> None:
    if _is_delegated(service, call.current):
        await service.workers.run(permissions.require_write, call.current, call.caller)


async def link(service: Service, call: Call, file: Object, name: Name) -> None:
    if _is_delegated(service, file):
        await service.workers.run(permissions.require_link, file, name, call.caller)


async def removal(service: Service, call: Call, name: Name, file: Object) -> None:
    if _may_be_in_use(service, file):
        await service.workers.run(permissions.require_removal, name, file, call.caller)


async def rename(
    service: Service, call: Call, old: Name, new: Name, moved: Object | None, replaced: Object | None
) -> None:
    if (moved and _is_delegated(service, moved)) or (replaced and _may_be_in_use(service, replaced)):
        await service.workers.run(permissions.require_rename, old, new, replaced, call.caller)


async def usable_state(service: Service, call: Call, stateid: Stateid, kind: type[_State], access: int = 0) -> _State:
    """The current file's state that the stateid names, if the caller may change it.

    It belongs to the whole client, but only the users whose OPEN made it may, and `access` is what that OPEN must
    have had. Some AUTH_SYS clients share one open among their users, so there the file's permissions do as well.
    """
    file = call.current
    state, caller = service.state_of(call, stateid, kind, file), call.caller
    # What the state itself does not allow is for the operation to refuse.
    access &= state.share
    granted = state.users.get(caller.uid, 0)
    if (granted and not access & ~granted) or caller.is_privileged or acts_for_machine(state.client, call):
        return state
    if call.principal:
        raise NfsError(Status.WRONG_CRED)
    for bit in (Share.READ, Share.WRITE):
        if (access or state.share) & bit and not await service.workers.run(
            file.allows_io, caller, bit == Share.WRITE, True
        ):
            raise NfsError(Status.WRONG_CRED)
    return service.state_of(call, stateid, kind, file)


async def _require_io(service: Service, call: Call, stateid: Stateid, file: Object, writing: bool) -> None:
    has_open = call.check_io_stateid(stateid, file, writing)
    await service.workers.run(permissions.require_io, file, call.caller, writing, has_open)


def _is_delegated(service: Service, file: Object) -> bool:
    open_file = service.opens.files.get(file.identity)
    return open_file is not None and open_file.is_delegated


def _is_reserved(service: Service, file: Object) -> bool:
    open_file = service.opens.files.get(file.identity)
    return open_file is not None and open_file.deny != 0


def _may_be_in_use(service: Service, file: Object) -> bool:
    return service.grace.is_on or file.identity in service.opens.files
