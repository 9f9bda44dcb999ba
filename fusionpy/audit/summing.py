"""Sums up records: one summary for what one user did of one kind, from one client, without a long pause."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime, timedelta

import msgspec

from fusionpy.audit.records import Record

# Longer than the usual interval between two records of a running count.
_PAUSE = timedelta(minutes=2)
# Beyond this many at once, the one that has rested longest ends early.
_MOST_RUNS = 4096
_MOST_PARENTS = 256
_COPIED = ("protocol", "result", "uid", "claimed_uid", "principal", "address", "client", "client_host", "export")


class Summary(msgspec.Struct, kw_only=True, omit_defaults=True):
    """docs/audit.md describes each field."""

    first: datetime
    last: datetime
    event: str
    count: int
    directories: int = 0
    protocol: str | None = None
    operation: str | None = None
    result: str | None = None
    uid: int | None = None
    user: str | None = None
    claimed_uid: int | None = None
    claimed_user: str | None = None
    principal: str | None = None
    address: str | None = None
    client: str | None = None
    client_host: str | None = None
    export: str | None = None
    path: str | None = None
    under: str | None = None
    bytes_read: int = 0
    bytes_written: int = 0

    @property
    def is_success(self) -> bool:
        return self.result == "OK" and self.event != "denied"


class _Run:
    def __init__(self, record: Record, event: str) -> None:
        copied = {name: getattr(record, name) for name in _COPIED}
        self.summary = Summary(first=record.time, last=record.time, event=event, count=0, path=record.path, **copied)
        if not self.summary.is_success:
            self.summary.operation = record.operation
        # Directories that a name was removed from, the latest last.
        self._parents: dict[str, None] = {}

    def add(self, record: Record) -> None:
        summary = self.summary
        summary.first, summary.last = min(summary.first, record.since or record.time), max(summary.last, record.time)
        summary.count += record.count or 1
        summary.bytes_read += record.bytes_read or 0
        summary.bytes_written += record.bytes_written or 0
        # The first records may lack the names.
        summary.user, summary.claimed_user = record.user or summary.user, record.claimed_user or summary.claimed_user
        if summary.is_success:
            summary.directories += record.type == "folder" or self._removes_parent(record)
        if record.path:
            self._cover(record.path)
            if record.event == "rename" and record.source:
                self._cover(record.source)

    def _removes_parent(self, record: Record) -> bool:
        """A record does not say what kind of file was removed, but one that held others was a directory."""
        if record.event != "remove" or not record.path:
            return False
        was_parent, parent = record.path in self._parents, record.path.rpartition("/")[0]
        for path in (record.path, parent):
            self._parents.pop(path, None)
        self._parents[parent] = None
        if len(self._parents) > _MOST_PARENTS:
            del self._parents[next(iter(self._parents))]
        return was_parent

    def _cover(self, path: str) -> None:
        summary = self.summary
        if path != summary.path and not (summary.under and path.startswith(summary.under)):
            shared = os.path.commonpath([f"/{summary.under or summary.path}", f"/{path}"])
            summary.path, summary.under = None, os.path.join(shared, "")


def sum_up(records: Iterable[Record]) -> Iterator[Summary]:
    """In the order in which they end."""
    runs: OrderedDict[Hashable, _Run] = OrderedDict()
    for record in records:
        while runs and abs(record.time - next(iter(runs.values())).summary.last) > _PAUSE:
            yield runs.popitem(last=False)[1].summary
        event = "io" if record.event == "close" else record.event
        key = _key_of(record, event)
        run = runs.pop(key, None) or _Run(record, event)
        run.add(record)
        runs[key] = run
        if len(runs) > _MOST_RUNS:
            yield runs.popitem(last=False)[1].summary
    yield from (run.summary for run in runs.values())


def _key_of(record: Record, event: str) -> Hashable:
    failed = record.operation if event == "denied" or record.result != "OK" else None
    who = record.uid, record.claimed_uid, record.principal, record.address, record.client, record.protocol
    return event, failed, record.result, who, record.export, not record.path
