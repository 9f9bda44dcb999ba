"""What the control socket offers, by name."""

from typing import Any

import msgspec

from fusionpy.admin.control import Command
from fusionpy.admin.limits import limit_commands
from fusionpy.config import Config
from fusionpy.nfs.service import Service
from fusionpy.policy.limits import Limits


def commands_for(config: Config, service: Service, limits: Limits) -> dict[str, Command]:
    async def flush_identities(arguments: dict[str, Any]) -> object:
        return {"entries": service.directory.flush()}

    async def access_settings(arguments: dict[str, Any]) -> object:
        settings = msgspec.to_builtins(config)
        return {key: settings[key] for key in ("export", "bind", "allow", "kerberos", "identity")}

    return {
        "access.settings": access_settings,
        "identity.flush": flush_identities,
        **limit_commands(limits),
    }
