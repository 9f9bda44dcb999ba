"""Turns the entries of vfs_full_audit into records. It does no I/O.

An entry is PREFIX|CALL|ok|ARGUMENTS, or has `fail (ERROR)`. The calls are those of Samba's file system layer, several
of which make one of SMB's operations. So what an open did shows only in the calls that came before it.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fusionpy.audit.records import Record, text_of
from fusionpy.smb.auditing_output import Sender


class Call(NamedTuple):
    event: str
    # The fields of a record that its arguments give, or "" for one that is left out. One of them is `path`.
    arguments: tuple[str, ...] = ("path",)
    type: str | None = None


CHANGES = {
    "mkdirat": Call("create", type="folder"),
    "mknodat": Call("create"),
    "symlinkat": Call("create", ("link_text", "path"), "symlink"),
    "linkat": Call("link", ("source", "path")),
    "renameat": Call("rename", ("source", "path")),
    "unlinkat": Call("remove"),
    "fchmod": Call("permissions", ("path", "mode")),
    "fchown": Call("permissions", ("path", "owner", "group")),
    "fset_nt_acl": Call("permissions"),
    "ftruncate": Call("truncate"),
    "fallocate": Call("allocate"),
    "fntimes": Call("times", ("path", "", "", "", "")),
    "fsetxattr": Call("xattr", ("path", "key")),
    "fremovexattr": Call("xattr", ("path", "key")),
}
SUCCESSES = ("connect", "disconnect", "create_file", *CHANGES)
FAILURES = ("openat", "create_file", *CHANGES)

# The rights of [MS-SMB2] 2.2.13.1. To ask for the most that is allowed may give both.
_ALL = 0x1000_0000 | 0x0200_0000
_READING = 0x1 | 0x20 | 0x8000_0000 | 0x2000_0000 | _ALL
_WRITING = 0x2 | 0x4 | 0x4000_0000 | _ALL
_CHANGING = _WRITING | 0x10 | 0x100 | 0x1_0000 | 0x4_0000 | 0x8_0000
_ACCESS = {(True, False): "read", (False, True): "write", (True, True): "read-write"}
_CREATING = (b"create", b"open_if", b"overwrite_if", b"supersede")

_DENIALS = ("ACCESS", "PERM", "ROFS")
# Each has the name of the NFS status that stands for it.
_RESULTS = {b"ok": "OK"} | {
    f"fail ({os.strerror(number)})".encode(): {"EACCES": "ACCESS", "ENODATA": "NOXATTR"}.get(name, name[1:])
    for number, name in errno.errorcode.items()
}
# vfs_catia shows these characters as U+F001 and following.
_REAL_CHARACTERS = {0xF001 + index: each for index, each in enumerate([*range(1, 32), *b'"*:<>?\\|'])}
# Samba 4.22 makes a directory under such a name, and then renames it.
_DRAFT_NAME = re.compile(rb"/\.::TMPNAME:D:[^:/]*:(?=[^/]*\Z)")
_LONGEST_HOST = 255
_MOST_REMEMBERED = 64


class Place(NamedTuple):
    """An audited share's directory, as the kernel names it and as the settings do."""

    real: bytes
    served: bytes
    audits_reads: bool


class Origin(NamedTuple):
    """An entry's prefix."""

    place: Place
    address: str
    host: bytes
    account: bytes


@dataclass
class Process:
    """One smbd, which serves one client."""

    origin: Origin
    connections: int = 0
    # By account. For some calls smbd is root.
    _users: dict[bytes, Sender] = field(default_factory=dict)
    # Paths that the calls since the last open have shown to be missing, or that have a record already.
    _missing: dict[bytes, None] = field(default_factory=dict)
    _made: dict[bytes, None] = field(default_factory=dict)
    _denied: dict[bytes, None] = field(default_factory=dict)
    _read: dict[bytes, None] = field(default_factory=dict)
    _draft: bytes | None = None

    def records_of(self, sender: Sender, origin: Origin, text: bytes) -> Iterator[Record]:
        """`text` follows the prefix. Raises ValueError and KeyError."""
        call, outcome, arguments = text.split(b"|", 2)
        name, result, self.origin = call.decode(), _RESULTS.get(outcome, "FAILED"), origin
        if name == "create_file" and sender.uid:
            self._users[origin.account] = sender
        user = sender if sender.uid else self._users.get(origin.account, sender)

        def record(event: str, outcome: str = result, **fields: Any) -> Record:
            return _record(origin, user, name, event, outcome, **fields)

        if name in ("connect", "disconnect"):
            self.connections += 1 if name == "connect" else -1
        elif name == "openat":
            yield from self._look_up(record, result, _served(origin.place, arguments[2:]))
        elif name == "create_file":
            yield from self._open(record, result, arguments)
            self._missing, self._made, self._denied, self._read, self._draft = {}, {}, {}, {}, None
        else:
            yield from self._change(record, result, name, arguments)

    def records_of_version(
        self, user: Sender, place: Place, snapshot: bytes, below: bytes, result: str
    ) -> list[Record]:
        """Samba's own entry will name the live file, and gives way to this."""
        told, live = self._read if result == "OK" else self._denied, os.path.join(place.served, below)
        if live in told or (result == "OK" and not place.audits_reads):
            return []
        _remember(told, live)
        directory, name = os.path.split(live) if below else (place.served, b"")
        path = text_of(os.path.join(directory, b".snapshot", snapshot, name).removesuffix(b"/"))
        origin = self.origin._replace(place=place)
        return [_record(origin, user, "openat", "open", result, path=path, access="read")]

    def _look_up(self, record: Callable[..., Record], result: str, path: bytes) -> Iterator[Record]:
        if result == "NOENT":
            _remember(self._missing, path)
        elif result in _DENIALS and path not in self._denied:
            _remember(self._denied, path)
            yield record("denied", path=text_of(path))

    def _open(self, record: Callable[..., Record], result: str, arguments: bytes) -> Iterator[Record]:
        mask, kind, disposition, name = arguments.split(b"|", 3)
        rights, path = int(mask, 16), _served(self.origin.place, name)
        is_new = disposition in _CREATING and (path in self._missing or (result == "OK" and disposition == b"create"))
        access = None if kind == b"dir" else _ACCESS.get((bool(rights & _READING), bool(rights & _WRITING)))
        if result != "OK":
            is_attempt = is_new or (path not in self._missing and rights & (_READING | _CHANGING))
            if disposition == b"create" and not is_new:
                yield record("create", "EXIST", path=text_of(path))
            elif is_attempt and path not in self._denied:
                # Here the error in the entry is whatever an earlier call has left.
                yield record("denied", "REFUSED", path=text_of(path), access=access)
            return
        if is_new and path not in self._made:
            yield record("create", path=text_of(path), type="folder" if kind == b"dir" else "file")
        if access and (access != "read" or (self.origin.place.audits_reads and path not in self._read)):
            yield record("open", path=text_of(path), access=access)

    def _change(self, record: Callable[..., Record], result: str, name: str, arguments: bytes) -> Iterator[Record]:
        call, place = CHANGES[name], self.origin.place
        if name == "fset_nt_acl":
            arguments = arguments.removesuffix(b" []")
        if self._draft and result == "OK" and (arguments + b"|").startswith(self._draft + b"|"):
            return
        if name == "mkdirat" and _DRAFT_NAME.search(arguments):
            self._draft, arguments = arguments, _DRAFT_NAME.sub(b"/", arguments)
        values = _split(call, arguments, place)
        if values is None:
            names = _served(place, arguments).replace(b"|" + place.real + b"/", b"|" + place.served + b"/")
            yield record(call.event, type=call.type, names=text_of(names))
            return
        path = _served(place, values["path"])
        # Samba notes the attributes of each new file there, and clears away attributes that may not exist.
        if (values.get("key") == b"user.DOSATTRIB" and path in self._missing) or result == "NOXATTR":
            return
        if result in _DENIALS:
            _remember(self._denied, path)
        elif result == "OK" and name == "mkdirat":
            _remember(self._made, path)
        elif result == "OK" and "source" in values:
            self._missing.pop(path, None)
        fields = {key: _shown(place, key, value) for key, value in values.items() if key}
        yield record(call.event, type=call.type, **fields)


def _record(origin: Origin, user: Sender, operation: str, event: str, result: str, **fields: Any) -> Record:
    host = text_of(origin.host)
    return Record(
        time=datetime.now(UTC),
        event="denied" if result in _DENIALS else event,
        protocol="smb",
        operation=operation,
        result=result,
        uid=user.uid,
        address=origin.address,
        # Where Samba knows no name, it gives the address.
        client_host=host if 0 < len(host) <= _LONGEST_HOST and host != origin.address.replace(":", "_") else None,
        export=text_of(origin.place.served),
        **fields,
    )


def _remember(paths: dict[bytes, None], path: bytes) -> None:
    paths.pop(path, None)
    paths[path] = None
    if len(paths) > _MOST_REMEMBERED:
        del paths[next(iter(paths))]


def _split(call: Call, arguments: bytes, place: Place) -> dict[str, bytes] | None:
    """None if a name holds the separator, so that they can be read in two ways."""
    if call.arguments[-1] not in ("path", "key") or len(call.arguments) == 1:
        return dict(zip(call.arguments, arguments.rsplit(b"|", len(call.arguments) - 1), strict=True))
    start = b"" if call.arguments[-1] == "key" else place.real
    first, separator, rest = arguments.partition(b"|" + start)
    if not separator or (b"|" + start) in start + rest:
        return None
    return dict(zip(call.arguments, (first, start + rest), strict=True))


def _shown(place: Place, key: str, value: bytes) -> str | None:
    if key in ("path", "source"):
        return text_of(_served(place, value))
    if key == "mode":
        return f"{int(value, 8) & 0o7777:04o}"
    return None if key in ("owner", "group") and int(value) in (-1, 0xFFFF_FFFF) else text_of(value)


def _served(place: Place, path: bytes) -> bytes:
    """As the log has it for NFS."""
    path = os.fsencode(os.fsdecode(path).translate(_REAL_CHARACTERS))
    below = path.removeprefix(place.real)
    return place.served + below if below != path and below[:1] in (b"", b"/") else path
