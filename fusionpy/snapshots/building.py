"""Makes real files of stored ones, in a directory that nobody else can enter. All of it waits."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from fusionpy._native.vfs import renaming
from fusionpy._native.vfs.extents import reflink
from fusionpy.snapshots import records
from fusionpy.snapshots.store import Entry, Snapshot, Store
from fusionpy.vfs import walking

# The file system cannot, or there are two of them.
_CANNOT_REFLINK = (errno.EOPNOTSUPP, errno.EXDEV, errno.EINVAL)
# The other name is under another directory quota, or has gone, or the file has all the names that it can.
_CANNOT_LINK = (errno.EXDEV, errno.ESTALE, errno.ENOENT, errno.EMLINK)


class _Unfilled(NamedTuple):
    """A directory, by bookmarks."""

    entry: Entry
    made: bytes
    earlier: bytes | None


class Builder:
    """It needs memory for the directories that wait and for the files that have several names."""

    def __init__(self, store: Store, snapshot: Snapshot, on_file: Callable[[int], None]) -> None:
        self._store, self._snapshot, self._on_file = store, snapshot, on_file
        # Bookmarks, by origin and ctime.
        self._linked: dict[tuple[bytes, int], bytes] = {}

    def build(self, entry: Entry, workshop: int, name: bytes, earlier_copy: int | None = None) -> None:
        """A file that an `earlier_copy` of the directory has alike is linked to that."""
        if not entry.record.is_directory:
            self._add_file(entry, workshop, name, None)
            return
        earlier = None if earlier_copy is None else renaming.bookmark(earlier_copy)
        waiting = [_Unfilled(entry, _make_directory(workshop, name), earlier)]
        while waiting:
            waiting += self._fill(workshop, waiting.pop())

    def _fill(self, workshop: int, directory: _Unfilled) -> list[_Unfilled]:
        """Its own attributes come last, so that its entries neither inherit an ACL nor change its times."""
        subdirectories = []
        with contextlib.ExitStack() as opened:
            made, earlier = (
                None if mark is None else opened.enter_context(walking.closing(renaming.open_bookmark(workshop, mark)))
                for mark in (directory.made, directory.earlier)
            )
            assert made is not None
            for entry in self._store.entries(directory.entry, self._snapshot):
                name = entry.record.name
                if entry.record.is_directory:
                    subdirectories.append(_Unfilled(entry, _make_directory(made, name), _subdirectory(earlier, name)))
                else:
                    self._add_file(entry, made, name, earlier)
            apply_attributes(directory.entry, made)
        return subdirectories

    def _add_file(self, entry: Entry, directory: int, name: bytes, earlier: int | None) -> None:
        record = entry.record
        key, size = (record.origin, int(record.changed)), os.lstat(entry.path).st_size
        is_linked = key in self._linked and _link(lambda: self._open_linked(directory, key), directory, name)
        if not is_linked and not (earlier is not None and _link_if_alike(entry, earlier, directory)):
            _make_file(entry, directory, name)
        if record.links > 1 and not is_linked:
            with walking.closing(renaming.open_entry(directory, name)) as made:
                self._linked[key] = renaming.bookmark(made)
        self._on_file(size)

    def _open_linked(self, directory: int, key: tuple[bytes, int]) -> int:
        return renaming.open_bookmark(directory, self._linked[key], os.O_PATH)


def is_alike(entry: Entry, file: int) -> bool:
    """As rsync judges: by all but the data."""
    record, status, path = entry.record, os.fstat(file), b"/proc/self/fd/%d" % file
    kept = record.mode, record.uid, record.gid, record.device, int(record.modified), os.lstat(entry.path).st_size
    if (status.st_mode, status.st_uid, status.st_gid, status.st_rdev, status.st_mtime_ns, status.st_size) != kept:
        return False
    if stat.S_ISLNK(record.mode) and os.readlink(b"", dir_fd=file) != os.readlink(entry.path):
        return False
    try:
        return records.read_attributes(path) == records.kept_attributes(entry.path)
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        return False


def apply_attributes(entry: Entry, file: int, leave_alone: tuple[str, ...] = ()) -> None:
    """The owner comes first, since a change of that clears set-id bits and capabilities."""
    record, path = entry.record, b"/proc/self/fd/%d" % file
    os.chown(path, record.uid, record.gid)
    for name, value in records.kept_attributes(entry.path).items():
        if not name.startswith(leave_alone):
            os.setxattr(path, name, value)
    if not stat.S_ISLNK(record.mode):
        os.chmod(path, stat.S_IMODE(record.mode))
    os.utime(path, ns=(int(record.accessed), int(record.modified)))


def _make_directory(parent: int, name: bytes) -> bytes:
    os.mkdir(name, 0o700, dir_fd=parent)
    with walking.closing(renaming.open_entry(parent, name)) as made:
        return renaming.bookmark(made)


def _subdirectory(parent: int | None, name: bytes) -> bytes | None:
    if parent is None or (found := walking.open_entry(parent, name)) is None:
        return None
    with walking.closing(found):
        return renaming.bookmark(found) if stat.S_ISDIR(os.fstat(found).st_mode) else None


def _link(open_file: Callable[[], int], directory: int, name: bytes) -> bool:
    try:
        with walking.closing(open_file()) as file:
            os.link(f"/proc/self/fd/{file}", name, dst_dir_fd=directory)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        return False
    return True


def _link_if_alike(entry: Entry, earlier: int, directory: int) -> bool:
    if (found := walking.open_entry(earlier, entry.record.name)) is None:
        return False
    with walking.closing(found):
        return is_alike(entry, found) and _link(lambda: os.dup(found), directory, entry.record.name)


def _make_file(entry: Entry, directory: int, name: bytes) -> None:
    format = stat.S_IFMT(entry.record.mode)
    if format == stat.S_IFLNK:
        os.symlink(os.readlink(entry.path), name, dir_fd=directory)
    else:
        os.mknod(name, format | 0o600, entry.record.device, dir_fd=directory)
    flags = os.O_WRONLY if format == stat.S_IFREG else os.O_PATH | os.O_NOFOLLOW
    with walking.closing(os.open(name, flags, dir_fd=directory)) as made:
        if format == stat.S_IFREG:
            with walking.closing(os.open(entry.path, os.O_RDONLY | os.O_NOATIME)) as stored:
                _copy_data(stored, made)
        apply_attributes(entry, made)


def _copy_data(source: int, target: int) -> None:
    try:
        reflink(source, target, 0, 0, 0)
        return
    except OSError as error:
        if error.errno not in _CANNOT_REFLINK:
            raise
    size, end = os.fstat(source).st_size, 0
    while (start := _next_data(source, end)) is not None:
        end = os.lseek(source, start, os.SEEK_HOLE)
        os.lseek(target, start, os.SEEK_SET)
        while start < end:
            start += os.sendfile(target, source, start, end - start)
    os.ftruncate(target, size)
    # A backup must not push the models out of memory.
    os.posix_fadvise(source, 0, 0, os.POSIX_FADV_DONTNEED)


def _next_data(file: int, offset: int) -> int | None:
    try:
        return os.lseek(file, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None
