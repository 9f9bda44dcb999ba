"""Picks records, and shows them as text."""

import functools
import ipaddress
import json
from dataclasses import dataclass
from datetime import datetime
from ipaddress import IPv4Network, IPv6Network

import msgspec

from fusionpy.audit.records import Record, bytes_of
from fusionpy.audit.summing import Summary
from fusionpy.errors import printable

# The rest is of interest only to programs, or has its own place in a line.
_NOT_LISTED = frozenset(
    {"format", "sequence", "previous", "time", "event", "result", "uid", "gid", "user", "claimed_uid", "claimed_user"}
    | {"address", "port", "client", "export", "path", "since"}
)


@dataclass(frozen=True)
class Query:
    """A record must meet every condition that is given."""

    path: bytes | None = None
    file_id: int | None = None
    # A user is matched by either.
    user_name: bytes | None = None
    uid: int | None = None
    events: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None
    # A network, or in lower case a client's name or id.
    client: IPv4Network | IPv6Network | str | None = None
    protocol: str | None = None

    def matches_but_for_path(self, record: Record) -> bool:
        return (
            (self.since is None or record.time >= self.since)
            and (self.until is None or (record.since or record.time) < self.until)
            and (not self.events or record.event in self.events)
            and (self.file_id is None or self.file_id in (record.file_id, record.source_id, record.replaced_id))
            and (self.protocol is None or self.protocol == _protocol_of(record))
            and self._matches_user(record)
            and self.matches_client(record)
        )

    def matches_client(self, record: Record) -> bool:
        if self.client is None:
            return True
        if isinstance(self.client, str):
            return self.client == record.client or _is_called(record.client_host, self.client)
        return _is_in(record.address, self.client)

    def _matches_user(self, record: Record) -> bool:
        if self.uid is None and self.user_name is None:
            return True
        if self.uid is not None and self.uid in (record.uid, record.claimed_uid):
            return True
        return any(bytes_of(name) == self.user_name for name in names_in(record))

    def matches_path(self, record: Record) -> bool:
        if self.path is None:
            return True
        if record.names and self.path in bytes_of(record.names):
            return True
        # Renaming a directory moves all that is under it.
        is_rename = record.event == "rename"
        paths = map(bytes_of, filter(None, (record.path, record.source)))
        return any(is_within(path, self.path) or (is_rename and is_within(self.path, path)) for path in paths)

    def might_match_path(self, record: Record) -> bool:
        """Whether the record has no path, but is of an export that the query's path lies in or above."""
        if self.path is None or record.path or not record.export:
            return False
        export = bytes_of(record.export)
        return is_within(export, self.path) or is_within(self.path, export)


def _protocol_of(record: Record) -> str | None:
    """The server's own records have none."""
    return record.protocol or ("nfs" if record.export else None)


def _is_called(host: str | None, name: str) -> bool:
    """Either may lack the domain."""
    if host is None:
        return False
    host = host.lower()
    return name in (host, host.partition(".")[0]) or host == name.partition(".")[0]


@functools.lru_cache(4096)
def _is_in(address: str | None, network: IPv4Network | IPv6Network) -> bool:
    try:
        return ipaddress.ip_address(address or "") in network
    except ValueError:
        return False


def names_in(record: Record) -> list[str]:
    names = [record.user, record.claimed_user, record.principal]
    # An export's rules refuse a principal before it is mapped to a user.
    if record.principal and record.uid is None:
        names.append(record.principal.rpartition("@")[0])
    return [name for name in names if name]


def is_within(path: bytes, directory: bytes) -> bool:
    return path == directory or path.startswith(directory.removesuffix(b"/") + b"/")


def as_text(record: Record) -> str:
    """One line that is safe for a terminal, even if the log is not the server's work."""
    words = [record.time.astimezone().isoformat(timespec="seconds"), as_word(record.event)]
    if record.export:
        words += map(as_word, (who_in(record), record.address, record.result, record.path))
    fields = msgspec.to_builtins(record)
    words += [f"{name}={as_word(value)}" for name, value in fields.items() if name not in _NOT_LISTED]
    return printable(" ".join(words))


def who_in(record: Record | Summary) -> str:
    served, claimed = record.user or record.uid, record.claimed_user or record.claimed_uid
    return ">".join(str(each) for each in (claimed, served) if each is not None)


def as_word(value: object) -> str:
    """In quotes if it could pass for several words."""
    if value is None or value == "":
        return "?"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return '"{}"'.format(value.replace('"', '\\"')) if " " in value or '"' in value else value
