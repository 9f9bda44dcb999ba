"""Reads the snapshots for an smbd, by the look-ups and checks that serve `.snapshot`. All of it waits.

Each call starts again at the export's root, so between calls nothing is held that could keep a volume busy.
"""

import contextlib
import errno
import functools
import os
import stat
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fusionpy._native.vfs.credentials import mapped_caller
from fusionpy._native.vfs.references import FileRef
from fusionpy.smb.auditing import Auditor
from fusionpy.smb.auditing_output import Sender
from fusionpy.smb.directories import digest
from fusionpy.smb.gate import status_of
from fusionpy.snapshots.records import read_record
from fusionpy.snapshots.store import Store
from fusionpy.vfs import posix_acls, xattrs
from fusionpy.vfs.layout import ServedExport
from fusionpy.vfs.tree import Roots
from fusionpy.xdr.constants import Status as NfsStatus
from fusionpy.xdr.status import NfsError

# An export's key, a snapshot's label, and then the way from the export's root.
Names = tuple[bytes, ...]

# How SMB names a version, in UTC.
_LABEL = "@GMT-%Y.%m.%d-%H.%M.%S"
_USER = b"user."
_ACLS = {name.encode(): stored for name, stored in posix_acls.NAMES_IN_SNAPSHOTS.items()}
# The gate admits nobody who would be squashed.
_NO_SQUASHING = {"root": False, "all": False, "uid": 0, "gid": 0}


class Status(NamedTuple):
    mode: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    blocks: int = 0
    # In nanoseconds.
    accessed: int = 0
    modified: int = 0
    changed: int = 0


# Of a directory that is in no snapshot, but leads to them.
LEADING = Status(stat.S_IFDIR | 0o555)


@functools.lru_cache(4096)
def key_of(export_path: str) -> bytes:
    return digest(export_path).encode()


class Snapshots:
    def __init__(self, roots: Callable[[], Roots], is_samba: Callable[[int], bool], auditor: Auditor) -> None:
        self._roots, self._is_samba, self.auditor = roots, is_samba, auditor
        # By export id: what its list of snapshots was like, and their names by label.
        self._labels: dict[int, tuple[object, dict[bytes, bytes]]] = {}

    def reader_for(self, thread: int, uid: int, gid: int) -> "Reader":
        """Any other program would get round the export's rules and the audit log."""
        if not thread or not self._is_samba(thread):
            raise NfsError(NfsStatus.ACCESS)
        status = status_of(thread)
        return Reader(self, Sender(int(status[b"Tgid"]), uid), gid, list(map(int, status[b"Groups"].split())))

    def find_export(self, key: bytes) -> tuple[ServedExport, FileRef]:
        for export, root in self._roots().items():
            if key_of(export.path) == key:
                return export, root
        raise NfsError(NfsStatus.NOENT)

    def names_by_label(self, root: FileRef, listed: FileRef) -> dict[bytes, bytes]:
        state = os.stat(listed.path).st_ctime_ns, os.listdir(listed.path)
        known = self._labels.get(root.export_id)
        if known is None or known[0] != state:
            known = self._labels[root.export_id] = state, _read_labels(root)
        return known[1]


class Reader:
    """One user. Its methods raise NfsError and OSError."""

    def __init__(self, snapshots: Snapshots, user: Sender, gid: int, groups: list[int]) -> None:
        self._snapshots, self._user = snapshots, user
        self._caller = mapped_caller(user.uid, gid, groups, _NO_SQUASHING)

    def status(self, names: Names) -> Status:
        file = self._find(names)
        return _status_of(file) if names[1:] else LEADING

    def statuses(self, directory: Names, entries: Iterable[bytes]) -> dict[bytes, Status]:
        """Without those that are not to be seen."""
        parent, found = self._find(directory), {}
        labels = None if directory[1:] else self._labels(directory, parent)
        for name in entries:
            try:
                found[name] = _status_of(parent.look_up(labels.get(name, name) if labels else name, self._caller))
            except NfsError as error:
                if error.status not in (NfsStatus.NOENT, NfsStatus.STALE, NfsStatus.ACCESS):
                    raise
        return found

    def entries(self, names: Names) -> list[bytes]:
        directory = self._find(names, to_read=True)
        return os.listdir(os.fsencode(directory.path)) if names[1:] else list(self._labels(names, directory))

    def link_text(self, names: Names) -> bytes:
        link = self._find(names)
        return os.readlink(b"", dir_fd=link.descriptor)

    def open(self, names: Names) -> "Reader":
        self._find(names, to_read=True, is_audited=True)
        return self

    def read(self, names: Names, offset: int, length: int) -> bytes:
        file = self._find(names)
        descriptor = file.begin_io(False, True, self._caller)
        try:
            return os.pread(descriptor, length, offset)
        finally:
            file.end_io(False)

    def attribute(self, names: Names, name: bytes) -> bytes:
        """Samba holds a user against the ACL too, and keeps a file's streams in the others."""
        if not names[1:] or not (name in _ACLS or name.startswith(_USER)):
            raise OSError(errno.ENODATA, os.strerror(errno.ENODATA))
        file = self._find(names)
        if name in _ACLS:
            return os.getxattr(file.path, _ACLS[name])
        return xattrs.read(file, name.removeprefix(_USER), self._caller)

    def attribute_names(self, names: Names) -> list[bytes]:
        return [_USER + key for key in xattrs.list_keys(self._find(names), self._caller)] if names[1:] else []

    def _labels(self, names: Names, listed: FileRef) -> dict[bytes, bytes]:
        return self._snapshots.names_by_label(self._snapshots.find_export(names[0])[1], listed)

    def _find(self, names: Names, to_read: bool = False, is_audited: bool = False) -> FileRef:
        """A denial is always audited."""
        export, root = self._snapshots.find_export(names[0])
        file = root.snapshots()
        snapshot = self._snapshots.names_by_label(root, file).get(names[1]) if names[1:] else b""
        if snapshot is None:
            raise NfsError(NfsStatus.NOENT)
        note = functools.partial(
            self._snapshots.auditor.note_version, export, self._user, snapshot, b"/".join(names[2:])
        )
        try:
            for name in (snapshot, *names[2:]) if snapshot else ():
                file = file.look_up(name, self._caller)
            if to_read:
                file.require_read(self._caller)
        except NfsError as error:
            if error.status == NfsStatus.ACCESS:
                note("ACCESS")
            raise
        if is_audited:
            note("OK")
        return file


def _status_of(file: FileRef) -> Status:
    stored, record = os.stat(file.path), read_record(os.fsencode(file.path), follow_symlinks=True)
    times = map(int, (record.accessed, record.modified, record.changed))
    return Status(record.mode, record.uid, record.gid, stored.st_size, stored.st_blocks, *times)


def _read_labels(root: FileRef) -> dict[bytes, bytes]:
    """Of those that were begun in one second, the last."""
    if (store := Store.open(root.descriptor)) is None:
        return {}
    with contextlib.closing(store):
        return {
            time.strftime(_LABEL, time.gmtime(each.time)).encode(): each.name.encode() for each in store.snapshots()
        }
