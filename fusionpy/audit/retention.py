"""Removes the log's oldest files, if the settings ask for that.

A stable `prune` record names the last record to go before any file does, so whatever a crash leaves is accounted for.
A file's age is counted while the server runs, and saved. Only the files that are there when retention is turned on
are dated by the clock, so a clock that jumps later removes nothing.
"""

import contextlib
import os
import time
from collections import deque
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from fusionpy.audit import side_files
from fusionpy.audit.condition import NO_ROOM
from fusionpy.audit.directory import name_of, numbers_in, open_private, replace_file
from fusionpy.audit.journal import Journal, first_record, last_record
from fusionpy.audit.records import Anchor, NewerFormat, Record
from fusionpy.blocking import PoolFull, ThreadPool
from fusionpy.config.audit import Audit
from fusionpy.logs import throttled_logger, unthrottled_logger

logger = throttled_logger(__name__)
# Kept on another host, these lines show which `prune` records are the server's.
removals = unthrottled_logger(f"{__package__}.anchors")

_AGES = "file-ages"
_FAILURE = "cannot remove the audit log's old files: %s"
_CHECK_SECONDS = 60
# Files go whole, so these bound what is kept beyond the settings.
_FILE_SPAN = timedelta(days=1)
_FILES_IN_SIZE = 8
_ROOM_FOR_RECORD = 64 << 10


class _File(NamedTuple):
    number: int
    size: int
    # Of its last record. A file may hold none.
    head: Anchor | None
    newest: datetime | None


class _Removal(NamedTuple):
    settings: Audit
    last_number: int
    head: Anchor
    reason: str


class _Survey:
    """Finds the files that are due. It waits for the disk."""

    def __init__(self, directory: int) -> None:
        self._directory = directory
        self._started = datetime.now(UTC), time.monotonic()
        self._files: dict[int, _File] = {}
        # When each file was finished, by the monotonic clock. The key is its head, as a file's number can come again.
        self._finished_at: dict[str, float] | None = None

    def find(self, settings: Audit, current: int, needed_from: int) -> _Removal | None:
        if not settings.retention:
            self._finished_at = None
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_AGES, dir_fd=self._directory)
            if not settings.retention_size:
                return None
        numbers = numbers_in(self._directory)
        self._files = {each: self._files.get(each) or self._examine(each) for each in numbers if each < current}
        ages = self._count_ages() if settings.retention else {}
        rest = sum(file.size for file in self._files.values())
        rest += sum(self._size_of(each) for each in numbers if each >= current)
        removal, reason = None, "age"
        for file in self._files.values():
            rest -= file.size
            if file.number >= needed_from:
                break
            # One with no record goes with the next that has some.
            if not file.head:
                continue
            if not 0 < settings.retention <= ages.get(str(file.head), 0):
                if not 0 < int(settings.retention_size) <= rest:
                    break
                reason = "size"
            removal = _Removal(settings, file.number, file.head, reason)
        return removal

    def _size_of(self, number: int) -> int:
        return os.lstat(name_of(number), dir_fd=self._directory).st_size

    def _examine(self, number: int) -> _File:
        first, last = first_record(self._directory, number), last_record(self._directory, number)
        if not (first and last):
            return _File(number, self._size_of(number), None, None)
        # The clock may have been set back in between.
        return _File(number, self._size_of(number), last[1], max(first.time, last[0].time))

    def _count_ages(self) -> dict[str, float]:
        now = time.monotonic()
        if self._finished_at is None:
            self._finished_at = {head: now - age for head, age in self._first_ages().items()}
        heads = (str(file.head) for file in self._files.values() if file.head)
        self._finished_at = {head: self._finished_at.get(head, now) for head in heads}
        ages = {head: now - finished for head, finished in self._finished_at.items()}
        # A full disk is when files must go.
        with contextlib.suppress(OSError):
            replace_file(self._directory, _AGES, [msgspec.json.encode(ages)])
        return ages

    def _first_ages(self) -> dict[str, float]:
        try:
            with open(open_private(self._directory, _AGES, os.O_RDONLY), "rb") as saved:
                return msgspec.json.decode(saved.read(), type=dict[str, float])
        except msgspec.DecodeError:
            return {}
        except FileNotFoundError:
            date, moment = self._started
            now = min(datetime.now(UTC), date + timedelta(seconds=time.monotonic() - moment))
            files = self._files.values()
            return {str(file.head): max(0, (now - file.newest).total_seconds()) for file in files if file.newest}


class Retention:
    """Belongs to the writer. Another thread reads and removes the files, since replies wait for the writer."""

    def __init__(self, directory: int, journal: Journal) -> None:
        self._directory = directory
        self._journal = journal
        self._survey = _Survey(directory)
        self._thread = ThreadPool("audit-prune")
        self._finding: Future[_Removal | None] | None = None
        self._checked: tuple[Audit, int] | None = None
        self._next_check = 0.0
        self._recorded: Anchor | None = None

    def advance(self, settings: Audit, levels: dict[str, str], needed_from: int) -> None:
        """Call often. The files from the number `needed_from` on stay."""
        try:
            if self._finding is None:
                if self._checked != (settings, needed_from) or time.monotonic() >= self._next_check:
                    self._check(settings, needed_from)
            elif self._finding.done():
                finding, self._finding = self._finding, None
                if (removal := finding.result()) and removal.settings == settings:
                    self._record(removal, levels)
                    self._thread.submit(self._remove, removal.last_number)
        except (OSError, NewerFormat, PoolFull) as error:
            logger.warning(_FAILURE, error)

    def close(self) -> None:
        self._thread.close(wait=True)

    def _check(self, settings: Audit, needed_from: int) -> None:
        self._checked, self._next_check = (settings, needed_from), time.monotonic() + _CHECK_SECONDS
        journal, largest = self._journal, int(settings.rotate_size)
        journal.rotate_size = min(largest, int(settings.retention_size) // _FILES_IN_SIZE or largest)
        try:
            first = first_record(self._directory, journal.end.number) if settings.retention else None
            if first and abs(datetime.now(UTC) - first.time) >= _FILE_SPAN:
                journal.rotate()
        finally:
            self._finding = self._thread.submit(self._survey.find, settings, journal.end.number, needed_from)

    def _record(self, removal: _Removal, levels: dict[str, str]) -> None:
        # Once is enough for files that could not be removed.
        if removal.head == self._recorded:
            return
        record = Record(
            time=datetime.now(UTC),
            event="prune",
            reason=removal.reason,
            # The record of the start may be among those that go.
            audited=levels,
            removed_through=str(removal.head),
        )
        try:
            self._journal.append(deque([record]))
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            side_files.draw_on_reserve(self._directory, _ROOM_FOR_RECORD, _ROOM_FOR_RECORD)
            self._journal.append(deque([record]))
        self._journal.sync()
        self._recorded = removal.head
        removals.info("the audit log's records through %s are removed, for its %s", removal.head, removal.reason)

    def _remove(self, last_number: int) -> None:
        try:
            for number in numbers_in(self._directory):
                if number <= last_number:
                    os.unlink(name_of(number), dir_fd=self._directory)
        except OSError as error:
            logger.warning(_FAILURE, error)
