"""The server's part in `fusionpy snapshot create`."""

import os
from typing import Any

from fusionpy.admin.control import Command
from fusionpy.admin.view import View, as_text


def snapshot_commands(view: View) -> dict[str, Command]:
    async def prepare(arguments: dict[str, Any]) -> object:
        """For the export whose root has this device and inode number."""
        for export, root in view.roots().items():
            if (root.volume, root.inode) == (arguments["device"], arguments["inode"]):
                return {
                    "is_served": True,
                    "pid": os.getpid(),
                    "ends_at": [as_text(f"{export.path}/{each.path}") for each in export.junctions],
                    "leave_out": await view.snapshots.prepare(root, export) if arguments["recall"] else [],
                }
        return {"exports": list(view.export_paths().values())}

    return {"snapshot.prepare": prepare}
