"""Finds, reserves and frees a file's space as the caller. Each change is stable when its function returns."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass

from fusionpy._native.vfs import extents as native
from fusionpy._native.vfs import page_cache
from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.objects import Object
from fusionpy.vfs.attributes import OpenCheck, io_descriptor, made_stable
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

LARGEST_OFFSET = 2**63 - 1
_LONGEST_PREFETCH = 16 << 20


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a file whose stateid has been checked."""

    file: Object
    offset: int
    caller: Caller
    has_open: OpenCheck

    def reading(self) -> contextlib.AbstractContextManager[int]:
        return io_descriptor(self.file, self.caller, writing=False, has_open=self.has_open)

    @contextlib.contextmanager
    def writing(self) -> Iterator[int]:
        """The block runs as the caller, so that quotas apply and set-id bits are cleared."""
        lent = io_descriptor(self.file, self.caller, writing=True, has_open=self.has_open)
        with lent as descriptor, made_stable(self.file), self.caller:
            yield descriptor

    def require_room(self, length: int) -> None:
        if self.offset + length > LARGEST_OFFSET:
            raise NfsError(Status.FBIG)


def allocate(start: Position, length: int) -> None:
    start.require_room(length)
    with start.writing() as descriptor:
        native.allocate(descriptor, start.offset, length)


def deallocate(start: Position, length: int) -> None:
    start.require_room(length)
    with start.writing() as descriptor:
        native.punch_hole(descriptor, start.offset, length)


def seek(start: Position, whence: int) -> tuple[int, bool]:
    """Return where the next data or hole begins, or else the size, and whether that is the end."""
    with start.reading() as descriptor:
        size = os.fstat(descriptor).st_size
        if start.offset >= size:
            raise NfsError(Status.NXIO)
        try:
            # The descriptor is shared, but nothing uses its position.
            found = os.lseek(descriptor, start.offset, whence)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return size, True
        return found, whence == os.SEEK_HOLE and found >= size


def prefetch(start: Position, length: int) -> None:
    """A length of 0 reaches to the end."""
    with start.reading() as descriptor:
        length = min(length or _LONGEST_PREFETCH, _LONGEST_PREFETCH, os.fstat(descriptor).st_size - start.offset)
        if length > 0:
            page_cache.prefetch(descriptor, start.offset, length)
