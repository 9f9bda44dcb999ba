"""What the control socket offers, by name."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from fusionpy.admin.control import Command
from fusionpy.admin.limits import limit_commands
from fusionpy.admin.snapshots import snapshot_commands
from fusionpy.admin.status import describe_problems
from fusionpy.admin.view import View
from fusionpy.exports.limits import Limits
from fusionpy.nfs4.service import Service
from fusionpy.server import facts
from fusionpy.server.reloading import Changes


def commands_for(
    view: View, service: Service, limits: Limits, reload_settings: Callable[[], Awaitable[Changes]]
) -> dict[str, Command]:
    async def flush_identities(arguments: dict[str, Any]) -> object:
        service.audit.flush_names()
        entries = service.name_service.flush()
        await service.host_names.refresh()
        return {"entries": entries}

    async def access_settings(arguments: dict[str, Any]) -> object:
        settings = msgspec.to_builtins(view.config())
        return {key: settings[key] for key in ("export", "bind", "allow", "kerberos", "identity", "state_dir")}

    async def reload(arguments: dict[str, Any]) -> object:
        return dataclasses.asdict(await reload_settings())

    async def disconnect_smb(arguments: dict[str, Any]) -> object:
        await view.samba.disconnect(arguments["uid"])
        return {}

    async def smb_problems(arguments: dict[str, Any]) -> object:
        return {"problems": describe_problems(view.samba.problems())}

    return {
        "smb.problems": smb_problems,
        "smb.disconnect": disconnect_smb,
        "reload": reload,
        "doctor.facts": lambda arguments: facts.tell(
            view.config(), view.endpoints(), view.problems(), view.tls.credentials
        ),
        "access.settings": access_settings,
        "identity.flush": flush_identities,
        **limit_commands(limits),
        **snapshot_commands(view),
    }
