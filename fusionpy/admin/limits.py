"""The server's side of `fusionpy limit`."""

from typing import Any

import msgspec

from fusionpy.admin.control import Command
from fusionpy.config.limits import Limit
from fusionpy.exports.limits import Entry, Limits


def limit_commands(limits: Limits) -> dict[str, Command]:
    def described(entry: Entry) -> dict[str, Any]:
        return msgspec.structs.asdict(entry.limit) | {
            "in_force": limits.is_known(entry.limit),
            "source": entry.source,
            "afterwards": entry.afterwards and described(entry.afterwards),
        }

    async def list_(arguments: dict[str, Any]) -> object:
        return [described(entry) for entry in limits.entries()]

    async def unused(arguments: dict[str, Any]) -> object:
        return msgspec.to_builtins({"cleared by command": limits.cleared(), "ended": limits.ended()})

    async def set_(arguments: dict[str, Any]) -> object:
        return described(await limits.set(arguments))

    async def clear(arguments: dict[str, Any]) -> None:
        await limits.clear(Limit(**arguments))

    async def reset(arguments: dict[str, Any]) -> None:
        await limits.reset(Limit(**arguments) if arguments else None)

    return {"limit.list": list_, "limit.unused": unused, "limit.set": set_, "limit.clear": clear, "limit.reset": reset}
