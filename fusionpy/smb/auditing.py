"""Brings what SMB clients do into the audit log. vfs_full_audit(8) describes the parameters."""

import contextlib
import functools
import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator

import msgspec
import psutil

from fusionpy._native.vfs.references import FileRef
from fusionpy.audit.log import AuditLog, CreationNote
from fusionpy.audit.records import Record, text_of
from fusionpy.audit.writer import own_record
from fusionpy.logs import throttled_logger
from fusionpy.rpc.admission import parse_address
from fusionpy.smb.auditing_output import Entry, Output, Sender
from fusionpy.smb.auditing_records import FAILURES, SUCCESSES, Origin, Place, Process
from fusionpy.smb.directories import digest
from fusionpy.smb.gate import Visitor
from fusionpy.smb.shares import Share
from fusionpy.vfs.layout import ServedExport

logger = throttled_logger(__name__)

# The module's entries are Samba's messages of level 1.
GLOBAL_PARAMETERS = {"log level": "0 full_audit:1"}
_LOOK_SECONDS = 1
_RETRY_SECONDS = 0.05


class _VersionUse(msgspec.Struct, array_like=True):
    user: Sender
    export: str
    snapshot: bytes
    below: bytes
    result: str


def modules_for(export: ServedExport) -> list[str]:
    """They come first, to see each call as the client made it. auditing_output.py says why there are two."""
    return [] if export.audit == "off" else ["full_audit", "full_audit"]


def note_home(log: AuditLog, share: Share, visitor: Visitor) -> CreationNote:
    def note(root: FileRef, name: bytes, file_id: int) -> None:
        if share.export.audit != "off":
            export = os.fsencode(share.export.path)
            record = own_record("create", protocol="smb", result="OK", type="folder", reason="home folder")
            record.uid, record.address = visitor.uid, str(visitor.address)
            record.export, record.path, record.file_id = text_of(export), text_of(os.path.join(export, name)), file_id
            log.offer(record, may_wait=False)

    return note


class Auditor:
    """For one run of smbd, whose output it takes."""

    def __init__(self, log: AuditLog) -> None:
        self._log = log
        self._secret = secrets.token_hex(16)
        self._output = Output(self._secret.encode())
        self.descriptor = self._output.writing_end.fileno()
        # By the key in the prefix. Those of earlier settings stay, for the entries that are still to come.
        self._places: dict[bytes, Place] = {}
        self._processes: dict[int, Process] = {}
        self._stopping = threading.Event()

    def parameters_for(self, export: ServedExport) -> dict[str, str]:
        """Blocks. They hold the secret, so only root may read them."""
        if export.audit == "off":
            return {}
        real, served = os.fsencode(os.path.realpath(export.source)), os.fsencode(export.path)
        key = _key_of(export)
        self._places[key.encode()] = Place(real, served, export.audit == "all")
        return {
            "full_audit:syslog": "no",
            "full_audit:prefix": f"{self._secret}{key}|%I|%m|%U@%D",
            "full_audit:success": " ".join(SUCCESSES),
            "full_audit:failure": " ".join(FAILURES),
        }

    def note_version(self, export: ServedExport, user: Sender, snapshot: bytes, below: bytes, result: str) -> None:
        """Blocks. An smbd has opened an old version, or was denied it. This goes in line with that one's entries."""
        if export.audit != "off":
            use = _VersionUse(user, _key_of(export), snapshot, below, result)
            self._output.write(msgspec.json.encode(use))

    def lines(self) -> Iterator[bytes]:
        """The rest of the output. Entries reach the log only while a thread is taking these."""
        next_look = 0.0
        with contextlib.suppress(EOFError):
            while True:
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + _LOOK_SECONDS
                    self._look_for_ended()
                if self._output.is_empty(_LOOK_SECONDS):
                    continue
                for each in self._output.read():
                    if isinstance(each, Entry):
                        self._add(self._records_of(each))
                    else:
                        yield each
        self._note_ended(list(self._processes))

    def stop_waiting(self) -> None:
        """So that smbd can end while the log cannot be written."""
        self._stopping.set()

    def end(self) -> None:
        """Call once smbd has ended. `lines` then ends too."""
        self._output.end()

    def close(self) -> None:
        self._output.close()

    def _records_of(self, entry: Entry) -> list[Record]:
        try:
            if entry.sender.pid == os.getpid():
                use = msgspec.json.decode(entry.text, type=_VersionUse)
                process, place = self._processes[use.user.pid], self._places[use.export.encode()]
                return process.records_of_version(use.user, place, use.snapshot, use.below, use.result)
            key, address, host, account, text = entry.text.split(b"|", 4)
            origin = Origin(self._places[key], _normal_address(address), host, account)
            process = self._processes.setdefault(entry.sender.pid, Process(origin))
            records = list(process.records_of(entry.sender, origin, text))
        except (ValueError, KeyError):
            logger.exception("an audit entry of Samba's could not be read: %r", entry.text[:1000])
            return [own_record("lost", protocol="smb", count=1)]
        if process.connections <= 0:
            del self._processes[entry.sender.pid]
        return records

    def _add(self, records: Iterable[Record]) -> None:
        for record in records:
            while not self._log.offer(record, may_wait=not self._stopping.is_set()):
                self._stopping.wait(_RETRY_SECONDS)

    def _look_for_ended(self) -> None:
        ended = [pid for pid in self._processes if not psutil.pid_exists(pid)]
        # Otherwise their last words may still be on the way.
        if self._output.is_empty():
            self._note_ended(ended)

    def _note_ended(self, pids: list[int]) -> None:
        for pid in pids:
            self._output.forget(pid)
            address = self._processes.pop(pid).origin.address
            reason = f"the smbd of {address} ended abruptly, so its last change may have no record"
            logger.error("%s", reason)
            self._add([own_record("lost", protocol="smb", count=1, reason=reason)])


def _key_of(export: ServedExport) -> str:
    return digest(repr((export.path, export.source, export.audit)))


@functools.lru_cache(1024)
def _normal_address(address: bytes) -> str:
    return str(parse_address(address.decode()))
