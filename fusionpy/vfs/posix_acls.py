"""POSIX ACLs, and the extended attributes in which Linux keeps them."""

import errno
import os
import stat
import struct
from dataclasses import dataclass, field
from enum import IntEnum

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
# A file in a snapshot has an ACL of its own, and keeps the original ones under these names.
NAMES_IN_SNAPSHOTS = {ACCESS: "security.fusionpy.access", DEFAULT: "security.fusionpy.default"}
_HEADER = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_NO_ID = 0xFFFFFFFF


class _Tag(IntEnum):
    OWNER = 0x01
    USER = 0x02
    OWNING_GROUP = 0x04
    GROUP = 0x08
    MASK = 0x10
    OTHER = 0x20


@dataclass(frozen=True, slots=True)
class PosixAcl:
    """Effective permissions, as sums of R_OK, W_OK and X_OK. The mask exists only in the stored form."""

    owner: int
    owning_group: int
    other: int
    users: dict[int, int] = field(default_factory=dict)
    groups: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of_mode(cls, mode: int) -> "PosixAcl":
        return cls(mode >> 6 & 7, mode >> 3 & 7, mode & 7)


@dataclass(frozen=True, slots=True)
class FileAcls:
    access: PosixAcl
    # What a directory hands down.
    default: PosixAcl | None = None


def encode(acl: PosixAcl) -> bytes:
    entries = [(_Tag.OWNER, acl.owner, _NO_ID)]
    entries += [(_Tag.USER, acl.users[uid], uid) for uid in sorted(acl.users)]
    entries.append((_Tag.OWNING_GROUP, acl.owning_group, _NO_ID))
    entries += [(_Tag.GROUP, acl.groups[gid], gid) for gid in sorted(acl.groups)]
    if acl.users or acl.groups:
        mask = 0
        for _, permissions, _ in entries[1:]:
            mask |= permissions
        # Linux ignores an ACL whose mask is empty, which would give those it shuts out the rights of others.
        entries.append((_Tag.MASK, mask or acl.other, _NO_ID))
    entries.append((_Tag.OTHER, acl.other, _NO_ID))
    return _HEADER + b"".join(_ENTRY.pack(*entry) for entry in entries)


def decode(value: bytes) -> PosixAcl:
    entries = list(_ENTRY.iter_unpack(value[len(_HEADER) :]))
    by_tag = {tag: permissions for tag, permissions, _ in entries}
    mask = by_tag.get(_Tag.MASK, 7)
    acl = PosixAcl(by_tag[_Tag.OWNER], by_tag[_Tag.OWNING_GROUP] & mask, by_tag[_Tag.OTHER])
    # Under an empty mask those who are named have the rights of others, as if they were not.
    if mask or not acl.other:
        for tag, permissions, number in entries:
            if tag in (_Tag.USER, _Tag.GROUP):
                (acl.users if tag == _Tag.USER else acl.groups).setdefault(number, permissions & mask)
    return acl


def read_acls(path: str, mode: int, is_in_snapshot: bool = False) -> FileAcls:
    """Needs no permission on the file."""
    names = NAMES_IN_SNAPSHOTS if is_in_snapshot else {}
    access = _read(path, names.get(ACCESS, ACCESS))
    default = _read(path, names.get(DEFAULT, DEFAULT)) if stat.S_ISDIR(mode) else None
    return FileAcls(decode(access) if access else PosixAcl.of_mode(mode), decode(default) if default else None)


def remove_acls(directory: int) -> None:
    for name in (DEFAULT, ACCESS):
        try:
            os.removexattr(directory, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
                raise


def _read(path: str, name: str) -> bytes | None:
    try:
        return os.getxattr(path, name)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        return None
