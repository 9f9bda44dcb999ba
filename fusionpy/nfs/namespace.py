"""CREATE, LINK, REMOVE and RENAME."""

import os
import stat

from fusionpy._native.audit import known_names
from fusionpy._native.protocol.calls import Call, check_folder
from fusionpy._native.vfs.objects import Object
from fusionpy.nfs import screening
from fusionpy.nfs.attributes import read_new_attributes
from fusionpy.nfs.conflicts import changing
from fusionpy.nfs.service import Service
from fusionpy.vfs import creation, namespace
from fusionpy.vfs.creation import Kind
from fusionpy.vfs.namespace import Name
from fusionpy.xdr import files as wire
from fusionpy.xdr.common import ChangeInfo, bitmap_of, bits_of
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

# Linux keeps 12 and 20 bits.
_MAJORS, _MINORS = 1 << 12, 1 << 20


def checked_name(folder: Object, text: bytes) -> Name:
    check_folder(folder)
    folder.check_name(text)
    return Name(folder, text)


def change_since(folder: Object, before: int) -> ChangeInfo:
    """Never atomic: other clients and the server's own programs may change the folder at any time."""
    return ChangeInfo(False, before, folder.change())


async def create(service: Service, call: Call, arguments: wire.Create) -> wire.CreateResult:
    kind = _kind_of(arguments.kind)
    name = checked_name(call.current, arguments.name)
    attributes = await read_new_attributes(service, call, arguments.attributes)
    if attributes.size is not None:
        raise NfsError(Status.INVAL)
    before = name.folder.change()
    created = await service.workers.run(creation.create, name, kind, attributes, call.caller)
    known_names.note(name.folder, name.text, created)
    call.set_current(created)
    return wire.CreateResult(change_since(name.folder, before), bitmap_of(bits_of(arguments.attributes.mask)))


def _kind_of(new: wire.NewObject) -> Kind:
    match new:
        case wire.NewDirectory():
            return Kind(stat.S_IFDIR)
        case wire.NewFifo():
            return Kind(stat.S_IFIFO)
        case wire.NewSocket():
            return Kind(stat.S_IFSOCK)
        case wire.NewSymlink(text):
            if not text or b"\0" in text:
                raise NfsError(Status.INVAL)
            return Kind(stat.S_IFLNK, link_text=text)
        case wire.NewBlockDevice(major, minor) | wire.NewCharacterDevice(major, minor):
            if major >= _MAJORS or minor >= _MINORS:
                raise NfsError(Status.INVAL)
            is_block = isinstance(new, wire.NewBlockDevice)
            return Kind(stat.S_IFBLK if is_block else stat.S_IFCHR, os.makedev(major, minor))
    raise NfsError(Status.BADTYPE)


async def link(service: Service, call: Call, arguments: wire.Name) -> ChangeInfo:
    file = call.saved
    if file.format == stat.S_IFDIR:
        raise NfsError(Status.ISDIR)
    name = checked_name(call.current, arguments.name)
    _require_one_export(file, name.folder)
    # Only the server's hidden link is left, and a removed file gets no new name.
    if service.preserved.is_kept(file):
        raise NfsError(Status.NOENT)
    await screening.link(service, call, file, name)
    async with changing(service, file):
        before = name.folder.change()
        await service.workers.run(namespace.link, file, name, call.caller)
    return change_since(name.folder, before)


async def remove(service: Service, call: Call, arguments: wire.Name) -> ChangeInfo:
    name = checked_name(call.current, arguments.name)
    victim = call.take_found()
    call.note_effects(victim)
    await screening.removal(service, call, name, victim)
    async with service.preserved.freeing(victim), changing(service, victim), service.preserved.keeping(victim):
        before = name.folder.change()
        await service.workers.run(namespace.remove, name, victim.format, call.caller)
    return change_since(name.folder, before)


async def rename(service: Service, call: Call, arguments: wire.Rename) -> wire.RenameResult:
    old, new = checked_name(call.saved, arguments.old_name), checked_name(call.current, arguments.new_name)
    _require_one_export(old.folder, new.folder)
    moved, replaced = await service.workers.run(namespace.find_all, (old, new), call.caller)
    call.note_effects(moved, replaced)
    await screening.rename(service, call, old, new, moved, replaced)
    async with (
        service.preserved.freeing(replaced),
        changing(service, moved, replaced),
        service.preserved.keeping(replaced),
    ):
        old_before, new_before = old.folder.change(), new.folder.change()
        await service.workers.run(namespace.rename, old, new, call.caller)
        known_names.note(new.folder, new.text, moved)
    return wire.RenameResult(change_since(old.folder, old_before), change_since(new.folder, new_before))


def _require_one_export(one: Object, other: Object) -> None:
    """Even on one volume: the exports' policies may differ."""
    if one.export_id != other.export_id:
        raise NfsError(Status.XDEV)
