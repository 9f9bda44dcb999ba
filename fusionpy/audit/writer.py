"""The one thread that writes the log. It takes the native threads' events in batches.

A change's reply waits for the write of its record, which outlasts the process. It does not wait for the sync, since
the log's disk is often far slower than the exports'.
"""

import contextlib
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from fusionpy._native.observe.audit import aggregates, backlog, replies
from fusionpy._native.observe.audit.events import Occasion
from fusionpy.audit import checkpoints, events, side_files
from fusionpy.audit.condition import NO_ROOM, Condition
from fusionpy.audit.describing import Describer
from fusionpy.audit.directory import Position
from fusionpy.audit.earlier_changes import EarlierChanges
from fusionpy.audit.journal import Journal
from fusionpy.audit.records import Record
from fusionpy.audit.retention import Retention
from fusionpy.audit.users import UserNames
from fusionpy.config.audit import Audit
from fusionpy.logs import throttled_logger, unthrottled_logger

logger = throttled_logger(__name__)
# Whoever keeps these lines elsewhere can later prove what the log held, so none may be held back.
anchors = unthrottled_logger(f"{__package__}.anchors")

# Between two batches for which no reply waits.
_PAUSE_SECONDS = 0.05
_SYNC_SECONDS = 0.1
_CHECKPOINT_SECONDS = 2
# With very many aggregates, checkpoints grow rarer, so that they take at most one part in this many of the time.
_CHECKPOINT_SHARE = 4
_RETRY_SECONDS = 0.25
# Enough for a name service that is well, so that a user's first record has the name too.
_NAME_SECONDS = 0.1
_RESERVE_STEP = _ROOM_FOR_LAST_WORDS = 256 << 10
_MOST_SWEEPS = 16384
_BYTES_PER_NOTE = 1024


def own_record(event: str, **fields: Any) -> Record:
    return Record(time=datetime.now(UTC), event=event, **fields)


class Writer:
    def __init__(
        self, settings: Audit, directory: int, journal: Journal, describer: Describer, users: UserNames, eventfd: int
    ) -> None:
        """`eventfd` is the backlog's."""
        self.condition = Condition(settings)
        self._settings = settings
        self._directory = directory
        self._journal = journal
        self._describer = describer
        self._users = users
        self._eventfd = eventfd
        self._rings = select.poll()
        self._rings.register(eventfd, select.POLLIN)
        self._names = side_files.SavedNames(directory)
        self._retention = Retention(directory, journal)
        self._earlier_changes = EarlierChanges(directory)
        self._levels: dict[str, str] = {}
        # A recovery of the saved checkpoint reads the files from this one on.
        self._needed_from = journal.end.number
        self._has_begun = False
        self._pending: deque[Record] = deque()
        # Other threads add to these two.
        self._notes: deque[Callable[[Describer], Record]] = deque()
        self._sweeps: deque[tuple[Occasion, int]] = deque()
        self._sweep_position = 0
        # Of a checkpoint that is being gathered: where the log ended when it began, and its records.
        self._checkpoint_from: Position | None = None
        self._checkpoint: list[Record] = []
        self._checkpoint_cost = 0.0
        self._next_interval = time.monotonic() + settings.interval_seconds
        self._next_checkpoint = self._next_sync = 0.0
        self._drops_recorded = self._undescribed = self._dropped_offers = 0
        self._has_reserve = False
        self._announced = journal.head
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="audit")

    def start(self, first: Iterable[Record]) -> None:
        """Waits, until the first records are stable or have failed."""
        self._names.load()
        self._pending += first
        self._write()
        self.condition.measure_space(self._directory)
        self._thread.start()

    def stop(self) -> None:
        """Waits. Call when no operation is left."""
        self._stopping.set()
        os.eventfd_write(self._eventfd, 1)
        self._thread.join()

    def follow(self, settings: Audit, levels: dict[str, str]) -> None:
        """Of the settings, only the retention may differ from the first."""
        self._settings, self._levels = settings, levels

    def note(self, describe: Callable[[Describer], Record]) -> None:
        self._notes.append(describe)
        os.eventfd_write(self._eventfd, 1)

    def offer(self, record: Record, may_wait: bool) -> bool:
        """Return False if it is to wait, and offer the record again."""
        is_full = _BYTES_PER_NOTE * len(self._notes) >= int(self._settings.queue_size)
        if self._settings.on_failure == "wait":
            if may_wait and (is_full or self.condition.is_stalled):
                return False
        elif is_full:
            self._dropped_offers += 1
            return True
        self.note(lambda describer: record)
        return True

    def sweep(self, occasion: Occasion, client_id: int = 0) -> None:
        """Have the aggregates that the occasion concerns reported soon."""
        # Beyond the bound, the next interval reports the same counts.
        if len(self._sweeps) < _MOST_SWEEPS:
            self._sweeps.append((occasion, client_id))
            os.eventfd_write(self._eventfd, 1)

    def _run(self) -> None:
        while not self._stopping.is_set():
            with self.condition.working():
                if not self._pending:
                    self._keep_house()
                    self._collect()
                    self._add_names()
                if is_written := self._write():
                    self._save_checkpoint()
                # Also while the disk is full, but no record may come before those of the start.
                if self._has_begun:
                    self._retention.advance(self._settings, self._levels, self._needed_from)
            if is_written:
                self._rest()
            else:
                self._stopping.wait(_RETRY_SECONDS)
        self._finish()

    def _rest(self) -> None:
        """Until a reply waits or something is due. Other events gather for a moment."""
        now = time.monotonic()
        until = min(self._next_interval, self._next_checkpoint)
        if self._journal.needs_sync:
            until = min(until, self._next_sync)
        if not self._has_reserve:
            until = min(until, now + _RETRY_SECONDS)
        while not (self._sweeps or self._stopping.is_set() or replies.counters()["audit_held_replies"]):
            if queued := backlog.counters()["audit_backlog_bytes"] + _BYTES_PER_NOTE * len(self._notes):
                until = min(until, now + _PAUSE_SECONDS)
            if 4 * queued >= int(self._settings.queue_size) or not self._await_ring(until):
                break

    def _await_ring(self, until: float) -> bool:
        """Return whether it came in time."""
        if (seconds := until - time.monotonic()) <= 0 or not self._rings.poll(1000 * seconds):
            return False
        os.eventfd_read(self._eventfd)
        return True

    def _keep_house(self) -> None:
        now = time.monotonic()
        if now >= self._next_interval:
            self._next_interval = now + self._settings.interval_seconds
            self._sweeps.append((Occasion.INTERVAL, 0))
            self._names.save_if_cheap()
            self._announce_head()
        if now >= self._next_checkpoint and self._checkpoint_from is None:
            self._next_checkpoint = now + max(_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE * self._checkpoint_cost)
            self._checkpoint_from, self._checkpoint_cost = self._journal.end, 0.0
            self._sweeps.append((Occasion.CHECKPOINT, 0))
            self.condition.measure_space(self._directory)
            # Looking again also shows a disk that has failed under an idle log.
            self._has_reserve = False

    def _announce_head(self) -> None:
        if self._announced != self._journal.stable_head:
            self._announced = self._journal.stable_head
            anchors.info("the audit log's head is %s", self._announced)

    def _collect(self) -> None:
        replies.claim()
        # First, so that however busy the server is, a sweep finds room.
        self._describe(backlog.take())
        # Not those that come meanwhile, which might never end.
        for _ in range(len(self._notes)):
            self._pending.append(self._notes.popleft()(self._describer))
        if self._sweeps:
            self._sweep_further()
        dropped = backlog.counters()["audit_dropped"] + self._undescribed + self._dropped_offers
        if lost := dropped - self._drops_recorded:
            self._drops_recorded += lost
            self._pending.append(own_record("lost", count=lost))
            logger.error("%d audit records were lost", lost)

    def _sweep_further(self) -> None:
        began, (occasion, client_id) = time.thread_time(), self._sweeps[0]
        position = aggregates.sweep(occasion, client_id, self._sweep_position)
        self._sweep_position = position or 0
        if position is None:
            self._sweeps.popleft()
        self._describe(backlog.take())
        if occasion == Occasion.CHECKPOINT:
            self._checkpoint_cost += time.thread_time() - began

    def _describe(self, taken: bytes) -> None:
        for event in events.decode_all(taken):
            is_for_log = event.occasion != Occasion.CHECKPOINT
            try:
                if event.is_replay and not self._earlier_changes.add(event.change_id):
                    continue
                (self._pending if is_for_log else self._checkpoint).extend(self._describer.records_of(event))
            except Exception:
                logger.exception("an audit event could not be described")
                self._undescribed += is_for_log

    def _add_names(self) -> None:
        """A user's first record may wait a moment for the name, but not once it holds up another user's reply."""
        until = time.monotonic() + _NAME_SECONDS
        while unnamed := self._users.add_to(self._pending):
            if not replies.are_all_for(unnamed) or not self._await_ring(until):
                self._users.give_up()

    def _save_checkpoint(self) -> None:
        """Only when nothing is pending: the last one may hold counts that a pending record has taken over."""
        if self._checkpoint_from is not None and (Occasion.CHECKPOINT, 0) not in self._sweeps.copy():
            self._users.add_to(self._checkpoint)
            try:
                self._journal.sync()
                checkpoints.save(self._directory, self._checkpoint_from, self._checkpoint)
                self._needed_from = self._checkpoint_from.number
            except OSError as error:
                logger.warning("cannot save the audit log's running counts: %s", error.strerror)
            self._checkpoint_from, self._checkpoint = None, []

    def _write(self) -> bool:
        """Return whether all that was pending is now written."""
        try:
            self._append()
            self._has_begun = True
            # Before the replies leave, so that their clients' next calls meet the true state.
            self.condition.note_outcome(self._restore_reserve())
            replies.release()
            if self._journal.needs_sync and time.monotonic() >= self._next_sync:
                self._journal.sync()
                self._next_sync = time.monotonic() + _SYNC_SECONDS
        except OSError as error:
            self.condition.note_outcome(error)
            replies.check_for_stall(has_failed=True)
            return False
        return True

    def _append(self) -> None:
        """On a full disk the reserve takes the records of what was under way, so that those replies can leave."""
        while True:
            try:
                return self._journal.append(self._pending)
            except OSError as error:
                # Where no reply waits for a failing log, the reserve is for the stop.
                if error.errno not in NO_ROOM or not (self._settings.on_failure == "wait" or self._stopping.is_set()):
                    raise
                self._has_reserve = False
                if not side_files.draw_on_reserve(self._directory, _RESERVE_STEP, _ROOM_FOR_LAST_WORDS):
                    raise

    def _restore_reserve(self) -> OSError | None:
        """The disk counts as full until the reserve is whole."""
        if not self._has_reserve:
            try:
                side_files.fill_reserve(self._directory)
            except OSError as error:
                return error
            self._has_reserve = True
        return None

    def _finish(self) -> None:
        self._sweeps.append((Occasion.SHUTDOWN, 0))
        while self._sweeps:
            self._collect()
            self._add_names()
            self._write()
        self._pending.append(own_record("stop"))
        self._write()
        if self._pending:
            self._write_last_words()
        with contextlib.suppress(OSError):
            self._journal.sync()
            if not self._pending:
                checkpoints.discard(self._directory)
        self._names.save_last()
        self._retention.close()
        self._announce_head()

    def _write_last_words(self) -> None:
        """Say how many of the last records did not fit."""
        *records, stop = self._pending
        # Without its `start` record, the log would not show that this run took place.
        kept = [record for record in records if record.event in ("start", "lost")]
        lost = len(records) - len(kept)
        logger.error("%d audit records were lost, because the log could not be written before the stop", lost)
        self._pending = deque([*kept, *([own_record("lost", count=lost)] if lost else []), stop])
        side_files.draw_on_reserve(self._directory, _ROOM_FOR_LAST_WORDS, 0)
        self._write()
