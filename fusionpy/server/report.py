"""What the server says when it is up: its transports with their mount lines, who is admitted, and its status."""

import os
import shlex

from fusionpy.errors import printable
from fusionpy.exports.summary import access_lines, access_to, is_open_to_any, weakest_xprtsec
from fusionpy.rpc.admission import local_addresses
from fusionpy.rpc.certificates import time_text
from fusionpy.rpc.listeners import Endpoint, Transport, bracketed, locate
from fusionpy.server import host_limits
from fusionpy.server.lifecycle import Server
from fusionpy.smb.report import report_lines
from fusionpy.vfs.layout import mount_point_of
from fusionpy.xdr.constants import Xprtsec

_PROTOCOLS = {Transport.TCP: "tcp", Transport.RDMA: "rdma"}


def describe(server: Server) -> list[str]:
    served, admitted = server._served, server._arrivals.admission.entries
    access = {export: access_to(export.rules, admitted) for export in served.roots}
    paths = {
        str(export.pseudo): weakest_xprtsec(entries) for export, entries in access.items() if is_open_to_any(entries)
    }
    lines = []
    for endpoint in server._endpoints:
        devices = f" ({', '.join(endpoint.devices)})" if endpoint.devices else ""
        lines.append(printable(f"{endpoint.transport.value}: listening on {endpoint}{devices}"))
        if endpoint.transport in _PROTOCOLS:
            lines += _mount_lines(endpoint, paths)
    if credentials := server._service.tls.credentials:
        own, modes = credentials.chain[0], "tls or mtls" if credentials.settings.authority else "tls"
        until = time_text(own.not_after)
        lines.append(printable(f"TLS: xprtsec={modes}, as {own.alternative_names or 'no name'}, until {until}"))
    for gap in server._rdma_gaps:
        lines += [printable(f"RDMA: off: {gap.cause}"), *(f"  {printable(remedy)}" for remedy in gap.remedies)]
    lines += report_lines(server.config, server._samba)
    for export, entries in access.items():
        lines += [f"Admitted to {printable(export.path)}:", *(f"  {line}" for line in access_lines(entries))]
    for waiting in served.awaited.values():
        lines.append(printable(f"Not serving {waiting.path} until {mount_point_of(waiting)} is mounted"))
    return lines + [f"Warning: {fault}" for fault in host_limits.faults()]


def summarise(server: Server) -> str:
    """One line on what the server is doing now."""
    transports = dict.fromkeys(endpoint.transport.value for endpoint in server._endpoints)
    service = server._service
    parts = [
        f"Serving {_counted(len(server._served.roots), 'export')} over {' and '.join(transports)}"
        f" to {_counted(len(service.clients), 'client')}"
    ]
    if Transport.RDMA.value not in transports:
        parts.append("RDMA is off")
    if service.grace.is_on:
        parts.append(f"waiting for {_counted(len(service.grace.awaited), 'client')} to reclaim")
    return "; ".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _mount_lines(endpoint: Endpoint, paths: dict[str, Xprtsec]) -> list[str]:
    protocol = _PROTOCOLS[endpoint.transport] + ("6" if ":" in endpoint.address else "")
    options = {
        path: f"proto={protocol},port={endpoint.port}" + (f",xprtsec={xprtsec.name.lower()}" if xprtsec else "")
        for path, xprtsec in paths.items()
        if endpoint.transport is Transport.TCP or not xprtsec
    }
    return [
        f"  mount -t nfs -o {options[path]} {_quote(f'{bracketed(address)}:{path}')} /mnt"
        for address in local_addresses(endpoint.address)
        if endpoint.transport is not Transport.RDMA or locate(address)
        for path in options
    ]


def _quote(word: str) -> str:
    """Safe to show, and exact when pasted into a shell."""
    if printable(word) == word:
        return shlex.quote(word)
    plain = set(range(0x20, 0x7F)) - set(b"\\'")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
