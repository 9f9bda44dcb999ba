"""The commands that look at a running server, and its metrics."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from fusionpy.admin import clients, holdings, load
from fusionpy.admin.control import Command
from fusionpy.admin.files import FileNames
from fusionpy.admin.health import DEFAULT_SECONDS, Health
from fusionpy.admin.smb import list_smb_clients
from fusionpy.admin.status import describe_server
from fusionpy.admin.usage import UsageRecorder
from fusionpy.admin.view import View


@contextlib.asynccontextmanager
async def watching(view: View, usage: UsageRecorder, version: str) -> AsyncIterator[dict[str, Command]]:
    """Enter once the threads run, and leave before they stop."""
    started_at = time.monotonic()
    health, file_names = Health(view), FileNames(view)
    meter = load.LoadMeter(view, file_names)
    metrics_addresses: list[dict[str, Any]] = []

    async def status(arguments: dict[str, Any]) -> object:
        uptime = round(time.monotonic() - started_at)
        return {"version": version, "uptime_seconds": uptime, **describe_server(view), "metrics": metrics_addresses}

    async def check_health(arguments: dict[str, Any]) -> object:
        return await health.check(arguments.get("seconds", DEFAULT_SECONDS))

    async def list_clients(arguments: dict[str, Any]) -> object:
        return {"clients": await clients.list_clients(view), "smb_clients": await list_smb_clients(view)}

    async def evict(arguments: dict[str, Any]) -> object:
        return {"evicted": await clients.evict(view, arguments["client"])}

    async def top(arguments: dict[str, Any]) -> object:
        return await meter.measure(arguments["seconds"], min(arguments["rows"], load.MOST_ROWS))

    def listing(name: str, find_all: holdings.Finder, find_for_path: holdings.Finder) -> Command:
        async def command(arguments: dict[str, Any]) -> object:
            path = bytes.fromhex(arguments["path"]) if arguments["path"] else None
            limit = min(arguments["limit"], holdings.MOST_ROWS)
            found = (find_for_path if path else find_all)(view)
            rows, counts = await holdings.select(view, file_names, found, path, arguments["uid"], limit)
            return {name: rows, **counts}

        return command

    async with contextlib.AsyncExitStack() as parts:
        parts.push_async_callback(file_names.close)
        if settings := view.config().metrics:
            # It loads prometheus-client, which would add to every other server's start.
            from fusionpy.admin.exporter import exporting

            metrics_addresses += await parts.enter_async_context(exporting(settings, view, health, usage, version))
        yield {
            "status": status,
            "health": check_health,
            "clients": list_clients,
            "evict": evict,
            "top": top,
            "usage": usage.unsaved,
            "opens": listing("opens", holdings.all_opens, holdings.all_opens),
            "locks": listing("locks", holdings.all_locks, holdings.possible_locks),
        }
