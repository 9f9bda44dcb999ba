"""Sets a file's attributes as the caller."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.objects import NOW, UNCHANGED, Object

# Seconds and nanoseconds.
Time = tuple[int, int]
SERVER_TIME: Time = (0, NOW)
SAME_TIME: Time = (0, UNCHANGED)
SAME_ID = -1


@dataclass(slots=True)
class NewAttributes:
    size: int | None = None
    mode: int | None = None
    # Only for a file's creation.
    umask: int = 0
    uid: int = SAME_ID
    gid: int = SAME_ID
    accessed: Time = SAME_TIME
    modified: Time = SAME_TIME


@contextlib.contextmanager
def io_descriptor(file: Object, caller: Caller, *, writing: bool, has_open: bool) -> Iterator[int]:
    """Passes the checks of READ or WRITE, and counts as I/O in flight."""
    descriptor = file.begin_io(writing, has_open, caller)
    try:
        yield descriptor
    finally:
        file.end_io(writing)


@contextlib.contextmanager
def made_stable(*files: Object) -> Iterator[None]:
    """Sync the files once the block has changed them."""
    failures = [file.failed_syncs for file in files]
    yield
    for file, failed_before in zip(files, failures, strict=True):
        file.sync(failed_before)


def set_attributes(file: Object, new: NewAttributes, caller: Caller, has_open: bool) -> None:
    with made_stable(file):
        if new.size is not None:
            with io_descriptor(file, caller, writing=True, has_open=has_open) as descriptor, caller:
                os.ftruncate(descriptor, new.size)
        with caller:
            # Before the mode, because a change of owner clears the set-id bits.
            if (new.uid, new.gid) != (SAME_ID, SAME_ID):
                os.chown(file.path, new.uid, new.gid)
            if new.mode is not None and file.format != stat.S_IFLNK:
                os.chmod(file.path, new.mode)
            # Truncating has set the time already, and needs no ownership, which setting it would.
            modified = SAME_TIME if new.size is not None and new.modified == SERVER_TIME else new.modified
            if (new.accessed, modified) != (SAME_TIME, SAME_TIME):
                file.set_times(new.accessed, modified)
