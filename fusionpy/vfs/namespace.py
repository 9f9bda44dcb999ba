"""Creates, links, renames and removes as the caller. Each change is stable when its function returns.

Names have passed the native check, so none holds a slash or leads upwards.
"""

import dataclasses
import os
import stat
from dataclasses import dataclass

from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.objects import Object
from fusionpy.vfs.attributes import NewAttributes, made_stable, set_attributes
from fusionpy.xdr.status import NfsError

_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


@dataclass(frozen=True, slots=True)
class Name:
    folder: Object
    text: bytes


@dataclass(frozen=True, slots=True)
class Kind:
    format: int
    device: int = 0
    link_text: bytes = b""


REGULAR = Kind(stat.S_IFREG)


def create(name: Name, kind: Kind, attributes: NewAttributes, caller: Caller) -> Object:
    """Raises FileExistsError if the name is taken."""
    mode = attributes.mode
    if mode is None:
        mode = _PRIVATE_FOLDER if kind.format == stat.S_IFDIR else _PRIVATE_FILE
    with made_stable(name.folder):
        created = _make_regular(name, mode, caller) if kind == REGULAR else _make_other(name, kind, mode, caller)
        # The mode is not set again: that would undo an inherited ACL or set-group-id bit.
        rest = dataclasses.replace(attributes, mode=None, size=attributes.size or None)
        set_attributes(created, rest, caller, has_open=True)
    return created


def _make_regular(name: Name, mode: int, caller: Caller) -> Object:
    with caller:
        descriptor = os.open(name.text, os.O_CREAT | os.O_EXCL, mode, dir_fd=name.folder.descriptor)
    try:
        return name.folder.adopt_neighbour(descriptor)
    finally:
        os.close(descriptor)


def _make_other(name: Name, kind: Kind, mode: int, caller: Caller) -> Object:
    folder = name.folder.descriptor
    with caller:
        if kind.format == stat.S_IFDIR:
            os.mkdir(name.text, mode, dir_fd=folder)
        elif kind.format == stat.S_IFLNK:
            os.symlink(kind.link_text, name.text, dir_fd=folder)
        else:
            os.mknod(name.text, kind.format | mode, kind.device, dir_fd=folder)
    return name.folder.look_up(name.text, caller)


def link(file: Object, name: Name, caller: Caller) -> None:
    with made_stable(name.folder), caller:
        os.link(file.path, name.text, dst_dir_fd=name.folder.descriptor)


def remove(name: Name, victim: Object, caller: Caller) -> None:
    """Uses up `victim`, the file that has the name."""
    with made_stable(name.folder), caller:
        unlink = os.rmdir if victim.format == stat.S_IFDIR else os.unlink
        unlink(name.text, dir_fd=name.folder.descriptor)
    victim.discard()


def rename(old: Name, new: Name, caller: Caller) -> None:
    replaced = find(new, caller)
    with made_stable(new.folder, old.folder), caller:
        os.rename(old.text, new.text, src_dir_fd=old.folder.descriptor, dst_dir_fd=new.folder.descriptor)
    if replaced is not None:
        replaced.discard()


def find(name: Name, caller: Caller) -> Object | None:
    try:
        return name.folder.look_up(name.text, caller)
    except NfsError:
        return None
