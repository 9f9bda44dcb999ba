"""What lies beside the log: the saved memory of names, and space kept back for the last records. Neither is needed."""

import contextlib
import os
import time

from fusionpy._native.audit import known_names
from fusionpy.policy.audit.directory import open_private

_NAMES, _NEW_NAMES, _RESERVE = "known-names", "known-names.new", "reserve"
_NAMES_HEADER = b"fusionpy known names, format 1\n"
_RESERVE_BYTES = 4 << 20
# Saving takes at most one part in this many of the writer's time.
_SAVING_SHARE = 200


class SavedNames:
    def __init__(self, directory: int) -> None:
        self._directory = directory
        self._is_stale = False
        self._next_save_at = 0.0

    def load(self) -> None:
        with contextlib.suppress(OSError), open(open_private(self._directory, _NAMES, os.O_RDONLY), "rb") as file:
            if file.read(len(_NAMES_HEADER)) == _NAMES_HEADER:
                known_names.load(file.read())
        known_names.take_change()

    def save_if_cheap(self) -> None:
        began = time.monotonic()
        if began >= self._next_save_at:
            self.save()
            self._next_save_at = began + _SAVING_SHARE * (time.monotonic() - began)

    def save(self) -> None:
        self._is_stale |= known_names.take_change()
        if not self._is_stale:
            return
        try:
            with open(open_private(self._directory, _NEW_NAMES, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
                file.write(_NAMES_HEADER)
                file.writelines(known_names.dump())
                file.flush()
                os.fdatasync(file)
            os.rename(_NEW_NAMES, _NAMES, src_dir_fd=self._directory, dst_dir_fd=self._directory)
            self._is_stale = False
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(_NEW_NAMES, dir_fd=self._directory)


def keep_reserve(directory: int) -> None:
    """As far as the disk allows."""
    with contextlib.suppress(OSError), open(open_private(directory, _RESERVE, os.O_WRONLY | os.O_CREAT), "wb") as file:
        if os.fstat(file.fileno()).st_size < _RESERVE_BYTES:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)


def shrink_reserve(directory: int, size: int) -> None:
    with contextlib.suppress(OSError), open(open_private(directory, _RESERVE, os.O_WRONLY), "wb") as file:
        file.truncate(min(size, os.fstat(file.fileno()).st_size))
        os.fsync(file)
