"""Appends records to the chain of files. Everything here waits for the disk, and may raise OSError."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from fusionpy.audit import records
from fusionpy.audit.directory import Position, name_of, numbers_in, open_private
from fusionpy.audit.records import ORIGIN, Anchor, DamagedLine, Record
from fusionpy.logs import unthrottled_logger

# Its lines name the log's heads.
logger = unthrottled_logger(__name__)

_RECORDS_PER_WRITE = 2048
_BLOCK = 1 << 16


class Journal:
    """It changes no byte that an earlier run left. After a torn or damaged end it begins a new file."""

    def __init__(self, directory: int, rotate_size: int) -> None:
        """Raises NewerFormat if a later release wrote the last record."""
        self._directory = directory
        self.rotate_size = rotate_size
        self._descriptor: int | None = None
        self._size = 0
        # A write has failed, and some of its bytes may lie beyond the size.
        self._has_remnant = False
        # The file's last bytes, and whether a sync of them has failed.
        self._unsynced = bytearray()
        self._must_rewrite = False
        self.head = ORIGIN
        # What the earlier runs left: their last good record, and the unfinished lines that follow it.
        self.last_record: Record | None = None
        self.torn_bytes = 0
        numbers = numbers_in(directory)
        self._number = numbers[-1] if numbers else 0
        if self._find_head(numbers):
            self._descriptor = open_private(directory, name_of(self._number), os.O_WRONLY)
            self._size = os.fstat(self._descriptor).st_size
        # One that no power cut can take back.
        self.stable_head = self.head

    @property
    def end(self) -> Position:
        return Position(self._number, self._size)

    @property
    def needs_sync(self) -> bool:
        return bool(self._unsynced)

    def _find_head(self, numbers: list[int]) -> bool:
        """Return whether the last file can be continued."""
        is_sound = bool(numbers)
        for number in reversed(numbers):
            with open(open_private(self._directory, name_of(number), os.O_RDONLY), "rb") as file:
                for line in _lines_backwards(file):
                    if not line.endswith(b"\n"):
                        self.torn_bytes += len(line)
                    else:
                        with contextlib.suppress(DamagedLine):
                            self.last_record, self.head = records.unseal(line)
                            return is_sound
                    is_sound = False
        return is_sound

    def close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def append(self, pending: deque[Record]) -> None:
        """Take records from the left as they are written. After a failure the rest can be tried again."""
        if self._must_rewrite:
            self.sync()
        while pending:
            descriptor = self._current_file()
            lines, head, size = [], self.head, self._size
            for record in itertools.islice(pending, _RECORDS_PER_WRITE):
                line, head = records.seal(record, head)
                lines.append(line)
                size += len(line)
                if size >= self.rotate_size:
                    break
            self._write(descriptor, b"".join(lines))
            self.head, self._size = head, size
            for _ in lines:
                pending.popleft()

    def rotate(self) -> None:
        """Go on in a new file."""
        self._current_file(must_be_new=True)

    def sync(self) -> None:
        """A retry writes the bytes again, since a second sync alone would prove nothing."""
        if self._unsynced and self._descriptor is not None:
            if self._must_rewrite:
                _write_all(self._descriptor, bytes(self._unsynced), self._size - len(self._unsynced))
            self._must_rewrite = True
            os.fdatasync(self._descriptor)
            self._must_rewrite, self.stable_head = False, self.head
            self._unsynced.clear()

    def _write(self, descriptor: int, data: bytes) -> None:
        """All or nothing."""
        try:
            _write_all(descriptor, data, self._size)
        except OSError:
            self._has_remnant = True
            with contextlib.suppress(OSError):
                self._cut_remnant(descriptor)
            raise
        self._unsynced += data

    def _cut_remnant(self, descriptor: int) -> None:
        os.ftruncate(descriptor, self._size)
        self._has_remnant = False

    def _current_file(self, must_be_new: bool = False) -> int:
        if self._descriptor is not None:
            if self._has_remnant:
                self._cut_remnant(self._descriptor)
            if not self._is_as_left(self._descriptor):
                logger.error("something else has moved or changed the audit log's %s", name_of(self._number))
            elif self._size < self.rotate_size and not must_be_new:
                return self._descriptor
            self.sync()
            self.close()
        self._number = max([self._number, *numbers_in(self._directory)])
        descriptor = open_private(self._directory, name_of(self._number + 1), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            os.fsync(self._directory)
        except OSError:
            os.close(descriptor)
            os.unlink(name_of(self._number + 1), dir_fd=self._directory)
            raise
        self._descriptor, self._number, self._size = descriptor, self._number + 1, 0
        if self.head != ORIGIN:
            logger.info("the audit log goes on in %s, after %s", name_of(self._number), self.head)
        return descriptor

    def _is_as_left(self, descriptor: int) -> bool:
        """Records that went to a removed file would be lost without a word."""
        try:
            named = os.lstat(name_of(self._number), dir_fd=self._directory)
        except FileNotFoundError:
            return False
        return os.path.samestat(named, os.fstat(descriptor)) and named.st_size == self._size


def first_record(directory: int, number: int) -> Record | None:
    with open(open_private(directory, name_of(number), os.O_RDONLY), "rb") as file:
        found = _first_sound(file)
    return found[0] if found else None


def last_record(directory: int, number: int) -> tuple[Record, Anchor] | None:
    with open(open_private(directory, name_of(number), os.O_RDONLY), "rb") as file:
        return _first_sound(_lines_backwards(file))


def _first_sound(lines: Iterable[bytes]) -> tuple[Record, Anchor] | None:
    for line in lines:
        with contextlib.suppress(DamagedLine):
            return records.unseal(line)
    return None


def _write_all(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    position, held = file.seek(0, os.SEEK_END), b""
    while position or held:
        start = held.rfind(b"\n", 0, len(held) - 1) + 1
        if start or not position:
            yield held[start:]
            held = held[:start]
        else:
            length = min(position, max(_BLOCK, len(held)))
            position = file.seek(position - length)
            held = file.read(length) + held
