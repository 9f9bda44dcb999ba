"""The server's side of `fusionpy status`. It touches no disk, so it answers while a volume hangs."""

import os
import time
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import msgspec

from fusionpy.admin.clients import describe_awaited
from fusionpy.admin.smb import describe_smb
from fusionpy.admin.view import TRANSPORT_NAMES, View, as_text
from fusionpy.config import Export
from fusionpy.exports.summary import Access, access_to
from fusionpy.problems import Problem
from fusionpy.rpc.listeners import Transport
from fusionpy.vfs.layout import mount_point_of
from fusionpy.xdr.constants import DelegationKind

_STATE_COUNTS = ("open_files", "delegations", "recalls", "revocations", "lock_ranges", "lock_waiters")


def describe_server(view: View) -> dict[str, Any]:
    config, counters = view.config(), view.counters()
    with_rdma = {endpoint.address for endpoint in view.endpoints() if endpoint.transport is Transport.RDMA}
    return {
        "pid": os.getpid(),
        "problems": describe_problems(view.problems()),
        "listeners": [
            {
                "transport": TRANSPORT_NAMES[endpoint.transport],
                "address": endpoint.address,
                "port": endpoint.port,
                "devices": list(endpoint.devices),
            }
            for endpoint in view.endpoints()
        ],
        "rdma_problems": [
            "; ".join(view.rdma_problems.get(address) or [f"no RDMA device has the address {address}"])
            for address in config.bind
            if address not in with_rdma
        ],
        "admitted": list(map(str, view.admitted())),
        "exports": [
            *(_describe_export(each, each.pseudo, access_to(each.rules, view.admitted())) for each in view.roots()),
            *(_describe_export(export, pseudo, None) for pseudo, export in view.awaited().items()),
        ],
        "smb": describe_smb(view),
        "clients": sum(client.is_confirmed for client in view.clients),
        "connections": view.connection_counts(),
        **{name: counters[name] for name in _STATE_COUNTS},
        "delegations_by_kind": delegations_by_kind(counters),
        "grace": _describe_grace(view),
        "pools": describe_pools(counters),
        "stuck_threads": counters["stuck_threads"],
    }


def describe_problems(problems: Iterable[Problem]) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(each) | {"path": as_text(each.path)} for each in problems]


def delegations_by_kind(counters: dict[str, int]) -> dict[str, int]:
    return {kind.name.lower(): counters[f"{kind.name.lower()}_delegations"] for kind in DelegationKind}


def describe_pools(counters: dict[str, int]) -> dict[str, dict[str, int]]:
    return {
        **{
            name: {
                "size": counters[f"{name}_threads"],
                "in_use": counters[f"{name}_busy"],
                "queued": counters[f"{name}_queue"],
            }
            for name in ("copy", "read", "data", "sync", "metadata", "change")
        },
        "requests": {"size": counters["most_requests"], "in_use": counters["requests"]},
        "buffers": {"size": counters["most_buffers"], "in_use": counters["buffers"]},
    }


def _describe_grace(view: View) -> dict[str, Any] | None:
    if not view.grace.is_on:
        return None
    return {
        "seconds_left": max(0, round(view.grace.ends_at - time.monotonic())),
        "waiting_for": [describe_awaited(view, owner) for owner in sorted(view.grace.awaited)],
    }


def _describe_export(export: Export, pseudo: PurePosixPath, access: list[Access] | None) -> dict[str, Any]:
    """One that waits for its mount point has no `access`."""
    return {
        "path": as_text(export.path),
        "pseudo_path": as_text(str(pseudo)),
        "awaits_mount": as_text(mount_point_of(export) or "") if access is None else None,
        "read_only": export.read_only,
        "rules": len(export.clients or ()),
        "access": access or [],
    }
