"""Maps NFSv4 ACLs to POSIX ACLs and back.

In an NFSv4 ACL the first entry that matches the caller and names a right decides that right. In a POSIX ACL
the caller's class decides all of them. So a class gets only what each of its possible members would get,
whatever other groups they are in, and an ACL is refused if one of its denials could not be enforced.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from fusionpy.vfs.posix_acls import FileAcls, PosixAcl
from fusionpy.xdr.acls import EVERYONE, GROUP, MAX_ACES, OWNER, Ace, AceFlag, AceType, Right
from fusionpy.xdr.constants import Status
from fusionpy.xdr.owners import id_of
from fusionpy.xdr.status import NfsError

_INHERITED_BY_ALL = AceFlag.FILE_INHERIT | AceFlag.FOLDER_INHERIT
_INHERITANCE = _INHERITED_BY_ALL | AceFlag.INHERIT_ONLY
_KNOWN_FLAGS = sum(AceFlag)
_KNOWN_RIGHTS = sum(Right)
_LEADING_RIGHTS = {os.R_OK: Right.READ_DATA, os.W_OK: Right.WRITE_DATA, os.X_OK: Right.EXECUTE}
_DATA_RIGHTS = sum(_LEADING_RIGHTS.values())
# What POSIX gives to everyone, and to the owner, whatever the ACL.
_PUBLIC_RIGHTS = Right.READ_ATTRIBUTES | Right.READ_ACL
_OWNER_RIGHTS = Right.WRITE_ATTRIBUTES | Right.WRITE_ACL
_UNDENIABLE = _PUBLIC_RIGHTS | Right.DELETE
_UNDENIABLE_TO_OWNER = _UNDENIABLE | _OWNER_RIGHTS | Right.WRITE_OWNER


def _write_rights(is_folder: bool) -> int:
    return Right.WRITE_DATA | Right.APPEND_DATA | (Right.DELETE_CHILD if is_folder else 0)


def _require(is_storable: object) -> None:
    if not is_storable:
        raise NfsError(Status.ATTRNOTSUPP)


def to_nfs(acls: FileAcls, is_folder: bool) -> list[Ace]:
    entries = _show(acls.access, is_folder, 0)
    return entries + _show(acls.default, is_folder, _INHERITANCE) if acls.default else entries


def _show(acl: PosixAcl, is_folder: bool, inheritance: int) -> list[Ace]:
    entries = []

    def add(kind: AceType, flags: int, who: bytes, permissions: int, further: int = 0) -> None:
        rights: int = sum(right for permission, right in _LEADING_RIGHTS.items() if permissions & permission)
        rights |= _write_rights(is_folder) if permissions & os.W_OK else 0
        rights |= _PUBLIC_RIGHTS | Right.SYNCHRONIZE | further if kind == AceType.ALLOW else 0
        if rights:
            entries.append(Ace(kind, flags | inheritance, rights, who))

    groups = [(0, GROUP, acl.owning_group)]
    groups += [(AceFlag.NAMES_GROUP, b"%d" % gid, acl.groups[gid]) for gid in sorted(acl.groups)]
    after_users = reduce(or_, acl.groups.values(), acl.owning_group | acl.other)
    after_owner = reduce(or_, acl.users.values(), after_users)

    # A denial is needed only where a later entry would give more.
    add(AceType.DENY, 0, OWNER, after_owner & ~acl.owner)
    add(AceType.ALLOW, 0, OWNER, acl.owner, _OWNER_RIGHTS)
    for uid, permissions in sorted(acl.users.items()):
        add(AceType.DENY, 0, b"%d" % uid, after_users & ~permissions)
        add(AceType.ALLOW, 0, b"%d" % uid, permissions)
    # A member of several groups has the rights of each, so no group's denial may come before another's grant.
    for flags, who, permissions in groups:
        add(AceType.ALLOW, flags, who, permissions)
    for flags, who, permissions in groups:
        add(AceType.DENY, flags, who, acl.other & ~permissions)
    add(AceType.ALLOW, 0, EVERYONE, acl.other)
    return entries


def to_posix(entries: Sequence[Ace], is_folder: bool, owner: int) -> FileAcls:
    """`owner` is the file's. Raises NfsError for an ACL that cannot be stored."""
    for entry in entries:
        _check(entry, is_folder)
    access = _store((entry for entry in entries if not entry.flags & AceFlag.INHERIT_ONLY), is_folder, owner)
    inherited = [entry for entry in entries if entry.flags & _INHERITANCE]
    if inherited and all(entry.who != OWNER or entry.type != AceType.ALLOW for entry in inherited):
        # Leaves a new file's owner to the mode that it is created with. Otherwise it would be shut out.
        inherited.append(Ace(AceType.ALLOW, 0, _DATA_RIGHTS, OWNER))
    acls = FileAcls(access, _store(inherited, is_folder, None) if inherited else None)
    # What is shown must be accepted back, and may have more entries than were given.
    if len(to_nfs(acls, is_folder)) > MAX_ACES:
        raise NfsError(Status.FBIG)
    return acls


def _check(entry: Ace, is_folder: bool) -> None:
    if entry.rights & ~_KNOWN_RIGHTS:
        raise NfsError(Status.INVAL)
    _require(entry.type in (AceType.ALLOW, AceType.DENY) and not entry.flags & ~_KNOWN_FLAGS)
    # A default ACL reaches both files and folders, at every depth.
    if entry.flags & _INHERITANCE:
        _require(is_folder and entry.flags & _INHERITED_BY_ALL == _INHERITED_BY_ALL)
    # One permission stands for all kinds of writing.
    _require(entry.rights & Right.WRITE_DATA or not entry.rights & _write_rights(is_folder))
    _require(entry.who in (OWNER, GROUP, EVERYONE) or not entry.who.endswith(b"@"))


@dataclass(slots=True)
class _Rights:
    """What the entries for one principal have decided."""

    allowed: int = 0
    denied: int = 0
    # The part of `allowed` that no earlier denial can have reached: to a group, or for the owner to a user.
    certain: int = 0

    @property
    def decided(self) -> int:
        return self.allowed | self.denied

    def apply(self, entry: Ace, decided_for_all: int, denied_to_some: int) -> int:
        """Return the rights that the entry newly denies."""
        rights = entry.rights & ~self.decided & ~decided_for_all
        if entry.type == AceType.DENY:
            self.denied |= rights
            return rights
        self.allowed |= rights
        self.certain |= rights & ~denied_to_some
        return 0


def _store(entries: Iterable[Ace], is_folder: bool, owner_id: int | None) -> PosixAcl:
    """The owners of files yet to be made are not known, and may be any of the named users."""
    everyone, owner, owning_group = _Rights(), _Rights(), _Rights()
    users: defaultdict[int, _Rights] = defaultdict(_Rights)
    groups: defaultdict[int, _Rights] = defaultdict(_Rights)
    # Denials that may reach any user or member of a group, and those that may reach the owner.
    to_members = to_owner = 0
    certain_for_owner = 0

    for entry in entries:
        if entry.who == EVERYONE:
            if entry.type == AceType.ALLOW:
                certain_for_owner |= entry.rights & ~everyone.decided & ~to_owner
            everyone.apply(entry, 0, to_members)
        elif entry.who == OWNER:
            owner.apply(entry, everyone.decided, to_owner)
        elif entry.who == GROUP or entry.flags & AceFlag.NAMES_GROUP:
            group = owning_group if entry.who == GROUP else groups[id_of(entry.who)]
            to_members |= group.apply(entry, everyone.decided, to_members)
            to_owner |= to_members
        else:
            uid = id_of(entry.who)
            denied = users[uid].apply(entry, everyone.decided, to_members)
            if uid == owner_id:
                owner.apply(entry, everyone.decided, to_owner)
            elif owner_id is None:
                to_owner |= denied

    def settle(own: _Rights, from_everyone: int, denied_to_some: int, undeniable: int = _UNDENIABLE) -> int:
        granted = own.certain | from_everyone & ~own.decided
        denied = (own.denied | everyone.denied | denied_to_some) & ~granted
        _require(not own.allowed & ~granted & _DATA_RIGHTS)
        _require(not denied & (undeniable | _implied_by(granted, is_folder)))
        return sum(permission for permission, right in _LEADING_RIGHTS.items() if granted & right)

    return PosixAcl(
        settle(owner, certain_for_owner, to_owner, _UNDENIABLE_TO_OWNER),
        settle(owning_group, everyone.certain, to_members),
        settle(_Rights(), everyone.allowed, 0),
        {uid: settle(rights, everyone.certain, to_members) for uid, rights in users.items()},
        {gid: settle(rights, everyone.certain, to_members) for gid, rights in groups.items()},
    )


def _implied_by(granted: int, is_folder: bool) -> int:
    """The rights that come with the POSIX permissions, and so must not be denied.

    Appending to a file is not among them: whoever may write anywhere needs no such right.
    """
    implied = Right.READ_NAMED_ATTRIBUTES if granted & Right.READ_DATA else 0
    if granted & Right.WRITE_DATA:
        implied |= Right.WRITE_NAMED_ATTRIBUTES | (_write_rights(is_folder) if is_folder else 0)
    return implied
