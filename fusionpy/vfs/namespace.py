"""Links, renames and removes as the caller. Each change is stable when its function returns.

Names have passed the native check, so none holds a slash or leads upwards.
"""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass

from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.objects import Object
from fusionpy.vfs.attributes import made_stable
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError


@dataclass(frozen=True, slots=True)
class Name:
    folder: Object
    text: bytes


def link(file: Object, name: Name, caller: Caller) -> None:
    with made_stable(name.folder), caller:
        os.link(file.path, name.text, dst_dir_fd=name.folder.descriptor)


def remove(name: Name, format: int, caller: Caller) -> None:
    with made_stable(name.folder), caller:
        unlink = os.rmdir if format == stat.S_IFDIR else os.unlink
        unlink(name.text, dir_fd=name.folder.descriptor)


def rename(old: Name, new: Name, caller: Caller) -> None:
    with made_stable(new.folder, old.folder), caller:
        os.rename(old.text, new.text, src_dir_fd=old.folder.descriptor, dst_dir_fd=new.folder.descriptor)


def find_all(names: Iterable[Name], caller: Caller) -> list[Object | None]:
    return [_find(name, caller) for name in names]


def _find(name: Name, caller: Caller) -> Object | None:
    """A missing name or a refusal is for the change itself to report."""
    try:
        return name.folder.look_up(name.text, caller)
    except NfsError as error:
        if error.status in (Status.NOENT, Status.ACCESS):
            return None
        raise
