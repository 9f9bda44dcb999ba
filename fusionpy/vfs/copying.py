"""Clones and copies between files as the caller, inside the kernel. The target is stable afterwards."""

import contextlib
import errno
import fcntl
import os

from fusionpy._native.vfs.extents import reflink
from fusionpy.vfs.extents import Position
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

# These bound the time for which one copy holds a slot and a thread. The client asks again for the rest.
LONGEST_REFLINK = 1 << 30
LONGEST_COPY = 64 << 20

_PIPE_BYTES = 1 << 20
# The file system cannot, there are two of them, or the range is not whole blocks.
_CANNOT_REFLINK = (errno.EOPNOTSUPP, errno.EXDEV, errno.EINVAL)


def clone(source: Position, target: Position, length: int) -> int:
    """All or nothing, and return how much that was. A length of 0 reaches to the end of the source."""
    with source.reading() as reader:
        whole_length = _length_within(reader, source.offset, length)
        target.require_room(whole_length)
        with target.writing() as writer:
            reflink(reader, writer, length, source.offset, target.offset)
    return whole_length


def copy(source: Position, target: Position, length: int) -> int:
    """Copy a first part of the range and return its length. A length of 0 reaches to the end of the source."""
    with source.reading() as reader:
        length = _length_within(reader, source.offset, length)
        target.require_room(length)
        with target.writing() as writer:
            return _copy_part(reader, writer, length, source.offset, target.offset) if length else 0


def _length_within(descriptor: int, offset: int, length: int) -> int:
    rest = os.fstat(descriptor).st_size - offset
    if length > rest:
        raise NfsError(Status.INVAL)
    return length or rest


def _copy_part(reader: int, writer: int, length: int, source_offset: int, target_offset: int) -> int:
    length = min(length, LONGEST_REFLINK)
    try:
        reflink(reader, writer, length, source_offset, target_offset)
        return length
    except OSError as error:
        if error.errno not in _CANNOT_REFLINK:
            raise
    length = min(length, LONGEST_COPY)
    try:
        # This still shares the whole blocks of a range that only ends unevenly.
        return os.copy_file_range(reader, writer, length, source_offset, target_offset)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    return _splice(reader, writer, length, source_offset, target_offset)


def _splice(reader: int, writer: int, length: int, source_offset: int, target_offset: int) -> int:
    """Between file systems. A failure after some bytes is a short copy; the client meets it with the rest."""
    outlet, inlet = os.pipe()
    done = 0
    try:
        _widen(inlet)
        while done < length and (waiting := os.splice(reader, inlet, length - done, source_offset + done)):
            end = done + waiting
            while done < end:
                done += os.splice(outlet, writer, end - done, offset_dst=target_offset + done)
    except OSError:
        if not done:
            raise
    finally:
        os.close(outlet)
        os.close(inlet)
    return done


def _widen(pipe: int) -> None:
    # Beyond the system's limits on pipes, a narrow one only takes more calls.
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
