"""What `status`, `clients` and `health` say of SMB."""

import time
from typing import Any

from fusionpy.admin.view import View, as_text
from fusionpy.smb.shares import is_wanted


def describe_smb(view: View) -> dict[str, Any] | None:
    config = view.config()
    if not is_wanted(config):
        return None
    shares = [
        {
            "name": as_text(share.name),
            "path": as_text(share.export.path),
            "read_only": share.read_only,
            "networks": list(map(str, share.networks)),
        }
        for share in view.samba.shares.values()
    ]
    return {
        "addresses": list(config.bind),
        "port": config.smb.port,
        "domain": config.smb.domain,
        "shares": shares,
        "connections": len(view.samba.connections()),
    }


async def list_smb_clients(view: View) -> list[dict[str, Any]]:
    """One for each user of a connection."""
    connections = list(view.samba.connections().values())
    names = await view.user_names({uid for each in connections for uid in each.uids})
    rows = [
        {
            "address": str(each.address),
            "uid": uid,
            "user": names.get(uid),
            "shares": sorted(as_text(share.name) for key in each.share_keys if (share := view.samba.shares.get(key))),
            "connected_seconds": round(time.monotonic() - each.since),
        }
        for each in connections
        for uid in each.uids
    ]
    return sorted(rows, key=lambda row: (row["address"], row["uid"]))


async def check_smb(view: View, seconds: float) -> list[dict[str, Any]]:
    """Rows as those of the directories."""
    if not is_wanted(view.config()):
        return []
    began_at = time.monotonic()
    problems = [*view.samba.problems(), *await view.samba.probe(seconds)]
    common = {"kind": "smb", "size_bytes": None, "free_bytes": None, "seconds": round(time.monotonic() - began_at, 6)}
    faults = [
        {
            "path": as_text(each.path),
            "healthy": False,
            "state": each.state,
            "problem": each.problem,
            "remedy": each.remedy,
        }
        for each in problems
    ]
    well = {"path": "Samba", "healthy": True, "state": "ok", "problem": None, "remedy": None}
    return [common | row for row in faults or [well]]
