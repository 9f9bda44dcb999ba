"""The server's side of `fusionpy top`. The threads keep tallies only while a window is open."""

import asyncio
import contextlib
import heapq
import ipaddress
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fusionpy._native.observe import counters
from fusionpy._native.observe.loads import Window
from fusionpy.admin.clients import host_of
from fusionpy.admin.files import FileId, FileNames
from fusionpy.admin.holdings import describe_file
from fusionpy.admin.view import View
from fusionpy.errors import StartupError
from fusionpy.identity.accounts import NO_ID
from fusionpy.usage.history import weight

MOST_ROWS = 200
_MOST_WINDOWS = 8
_SEARCH_SECONDS = 1

_Key = TypeVar("_Key")
# Calls, bytes read, bytes written, nanoseconds and bytes copied.
_Figures = Sequence[int]


class LoadMeter:
    def __init__(self, view: View, file_names: FileNames) -> None:
        self._view = view
        self._file_names = file_names
        self._windows: list[Window] = []

    async def measure(self, seconds: float, rows: int) -> dict[str, Any]:
        with self._window() as window:
            began_at = time.monotonic()
            await asyncio.sleep(seconds)
            seconds = time.monotonic() - began_at
        origins = window.by_origin()
        users = _busiest(((uid, figures) for _, _, uid, _, figures in origins), rows)
        machines = _busiest(((address, figures) for _, address, _, _, figures in origins), rows)
        exports = _busiest(((number, figures) for _, _, _, number, figures in origins if number), rows)
        await asyncio.sleep(0)
        files = heapq.nlargest(rows, window.by_file(), key=lambda row: weight(row[3]))
        user_names, file_names = await asyncio.gather(
            self._view.user_names(({uid for uid, _ in users} | {uid for _, _, uid, _ in files}) - {NO_ID}),
            self._file_names.find({FileId(number, handle) for number, handle, _, _ in files}, _SEARCH_SECONDS),
        )
        paths, owners = self._view.export_paths(), {client.id: client.owner for client in self._view.clients}
        owners_at = {address: owners[client_id] for client_id, address, *_ in origins if client_id in owners}

        def user(uid: int) -> dict[str, Any]:
            return {"uid": None if uid == NO_ID else uid, "user": user_names.get(uid)}

        def machine(address: bytes) -> dict[str, Any]:
            return {"address": address_text(address), "host": host_of(owners_at.get(address, b""))}

        return {
            "seconds": round(seconds, 3),
            "total": _rates(window.total(), seconds),
            "users": [user(uid) | _rates(figures, seconds) for uid, figures in users],
            "clients": [machine(address) | _rates(figures, seconds) for address, figures in machines],
            "exports": [{"path": paths.get(number)} | _rates(figures, seconds) for number, figures in exports],
            "files": [
                describe_file(FileId(number, handle), file_names, paths) | user(uid) | _rates(figures, seconds)
                for number, handle, uid, figures in files
            ],
        }

    @contextlib.contextmanager
    def _window(self) -> Iterator[Window]:
        if len(self._windows) >= _MOST_WINDOWS:
            raise StartupError(f"{_MOST_WINDOWS} others are running fusionpy top already; end one of them")
        window = Window()
        counters.collect(self._windows)
        self._windows.append(window)
        counters.set_watched(True)
        try:
            yield window
        finally:
            counters.set_watched(len(self._windows) > 1)
            counters.collect(self._windows)
            self._windows.remove(window)


def _busiest(rows: Iterable[tuple[_Key, _Figures]], count: int) -> list[tuple[_Key, _Figures]]:
    groups: defaultdict[_Key, list[_Figures]] = defaultdict(list)
    for key, figures in rows:
        groups[key].append(figures)
    sums = ((key, [sum(column) for column in zip(*group, strict=True)]) for key, group in groups.items())
    return heapq.nlargest(count, sums, key=lambda row: weight(row[1]))


def _rates(figures: _Figures, seconds: float) -> dict[str, float | None]:
    calls, read, written, nanoseconds, _ = figures
    return {
        "calls_per_second": round(calls / seconds, 2),
        "read_bytes_per_second": round(read / seconds),
        "written_bytes_per_second": round(written / seconds),
        "mean_seconds": round(nanoseconds / calls / 1e9, 7) if calls else None,
    }


def address_text(packed: bytes) -> str:
    address = ipaddress.IPv6Address(packed)
    return str(address.ipv4_mapped or address)
