"""Walks a path inside an export as one caller. The kernel gives each verdict, and the mode or ACL its reason."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from fusionpy._native.vfs import eviction, files
from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.references import FileRef
from fusionpy.exports.labels import group_label, user_label
from fusionpy.vfs.layout import Layout, ServedExport
from fusionpy.vfs.posix_acls import read_acls
from fusionpy.vfs.tree import Roots, Served
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

_DESCRIPTORS = 256
_BITS = {os.R_OK: "r", os.W_OK: "w", os.X_OK: "x"}


@dataclass(frozen=True, slots=True)
class Verdict:
    is_allowed: bool
    reason: str


@dataclass(frozen=True, slots=True)
class Walk:
    # One for each directory on the way, as far as the caller gets.
    searches: list[Verdict]
    read: Verdict
    write: Verdict


def walk(export: ServedExport, path: PurePosixPath, caller: Caller) -> Walk:
    """Waits, and changes this thread's identity. No server may be running in this process."""
    alone = msgspec.structs.replace(export, junctions=())
    with _published(alone) as roots:
        return _walk_from(roots[alone], PurePosixPath(export.path), path, caller)


@contextlib.contextmanager
def _published(export: ServedExport) -> Iterator[Roots]:
    files.set_descriptor_budget(_DESCRIPTORS)
    served = Served(0, lambda path, handle: 1)
    try:
        served.publish(served.draft(Layout([export], {}), ()))
        yield served.roots
    finally:
        served.close()
        eviction.evict_idle(0)


def _walk_from(file: FileRef, here: PurePosixPath, path: PurePosixPath, caller: Caller) -> Walk:
    searches: list[Verdict] = []

    def stopped(reason: str) -> Walk:
        return Walk(searches, Verdict(False, reason), Verdict(False, reason))

    for name in path.relative_to(here).parts:
        if file.format != stat.S_IFDIR:
            return stopped(f"{here} is not a directory")
        searches.append(_by_modes(file, here, caller, os.X_OK))
        if not searches[-1].is_allowed:
            return stopped(f"{here} may not be searched")
        try:
            child = _child(file, os.fsencode(name), caller)
        except NfsError as error:
            return stopped(f"{here / name} {_why_unreachable(error)}")
        if child is None:
            if here / name != path:
                return stopped(f"{here / name} does not exist")
            creating = _by_modes(file, here, caller, os.W_OK | os.X_OK)
            creating = Verdict(creating.is_allowed, f"it would be created in {creating.reason}")
            return Walk(searches, Verdict(False, f"{path} does not exist"), creating)
        file, here = child, here / name
        if file.format == stat.S_IFLNK:
            text = os.readlink("", dir_fd=file.descriptor)
            return stopped(f"{here} is a symbolic link to {text}, which a client follows by itself; ask about that")
    if file.format == stat.S_IFDIR:
        return Walk(searches, _by_modes(file, here, caller, os.R_OK), _by_modes(file, here, caller, os.W_OK | os.X_OK))
    return Walk(searches, _for_data(file, here, caller, os.R_OK), _for_data(file, here, caller, os.W_OK))


def _child(directory: FileRef, name: bytes, caller: Caller) -> FileRef | None:
    directory.check_name(name)
    try:
        return directory.look_up(name, caller)
    except NfsError as error:
        if error.status != Status.NOENT:
            raise
        return None


def _why_unreachable(error: NfsError) -> str:
    if error.status == Status.XDEV:
        return "has another file system mounted on it, which is not served"
    return (
        "is kept from clients" if error.status == Status.ACCESS else f"cannot be looked up: {Status(error.status).name}"
    )


def _for_data(file: FileRef, path: PurePosixPath, caller: Caller, mode: int) -> Verdict:
    verdict = _by_modes(file, path, caller, mode)
    try:
        file.require_io(caller, mode == os.W_OK, False)
    except NfsError:
        return verdict
    if not verdict.is_allowed:
        return Verdict(True, f"{verdict.reason}, and a client must read a program to run it")
    return verdict


def _by_modes(file: FileRef, path: PurePosixPath, caller: Caller, modes: int) -> Verdict:
    status = os.fstat(file.descriptor)
    with caller:
        is_allowed = os.access(file.path, modes, effective_ids=True)
    if caller.is_privileged:
        seems_allowed, reason = True, "root may do anything"
    else:
        entries = _entries_for(file, status, caller)
        granting = [(who, permissions) for who, permissions in entries if permissions & modes == modes]
        seems_allowed = bool(granting)
        reason = "; ".join(f"{who} {_letters(permissions)}" for who, permissions in granting[:1] or entries)
    if seems_allowed and not is_allowed:
        reason += ", but the kernel refuses: look for a read-only mount, chattr +i or a security module"
    return Verdict(is_allowed, f"{path} ({stat.filemode(status.st_mode)}): {reason}")


def _entries_for(file: FileRef, status: os.stat_result, caller: Caller) -> Sequence[tuple[str, int]]:
    """Those that apply to the caller, each with what it gives once any ACL's mask is taken off."""
    acl = read_acls(file.path, os.stat(file.path).st_mode).access
    source = "the ACL" if acl.users or acl.groups else "the mode"
    if caller.uid == status.st_uid:
        return [(f"{source} gives the owner, {user_label(caller.uid)},", acl.owner)]
    if caller.uid in acl.users:
        return [(f"the ACL gives user {user_label(caller.uid)}", acl.users[caller.uid])]
    own = {caller.gid, *caller.groups}
    groups = [(gid, bits) for gid, bits in [(status.st_gid, acl.owning_group), *acl.groups.items()] if gid in own]
    if groups:
        return [(f"{source} gives group {group_label(gid)}", bits) for gid, bits in groups]
    owners = f"{user_label(status.st_uid)} and group {group_label(status.st_gid)}"
    return [(f"it belongs to {owners}, and {source} gives others", acl.other)]


def _letters(permissions: int) -> str:
    return "".join(letter if permissions & bit else "-" for bit, letter in _BITS.items())
