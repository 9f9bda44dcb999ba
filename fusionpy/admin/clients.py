"""The server's side of `fusionpy clients` and `fusionpy evict`."""

import asyncio
import ipaddress
import re
import time
from collections import Counter
from typing import Any

from fusionpy.admin.view import TRANSPORT_NAMES, View, as_text
from fusionpy.logs import unthrottled_logger
from fusionpy.state.clients import Client
from fusionpy.xdr.constants import Flavor

logger = unthrottled_logger(__name__)

# The transport security may come first, and a uniquifier before the host's name.
_LINUX_OWNER = re.compile(rb"(?:m?tls:)?Linux NFSv4\.\d+ (?:.*/)?([^/]+)", re.DOTALL)
_FLAVORS = (Flavor.NONE, Flavor.SYS, Flavor.KRB5, Flavor.KRB5I, Flavor.KRB5P)


def host_of(owner: bytes) -> str | None:
    match = _LINUX_OWNER.fullmatch(owner)
    return as_text(match[1]) if match else None


def id_text(client_id: int) -> str:
    """As in the audit log."""
    return f"{client_id:016x}"


def describe_awaited(view: View, owner: bytes) -> dict[str, Any]:
    """A client of the last run. It has an address once it has come back."""
    client = view.clients.confirmed_with(owner)
    return {"name": as_text(owner), "host": host_of(owner), "address": client.address if client else None}


def describe_client(view: View, client: Client) -> dict[str, Any]:
    sessions, now = client.sessions.values(), time.monotonic()
    peers = Counter(view.peers[number] for number in sorted(client.connection_ids()) if number in view.peers)
    counts = client.native.counts
    if view.clients.has_expired(client, now):
        state = "expired"
    else:
        state = "reclaiming" if client.owner in view.grace.awaited else "active"
    return {
        "id": id_text(client.id),
        "name": as_text(client.owner),
        "host": host_of(client.owner),
        "address": client.address,
        "principal": as_text(client.kerberos_name) or None,
        "xprtsec": client.xprtsec.name.lower(),
        "certificates": [each._asdict() for each in dict.fromkeys(peer.certificate for peer in peers) if each],
        "state": state,
        "idle_seconds": max(0, round(now - client.renewed_at)),
        "versions": sorted({f"4.{session.backchannel.minor_version}" for session in sessions}),
        "connections": [
            {
                "transport": TRANSPORT_NAMES[peer.transport],
                "address": peer.address,
                "server_address": peer.local_address,
                "device": peer.device,
                "count": count,
            }
            for peer, count in peers.items()
        ],
        "flavors": [
            flavor.name.lower()
            for flavor in _FLAVORS
            if any(session.published.has_used(flavor) for session in sessions)
        ],
        "has_callbacks": any(session.backchannel.is_up for session in sessions),
        "opens": counts.opens,
        "delegations": counts.delegations,
        "locks": view.locks.range_counts[client],
    }


async def list_clients(view: View) -> list[dict[str, Any]]:
    rows = []
    for client in view.clients:
        if view.clients.confirmed_with(client.owner) is client:
            rows.append(describe_client(view, client))
            await asyncio.sleep(0)
    return sorted(rows, key=lambda row: (row["host"] or "", row["address"], row["id"]))


async def evict(view: View, wanted: str) -> list[dict[str, Any]]:
    """`wanted` is an id, an address, a name or a host. The grace period stops waiting for such clients too."""
    address = _as_address(wanted)
    evicted = []
    for client in view.clients:
        if client.is_confirmed and (
            wanted == id_text(client.id) or _is_called(client.owner, wanted) or address in client.addresses(view.peers)
        ):
            evicted.append(describe_client(view, client))
            view.clients.remove(client)
    for owner in [owner for owner in view.grace.awaited if _is_called(owner, wanted)]:
        evicted.append({"id": None, **describe_awaited(view, owner), "opens": 0, "delegations": 0, "locks": 0})
        view.records.discard(owner)
        view.grace.give_up_on(owner)
    for client_row in evicted:
        logger.warning('evicted "%s" (%s)', client_row["name"], client_row["address"] or "not back since the restart")
    # Others may now take what it held, so it must not reclaim that after a crash.
    await view.records.written()
    fields = ("id", "name", "host", "address", "opens", "delegations", "locks")
    return [{field: row[field] for field in fields} for row in evicted]


def _is_called(owner: bytes, wanted: str) -> bool:
    return wanted in (as_text(owner), host_of(owner))


def _as_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        return text
