"""Tells whether the log has a change that is replayed after a restart. The crash may have come before its record."""

import os
import re

from fusionpy.audit.directory import name_of, numbers_in, open_private

# About 100,000 records. A change that is further back is recorded again.
_SEARCHED_BYTES = 64 << 20
# A quotation mark in a name is escaped, so no name can pass for this.
_CHANGE_ID = re.compile(rb'"change_id":"([0-9a-f]{16})"(?=[^\n]*\n)')


class EarlierChanges:
    def __init__(self, directory: int) -> None:
        self._directory = directory
        self._ids: set[int] | None = None

    def add(self, change_id: int) -> bool:
        """Waits. Return whether it is new to the log."""
        if self._ids is None:
            self._ids = self._read()
        is_new = change_id not in self._ids
        self._ids.add(change_id)
        return is_new

    def _read(self) -> set[int]:
        ids: set[int] = set()
        left = _SEARCHED_BYTES
        for number in reversed(numbers_in(self._directory)):
            with open(open_private(self._directory, name_of(number), os.O_RDONLY), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - left))
                text = file.read()
            ids.update(int(found, 16) for found in _CHANGE_ID.findall(text))
            if (left := left - len(text)) <= 0:
                break
        return ids
