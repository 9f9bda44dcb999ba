"""Turns the native threads' events into records."""

import functools
import ipaddress
import os
from datetime import UTC, datetime

from msgspec.structs import replace

from fusionpy._native.observe.audit.events import Occasion
from fusionpy.audit.clients import ClientHosts
from fusionpy.audit.details import add_details
from fusionpy.audit.events import TRANSFER, AuditedFile, Event, Who
from fusionpy.audit.paths import Paths
from fusionpy.audit.records import Record, text_of
from fusionpy.identity.accounts import NO_ID
from fusionpy.rpc.certificates import Identity
from fusionpy.xdr.constants import Access, Flavor, Op, Status, Xprtsec

_OPERATIONS = {int(op): op.name for op in Op}
_RESULTS = {int(status): status.name for status in Status}
_REASONS: dict[int, str] = {
    Occasion.INTERVAL: "interval",
    Occasion.LEASE_EXPIRED: "lease expired",
    Occasion.CLIENT_GONE: "client gone",
    Occasion.SHUTDOWN: "shutdown",
    # A checkpoint's records are only ever seen after one.
    Occasion.CHECKPOINT: "crash",
}


def time_of(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC)


@functools.lru_cache(4096)
def _origin(flavor: int, packed_address: bytes, client_id: int) -> tuple[str, str, str]:
    address = ipaddress.IPv6Address(packed_address)
    return Flavor(flavor).name.lower(), str(address.ipv4_mapped or address), f"{client_id:016x}"


_identity = functools.lru_cache(4096)(Identity.parse)


class Describer:
    def __init__(self, paths: Paths, hosts: ClientHosts) -> None:
        self._paths = paths
        self._hosts = hosts

    def records_of(self, event: Event) -> list[Record]:
        record = self._begin(event.who, event.current.export_id, event.nanoseconds)
        record.path, record.file_id = self._path_and_id(event.current)
        if event.source:
            record.source, record.source_id = self._path_and_id(event.source)
        record.result = _RESULTS.get(event.status) or str(event.status)
        if event.since:
            record.since = time_of(event.since)
        if event.opcode == TRANSFER:
            record.event = "close" if event.ends_open else "io"
            record.bytes_read, record.bytes_written = event.bytes_read, event.bytes_written
            record.reason = _REASONS.get(event.occasion)
            return [record]
        record.operation = _OPERATIONS[event.opcode]
        record.change_id = f"{event.change_id:016x}" if event.change_id else None
        add_details(record, event)
        if event.status or event.is_denial:
            _add_failure(record, event)
        return _with_effects(record, event) if event.has_created or event.has_truncated else [record]

    def home_record(self, who: Who, export_id: int, nanoseconds: int, name: bytes, file_id: int) -> Record:
        record = self._begin(who, export_id, nanoseconds)
        record.event, record.result, record.type, record.reason = "create", "OK", "folder", "home folder"
        record.path, record.file_id = text_of(os.path.join(self._paths.of_export(export_id), name)), file_id
        return record

    def _begin(self, who: Who, export_id: int, nanoseconds: int) -> Record:
        """A record that so far says only who, where and when."""
        record = Record(time=time_of(nanoseconds), event="io", port=who.port or None)
        record.flavor, record.address, record.client = _origin(who.flavor, who.address, who.client_id)
        record.client_host = self._hosts.of(who.client_id)
        record.export = text_of(self._paths.of_export(export_id))
        if who.uid != NO_ID:
            record.uid, record.gid = who.uid, who.gid
        if who.principal:
            record.principal = text_of(who.principal)
        if who.xprtsec:
            record.xprtsec = Xprtsec(who.xprtsec).name.lower()
        if who.certificate:
            record.certificate, record.certificate_issuer, record.certificate_serial = _identity(who.certificate)
        # A principal has an id only once an export has taken the call and the directory has been asked.
        has_claim = who.flavor == Flavor.SYS or (bool(who.principal) and NO_ID not in (who.uid, who.claimed_uid))
        if has_claim and who.claimed_uid != who.uid:
            record.claimed_uid = who.claimed_uid
        return record

    def _path_and_id(self, subject: AuditedFile) -> tuple[str | None, int | None]:
        path = self._paths.of(subject)
        return text_of(path) if path else None, self._paths.id_of(subject)


def _add_failure(record: Record, event: Event) -> None:
    if event.withheld:
        record.withheld = [right.name.lower() for right in Access if right & event.withheld]
    if event.who.uid == NO_ID:
        record.reason = "export rules"
    if event.is_denial:
        record.event = "denied"
    record.count = event.bytes_read or None


def _with_effects(opening: Record, event: Event) -> list[Record]:
    """What an OPEN did to the file has a record of its own, which stands even if the OPEN then failed."""
    effect = replace(opening, result="OK", access=None)
    if event.has_created:
        effect.event, effect.type = "create", "file"
    else:
        effect.event, effect.size = "truncate", 0
    plain = dict.fromkeys(("mode", "owner", "group", "acl", "size", "accessed", "modified"))
    return [effect, replace(opening, **plain)]
