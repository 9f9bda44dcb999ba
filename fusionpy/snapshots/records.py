"""What a stored entry keeps of its origin, besides the data. cext/vfs/snapshots/records.pyx reads the same."""

import contextlib
import errno
import functools
import os
import stat
import struct
from collections.abc import Iterator, Mapping
from typing import Annotated, Self

from fusionpy._native.vfs.snapshots.records import RECORD_ATTRIBUTE
from fusionpy.vfs import posix_acls
from fusionpy.vfs.posix_acls import PosixAcl
from fusionpy.xdr import codec
from fusionpy.xdr.codec import I64, U32, U64, Exactly

NO_ORIGIN = bytes(16)
_NANOSECONDS = 10**9
_READING = os.R_OK | os.X_OK
# XFS shows the ACLs a second time, and a project's mark belongs to the live directory.
_NOT_KEPT = ("trusted.SGI_ACL_", "trusted.fusionpy.project", RECORD_ATTRIBUTE)
_ORIGINAL_NAMES = {stored: name for name, stored in posix_acls.NAMES_IN_SNAPSHOTS.items()}
# Linux lists 64 KiB of names, and a stored entry has some more than its origin.
_ROOM_FOR_NAMES = 65536 - 256
_FINGERPRINT = struct.Struct(">Qq")

Attributes = Mapping[str, bytes]


class Time(codec.Record, gc=False):
    seconds: I64
    nanoseconds: U32

    @classmethod
    def of(cls, nanoseconds: int) -> Self:
        return cls(*divmod(nanoseconds, _NANOSECONDS))

    def __int__(self) -> int:
        return self.seconds * _NANOSECONDS + self.nanoseconds


class Record(codec.Record, gc=False):
    # The kernel's handles of the live file and of its directory.
    origin: Annotated[bytes, Exactly(len(NO_ORIGIN))]
    parent: Annotated[bytes, Exactly(len(NO_ORIGIN))]
    mode: U32
    uid: U32
    gid: U32
    links: U32
    device: U64
    accessed: Time
    modified: Time
    changed: Time
    name: bytes
    # While the origin's is equal, it has not changed. Empty if it changed too lately to tell.
    fingerprint: bytes

    @classmethod
    def of(cls, status: os.stat_result, origin: bytes, parent: bytes, name: bytes, fingerprint: bytes) -> Self:
        times = Time.of(status.st_atime_ns), Time.of(status.st_mtime_ns), Time.of(status.st_ctime_ns)
        ownership = status.st_mode, status.st_uid, status.st_gid
        return cls(origin, parent, *ownership, status.st_nlink or 1, status.st_rdev, *times, name, fingerprint)

    @classmethod
    def for_subdirectory(cls, origin: bytes) -> Self:
        """All else is in the subdirectory's own version."""
        return cls(origin, NO_ORIGIN, stat.S_IFDIR, 0, 0, 1, 0, Time(0, 0), Time(0, 0), Time(0, 0), b"", origin)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


def fingerprint_of(status: os.stat_result) -> bytes:
    return _FINGERPRINT.pack(status.st_ino, status.st_ctime_ns)


def read_record(path: bytes, follow_symlinks: bool = False) -> Record:
    return codec.decode(Record, os.getxattr(path, RECORD_ATTRIBUTE, follow_symlinks=follow_symlinks))[0]


def write_record(stored: int | bytes, record: Record) -> None:
    os.setxattr(stored, RECORD_ATTRIBUTE, codec.encode(record))


def read_attributes(file: int | bytes) -> Attributes:
    """Those of a live file that a snapshot keeps. Raises E2BIG if it has too many to list."""
    return _read_named(file, [name for name in os.listxattr(file) if not name.startswith(_NOT_KEPT)])


def read_acls(file: int | bytes) -> Attributes:
    return _read_named(file, list(posix_acls.NAMES_IN_SNAPSHOTS))


def _read_named(file: int | bytes, names: list[str]) -> Attributes:
    attributes = {}
    for name in names:
        with _ignoring(errno.ENODATA):
            attributes[name] = os.getxattr(file, name)
    return attributes


def can_keep(attributes: Attributes) -> bool:
    return sum(len(os.fsencode(name)) + 1 for name in attributes) <= _ROOM_FOR_NAMES


def keep(stored: int | bytes, record: Record, attributes: Attributes, only_for_owner: bool = False) -> None:
    """The entry stays the server's. An ACL lets in those who could read the origin, so that the kernel can check."""
    write_record(stored, record)
    for name, value in attributes.items():
        os.setxattr(stored, posix_acls.NAMES_IN_SNAPSHOTS.get(name, name), value)
    if not stat.S_ISLNK(record.mode):
        mode, access = record.mode, attributes.get(posix_acls.ACCESS)
        if only_for_owner:
            mode, access = mode & stat.S_IRWXU, None
        acl = _acl_for_readers(mode, record.uid, record.gid, access)
        # With no room for the owner's and the group's entries, only root reads it.
        with _ignoring(errno.E2BIG):
            os.setxattr(stored, posix_acls.ACCESS, acl)


def kept_attributes(path: bytes) -> Attributes:
    """As the origin had them."""
    return {
        _ORIGINAL_NAMES.get(name, name): os.getxattr(path, name, follow_symlinks=False)
        for name in os.listxattr(path, follow_symlinks=False)
        if name in _ORIGINAL_NAMES or not name.startswith((*_NOT_KEPT, posix_acls.ACCESS))
    }


@functools.lru_cache(1024)
def _acl_for_readers(mode: int, uid: int, gid: int, access: bytes | None) -> bytes:
    acl = posix_acls.decode(access) if access else PosixAcl.of_mode(mode)
    other = acl.other & _READING
    users = {number: modes & _READING for number, modes in (acl.users | {uid: acl.owner}).items()}
    groups = {number: modes & _READING for number, modes in acl.groups.items()}
    groups[gid] = groups.get(gid, 0) | acl.owning_group & _READING
    if {*users.values(), *groups.values()} == {other}:
        return posix_acls.encode(PosixAcl(other, other, other))
    return posix_acls.encode(PosixAcl(users.pop(os.geteuid(), 0), groups.pop(os.getegid(), 0), other, users, groups))


@contextlib.contextmanager
def _ignoring(error_number: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != error_number:
            raise
