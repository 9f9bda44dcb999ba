"""Tells a search that found nothing because nothing happened from one that could not have found anything."""

import difflib
import os
from datetime import datetime

from fusionpy.audit.records import Record, bytes_of
from fusionpy.audit.searching import Query, is_within, names_in

# A client chooses its name, so there may be any number.
_MOST_HOSTS = 10_000


class Coverage:
    """Is shown every record of a log, and learns which users, clients and exports it knows."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._names: set[str] = set()
        self._exports: set[str] = set()
        self._hosts: set[str] = set()
        # The addresses of the query's client, and those of records that have no client's name.
        self._client_addresses: set[str] = set()
        self._nameless_addresses: set[str] = set()
        self._was_path_audited = False
        # The start or reload since which the path has not been audited.
        self.unaudited_since: datetime | None = None

    def see(self, record: Record) -> None:
        if self._query.user_name is not None and self._query.uid is None:
            self._names.update(names_in(record))
        if self._query.client is not None and record.address:
            self._see_client(record, record.address)
        if self._query.path is None:
            return
        if record.audited is not None:
            self._exports.update(export for export, level in record.audited.items() if level != "off")
            is_audited = _is_audited(self._query.path, record.audited)
            self._was_path_audited |= is_audited
            self.unaudited_since = None if is_audited else self.unaudited_since or record.time
        # The record of the start may have been archived.
        elif record.export and record.export not in self._exports:
            self._exports.add(record.export)
            self._was_path_audited |= _is_audited(self._query.path, {record.export: "all"})

    def _see_client(self, record: Record, address: str) -> None:
        if self._query.matches_client(record):
            self._client_addresses.add(address)
        elif not record.client_host:
            self._nameless_addresses.add(address)
        elif len(self._hosts) < _MOST_HOSTS:
            self._hosts.add(record.client_host.lower())

    def remark_on_client(self) -> str | None:
        if self._query.client is not None and not self._client_addresses:
            return f"no record at all is from {self._query.client}"
        if shared := sorted(self._client_addresses & self._nameless_addresses):
            return f"some records from {', '.join(shared)} have no client's name; search for them by address"
        return None

    def objection(self) -> str | None:
        """Why no record could have matched."""
        name, path = self._query.user_name, self._query.path
        if name is not None and self._query.uid is None:
            names = [os.fsdecode(bytes_of(each)) for each in self._names]
            if (typed := os.fsdecode(name)) not in names:
                close = difflib.get_close_matches(typed.lower(), names, n=1)
                fix = f"did you mean {close[0]}?" if close else "give one user's name, uid or principal"
                return f"--user: neither the name service nor any record knows '{typed}'; {fix}"
        if isinstance(client := self._query.client, str) and not self._client_addresses:
            close = difflib.get_close_matches(client, self._hosts | {each.partition(".")[0] for each in self._hosts}, 1)
            fix = f"did you mean {close[0]}?" if close else "give the client's address or network"
            return f"--client: no record knows '{client}'; {fix}"
        if path is not None and not self._was_path_audited:
            return (
                f"--path: the log shows no audit of {os.fsdecode(path)}; give the server's own path, or set audit in"
                f" its export (audited: {', '.join(sorted(self._exports)) or 'none'})"
            )
        return None


def _is_audited(path: bytes, levels: dict[str, str]) -> bool:
    """The innermost export that holds the path decides, unless an audited one lies below it."""
    is_on = {bytes_of(export): level != "off" for export, level in levels.items()}
    holder = max((export for export in is_on if is_within(path, export)), key=len, default=None)
    return any(on and (export == holder or is_within(export, path)) for export, on in is_on.items())
