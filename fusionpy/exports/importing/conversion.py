"""The import from end to end."""

from collections.abc import Iterable
from typing import NamedTuple

from fusionpy.exports.importing.entries import read_entries
from fusionpy.exports.importing.host import Host
from fusionpy.exports.importing.namespace import exports_of
from fusionpy.exports.importing.notes import Note, Notes
from fusionpy.exports.importing.tables import Table
from fusionpy.exports.importing.tls import tls_for
from fusionpy.exports.importing.toml_text import configuration_text


class Imported(NamedTuple):
    # Empty if no export is left.
    text: str
    notes: list[Note]


def convert(tables: Iterable[Table], host: Host) -> Imported:
    notes = Notes()
    entries = [entry for table in tables for entry in read_entries(table, notes)]
    exports, tls = exports_of(entries, host, notes), tls_for(entries, host, notes)
    return Imported(configuration_text(exports, host.has_ipv6, tls) if exports else "", list(notes))
