"""Works out a file's path from the kernel's answer and the memory of names. It may wait for the disk."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from fusionpy._native.observe.audit import events as native
from fusionpy._native.vfs.names import HIDDEN_PREFIX
from fusionpy._native.vfs.references import FileRef
from fusionpy._native.vfs.snapshots.browsing import is_view_handle, path_in_export
from fusionpy.audit.events import AuditedFile
from fusionpy.config import Export
from fusionpy.xdr import codec

_DELETED = b" (deleted)"
# A stale memory may hold a loop.
_DEEPEST = 4096


@dataclass(frozen=True, slots=True)
class Root:
    """An export's directory, as clients name it and as the kernel does. Each ends in a slash."""

    served: bytes
    real: bytes

    @classmethod
    def of(cls, export: Export, root: FileRef) -> "Root":
        return cls(os.path.join(os.fsencode(export.path), b""), os.path.join(os.readlink(root.path.encode()), b""))


class Paths:
    def __init__(self, roots: Mapping[int, Root]) -> None:
        """`roots` is by export id."""
        self._roots = roots

    def of_export(self, export_id: int) -> bytes:
        return self._roots[export_id].served[:-1] or b"/"

    def id_of(self, subject: AuditedFile) -> int | None:
        return subject.file_id or (_examine(subject, subject.handle) or subject).file_id or None

    def of(self, subject: AuditedFile) -> bytes | None:
        """The kernel's answer is the truth, where it has one and the file has one name. Else the last known path."""
        if path := self._certain_path(subject):
            return path
        if not subject.kernel_path and not subject.name:
            subject = _examine(subject, subject.handle) or subject
        return self._remembered_path(subject) or self._kernel_path(subject)

    def _certain_path(self, subject: AuditedFile) -> bytes | None:
        if subject.is_root:
            return self.of_export(subject.export_id)
        if is_view_handle(subject.handle):
            below = path_in_export(subject.handle)
            return below and self._roots[subject.export_id].served + below
        return None if subject.has_other_names or has_lost_name(subject) else self._kernel_path(subject)

    def _remembered_path(self, subject: AuditedFile) -> bytes | None:
        names: list[bytes] = []
        while subject.name and len(names) < _DEEPEST:
            names.append(subject.name)
            directory = _examine(subject, subject.directory)
            if directory is None:
                break
            if above := self._certain_path(directory):
                return os.path.join(above, *reversed(names))
            subject = directory
        return None

    def _kernel_path(self, subject: AuditedFile) -> bytes | None:
        root = self._roots[subject.export_id]
        path = subject.kernel_path.removesuffix(_DELETED) if has_lost_name(subject) else subject.kernel_path
        # This is the answer for a file that the kernel found by its handle alone.
        if path in (b"", b"/") or path.startswith(root.real + HIDDEN_PREFIX):
            return None
        if path.startswith(root.real):
            return root.served + path.removeprefix(root.real)
        # Someone on the server has moved it out of the export, and its handle still works.
        return path


def subject_in_use(export_id: int, handle: bytes) -> AuditedFile | None:
    """The server's own descriptor knows a removed file's last name, but none if it was opened by handle."""
    subject = _decode(native.examine_in_use(export_id, handle))
    return subject if subject and subject.kernel_path not in (b"", b"/") else _decode(native.examine(export_id, handle))


def _examine(neighbour: AuditedFile, handle: bytes) -> AuditedFile | None:
    return _decode(native.examine(neighbour.export_id, handle))


def _decode(encoded: bytes | None) -> AuditedFile | None:
    return None if encoded is None else codec.decode(AuditedFile, encoded)[0]


def has_lost_name(subject: AuditedFile) -> bool:
    """A name may also really end like the kernel's mark."""
    path = subject.kernel_path
    if not path.endswith(_DELETED) or os.path.basename(path) == subject.name:
        return False
    with contextlib.suppress(OSError):
        return os.lstat(path).st_ino != subject.file_id
    return True
