"""Takes the scheduled snapshots, and gives up old ones when a volume fills. No volume waits for another."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from fusionpy._native.vfs import eviction
from fusionpy._native.vfs.references import FileRef
from fusionpy.background import Background
from fusionpy.config.snapshots import Schedule
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger, unthrottled_logger
from fusionpy.problems import Problem
from fusionpy.snapshots import jobs, schedule
from fusionpy.snapshots.store import SnapshotError, Store
from fusionpy.vfs.layout import ServedExport
from fusionpy.vfs.tree import Roots
from fusionpy.vfs.workers import Workers

logger = unthrottled_logger(__name__)
repeating_logger = throttled_logger(__name__)

_TICK_SECONDS = 5
_RETRY_SECONDS = 300
# A call that met the full volume may be judged only after room was made.
_HOPEFUL_SECONDS = 2
# For so long `status` tells of a snapshot that was given up.
_REMINDER_SECONDS = 86400

_Duty = Callable[[int], Coroutine[Any, Any, object]]


@dataclass
class Progress:
    """Of one export's schedule."""

    # On the wall clock.
    last: float | None = None
    failure: str | None = None
    # On the monotonic clock.
    due_since: float | None = None
    retry_at: float = 0

    def trouble(self, schedule_of_export: Schedule, now: float) -> str | None:
        is_late = self.due_since is not None and now - self.due_since > schedule.interval_of(schedule_of_export)
        return self.failure or ("it was not done when the next was due" if is_late else None)


@dataclass
class _Room:
    """Of one volume. The times are on the monotonic clock."""

    needed: int = 0
    made_at: float = -_HOPEFUL_SECONDS
    hopeless_until: float = 0


class Keeper:
    def __init__(
        self, roots: Callable[[], Roots], workers: Workers, recall_writes: Callable[[set[int]], Awaitable[None]]
    ) -> None:
        self._roots, self._workers, self._recall_writes = roots, workers, recall_writes
        self._background = Background()
        # By duty and volume.
        self._running: set[tuple[_Duty, int]] = set()
        self._rooms: defaultdict[int, _Room] = defaultdict(_Room)
        # Both by the export's id.
        self._progress: defaultdict[int, Progress] = defaultdict(Progress)
        self._last_dropped: dict[int, tuple[str, float]] = {}
        self.dropped = 0

    async def close(self) -> None:
        await self._background.close()

    async def prepare(self, root: FileRef, export: ServedExport) -> list[int]:
        """Before a snapshot: have clients hand in what they hold back. Return the inode numbers to leave out."""
        await self._recall_writes({root.export_id})
        return [junction.inode for junction in export.junctions if junction.inode]

    async def is_making_room(self, volume: int, needed: int = 0) -> bool:
        """It begins to, if the volume is short and has snapshots."""
        room = self._rooms[volume]
        if time.monotonic() >= room.hopeless_until and await self._can_make_room(volume, needed):
            room.needed = max(room.needed, needed)
            self._start(self._make_room, volume)
        return (self._make_room, volume) in self._running or time.monotonic() < room.made_at + _HOPEFUL_SECONDS

    def schedules(self) -> list[tuple[ServedExport, Progress, str | None]]:
        """Each with the reason why its snapshot was missed."""
        now = time.monotonic()
        return [
            (export, progress := self._progress[root.export_id], progress.trouble(export.snapshots, now))
            for export, root in self._roots().items()
            if export.snapshots
        ]

    def problems(self) -> list[Problem]:
        found = [
            Problem(
                "snapshots", export.path, "missed", f"a snapshot was missed: {trouble}", "it is tried again by itself"
            )
            for export, _, trouble in self.schedules()
            if trouble
        ]
        for export, root in self._roots().items():
            name, dropped_at = self._last_dropped.get(root.export_id, ("", 0))
            if name and time.monotonic() < dropped_at + _REMINDER_SECONDS:
                problem = f"snapshots up to {name} were deleted, because the volume was nearly full"
                found.append(Problem("snapshots", export.path, "dropped", problem, "free some space, or keep fewer"))
        return found

    async def keep(self) -> None:
        while True:
            self._note_due()
            for volume in {root.volume for root in self._roots().values()}:
                self._start(self._follow_schedules, volume)
                self._start(self.is_making_room, volume)
            await asyncio.sleep(_TICK_SECONDS)

    def _start(self, duty: _Duty, volume: int) -> None:
        if (duty, volume) not in self._running:
            self._running.add((duty, volume))
            self._background.start(duty(volume)).add_done_callback(lambda task: self._running.remove((duty, volume)))

    def _on(self, volume: int) -> list[tuple[ServedExport, FileRef]]:
        return [(export, root) for export, root in self._roots().items() if root.volume == volume]

    def _note_due(self) -> None:
        for export, progress, _ in self.schedules():
            if (
                export.snapshots
                and progress.due_since is None
                and schedule.is_due(export.snapshots, progress.last, time.time())
            ):
                progress.due_since = time.monotonic()

    async def _follow_schedules(self, volume: int) -> None:
        for export, root in self._on(volume):
            progress = self._progress[root.export_id] if export.snapshots else None
            if (
                export.snapshots
                and progress
                and progress.due_since is not None
                and time.monotonic() >= progress.retry_at
            ):
                await self._take_if_due(export, export.snapshots, root, progress)

    async def _take_if_due(self, export: ServedExport, kept: Schedule, root: FileRef, progress: Progress) -> None:
        if progress.last is None:
            progress.last = await self._workers.run_unrefused(root.volume, _time_of_last_scheduled, root)
        if schedule.is_due(kept, progress.last, time.time()):
            result = await jobs.run(jobs.TakeScheduled([root.descriptor], await self.prepare(root, export), kept))
            progress.failure = result.failure
            if result.snapshot is None:
                logger.error("missed a snapshot of %s: %s", printable(export.path), printable(str(result.failure)))
                progress.retry_at = time.monotonic() + _RETRY_SECONDS
                return
            progress.last = result.snapshot.time
            logger.info("took the snapshot %s of %s", result.snapshot.name, printable(export.path))
            for warning in result.warnings:
                logger.warning("in the snapshot %s, %s", result.snapshot.name, printable(warning))
        progress.due_since = None

    async def _can_make_room(self, volume: int, needed: int) -> bool:
        roots = [root for _, root in self._on(volume)]
        return bool(await self._workers.run_unrefused(volume, _holding_room, roots, needed))

    async def _make_room(self, volume: int) -> None:
        room = self._rooms[volume]
        while True:
            exports = {root: export for export, root in self._on(volume)}
            roots = await self._workers.run_unrefused(volume, _holding_room, list(exports), room.needed)
            if not roots:
                break
            # The server's own descriptors of files that were browsed would keep their space.
            await self._workers.run_unrefused(volume, eviction.evict_idle, 0, volume)
            result = await jobs.run(jobs.MakeRoom([root.descriptor for root in roots], room.needed))
            if result.failure:
                path = printable(exports[roots[0]].path)
                repeating_logger.error("cannot make room on the volume of %s: %s", path, printable(result.failure))
                room.hopeless_until = time.monotonic() + 2 * _TICK_SECONDS
                break
            room.made_at = time.monotonic()
            if result.snapshot:
                self._note_dropped(exports[roots[result.index]], roots[result.index], result.snapshot.name)
        room.needed = 0

    def _note_dropped(self, export: ServedExport, root: FileRef, name: str) -> None:
        self.dropped += 1
        self._last_dropped[root.export_id] = name, time.monotonic()
        logger.error("deleted the snapshot %s of %s, because the volume is nearly full", name, printable(export.path))


def _time_of_last_scheduled(root: FileRef) -> float | None:
    """Waits. If the store cannot be read, the attempt to take a snapshot says why."""
    with contextlib.suppress(OSError, SnapshotError):
        if store := Store.open(root.descriptor):
            with contextlib.closing(store):
                return next((each.time for each in reversed(store.snapshots()) if each.is_scheduled), None)
    return None


def _holding_room(roots: Sequence[FileRef], needed: int) -> list[FileRef]:
    """Waits. Those that store anything, if their volume is short and could ever have what is `needed`."""
    found = []
    for root in roots:
        with contextlib.suppress(OSError, SnapshotError):
            if store := Store.open(root.descriptor):
                with contextlib.closing(store):
                    room = os.statvfs(store.descriptor)
                    if needed > room.f_blocks * room.f_frsize or not store.is_short(needed):
                        return []
                    found += [] if store.is_empty() else [root]
    return found
