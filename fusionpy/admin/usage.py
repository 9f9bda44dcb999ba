"""The server's side of `fusionpy usage`. Takes what the threads have counted, and has it added to the history."""

import asyncio
import contextlib
import heapq
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusionpy._native.observe import counters
from fusionpy.admin.clients import host_of
from fusionpy.admin.load import address_text
from fusionpy.admin.view import View, as_text
from fusionpy.background import Background
from fusionpy.blocking import PoolFull, for_loop, start_thread
from fusionpy.errors import printable
from fusionpy.identity.accounts import NO_ID
from fusionpy.logs import unthrottled_logger
from fusionpy.usage import history
from fusionpy.usage.history import HOUR, OTHER, Batch, Entry, Source, added, weight

logger = unthrottled_logger(__name__)

_SAVE_SECONDS = 10
# How long a stopping server waits for the state directory.
_LAST_SAVE_SECONDS = 5
_MOST_UNSAVED_ROWS = 10_000
_MOST_RECENT_USERS = 256
_NOTHING = (0, 0, 0, 0)


class UsageRecorder:
    """It belongs to the front end."""

    def __init__(self, view: View, export_paths: Mapping[int, bytes]) -> None:
        """`export_paths` has every export that was served since the start, by id."""
        self._view, self._export_paths = view, export_paths
        self._directory = Path(view.config().state_dir)
        self._run, self._serial = secrets.token_hex(8), 1
        # By hour and source.
        self._counted: dict[tuple[int, Source], Entry] = {}
        # It stays as it is until it is known to be stored.
        self._batch: Batch | None = None
        self._saving: asyncio.Future[None] | None = None
        self._shrunk_in_hour = 0
        self._names: dict[int, str] = {}
        # For the metrics: by uid, the figures since the user came in. The least busy of late come first.
        self.recent_users: dict[int, Sequence[int]] = {}
        self.failure: str | None = None

    def name_of(self, uid: int) -> str | None:
        return self._names.get(uid)

    async def unsaved(self, arguments: dict[str, Any]) -> object:
        """The command reads the history itself, so that a long report costs the server nothing."""
        await self.refresh()
        return {"batches": [*filter(None, [self._batch]), self._next_batch()], "failure": self.failure}

    async def refresh(self) -> None:
        if uids := self._collect() - {NO_ID}:
            names = self._names | await self._view.user_names(uids)
            self._names = {uid: names[uid] for uid in self.recent_users if uid in names}

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            await self.refresh()
            if self._saving:
                self._note_failure("the state directory does not answer; see fusionpy health")
            self._start_saving()

    async def finish(self) -> None:
        """Call after the threads have stopped."""
        self._collect()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_SECONDS):
                # The batch in hand, again if that fails, and then the rest.
                for _ in range(3):
                    self._start_saving()
                    if self._saving:
                        await asyncio.wait([self._saving])
        if self._batch or self._counted:
            logger.error("the latest usage is lost, since it could not be stored")

    def _collect(self) -> set[int]:
        """Return the busiest users."""
        window, hour = counters.collect_usage(), int(time.time()) // HOUR * HOUR
        rest, origins = _usage_in(window.total()), window.by_origin()
        if not any(rest):
            return set()
        wanted = {client_id for client_id, *_ in origins}
        hosts = {client.id: host_of(client.owner) for client in self._view.clients if client.id in wanted}
        users: defaultdict[int, Sequence[int]] = defaultdict(lambda: _NOTHING)
        for client_id, address, uid, export_id, load in origins:
            figures = _usage_in(load)
            source = Source(uid, address_text(address), as_text(self._export_paths.get(export_id, b"")))
            self._add(hour, source, hosts.get(client_id), figures)
            users[uid] = added(users[uid], figures)
            rest = [max(whole - part, 0) for whole, part in zip(rest, figures, strict=True)]
        if any(rest):
            self._add(hour, OTHER, None, rest)
        busiest = heapq.nlargest(_MOST_RECENT_USERS, users, key=lambda uid: weight(users[uid]))
        for uid in reversed(busiest):
            self.recent_users[uid] = added(self.recent_users.pop(uid, _NOTHING), users[uid])
        self.recent_users = dict(list(self.recent_users.items())[-_MOST_RECENT_USERS:])
        return set(busiest)

    def _add(self, hour: int, source: Source, host: str | None, figures: Sequence[int]) -> None:
        if (hour, source) not in self._counted and len(self._counted) >= _MOST_UNSAVED_ROWS:
            source, host = OTHER, None
        known = self._counted.get((hour, source), Entry(source, None, None, _NOTHING))
        self._counted[hour, source] = Entry(source, None, host or known.host, added(known.figures, figures))

    def _next_batch(self) -> Batch:
        entries = [
            (hour, Entry(source, self.name_of(source.uid), entry.host, entry.figures))
            for (hour, source), entry in self._counted.items()
        ]
        exports = {as_text(export.path): export.homes for export in self._view.roots()}
        return Batch(self._run, self._serial, entries, exports)

    def _start_saving(self) -> None:
        if self._batch is None and self._counted:
            self._batch, self._counted = self._next_batch(), {}
            self._serial += 1
        if (batch := self._batch) and not self._saving:
            with contextlib.suppress(PoolFull):
                self._saving = for_loop(start_thread("usage", lambda: self._save(batch)))
                self._saving.add_done_callback(self._on_saved)

    def _save(self, batch: Batch) -> None:
        """Waits."""
        try:
            history.store(self._directory, batch)
            if self._shrunk_in_hour != (hour := batch.entries[-1][0]):
                history.shrink(self._directory)
                self._shrunk_in_hour = hour
        except sqlite3.Error as error:
            if not history.is_damage(error):
                raise
            history.set_aside(self._directory)
            logger.error("the usage history was damaged, and begins afresh; the old one is %s", history.DAMAGED_NAME)
            history.store(self._directory, batch)

    def _on_saved(self, saving: asyncio.Future[None]) -> None:
        self._saving = None
        if error := saving.exception():
            self._note_failure(getattr(error, "strerror", None) or str(error))
        else:
            self._batch = self.failure = None

    def _note_failure(self, cause: str) -> None:
        if cause != self.failure:
            place = printable(self._directory / history.NAME)
            logger.warning("usage is kept in memory until %s can be written: %s", place, printable(cause))
        self.failure = cause


@contextlib.asynccontextmanager
async def recording_usage(view: View, export_paths: Mapping[int, bytes]) -> AsyncIterator[UsageRecorder]:
    """Enter before the threads start, and leave after they have stopped."""
    recorder, background = UsageRecorder(view, export_paths), Background()
    background.start(recorder.keep_saving())
    try:
        yield recorder
    finally:
        await background.close()
        await recorder.finish()


def _usage_in(load: Sequence[int]) -> list[int]:
    calls, read, written, _, copied = load
    return [calls, read, written, copied]
