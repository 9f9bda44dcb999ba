"""An export's snapshots, in a directory at its root that only the server can enter. All of it waits.

    format                    a symbolic link to the format's number
    snapshots/ID              one snapshot: its facts as JSON, and a record with its name and the root's origin
    directories/ORIGIN/ID/    a version of one live directory, for the snapshots from ID on
    directories/ORIGIN/ID     a file there: from ID on they no longer have that directory
    drafts/                   what a restore is building

A version has a clone of each file, or a hard link to the clone in the version before. For a subdirectory it has an
empty file whose record names the origin. So a snapshot adds only the directories that have changed. It appears by its
one entry in snapshots/, which comes last: XFS writes its log in order.
"""

import bisect
import contextlib
import fcntl
import itertools
import math
import os
import stat
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple, Self

import msgspec

from fusionpy._native.vfs.snapshots.store import STORE_NAME
from fusionpy.snapshots.records import Record, read_record, write_record
from fusionpy.vfs import private, projects, walking

_FORMAT = b"1"
_PRIVATE = 0o700
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Snapshots give way while less is free than this share of the volume, within these bounds.
_RESERVED_SHARE = 50
_LEAST_RESERVE, _LARGEST_RESERVE = 16 << 20, 32 << 30


class SnapshotError(Exception):
    """The text is one line that gives the cause and the remedy."""


class Snapshot(msgspec.Struct, frozen=True):
    # They rise, whatever the clock does.
    id: int
    name: str
    # When it was begun, in seconds since the epoch.
    time: float
    is_scheduled: bool
    files: int
    size: int
    # The files that it does not share with the snapshot before.
    changed_files: int


class Entry(NamedTuple):
    """A directory's is its version."""

    path: bytes
    record: Record


class Store:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._path = b"/proc/self/fd/%d" % descriptor

    @classmethod
    def open(cls, root: int) -> Self | None:
        """None if the export has never had a snapshot. Close it afterwards."""
        try:
            store = cls(private.open_directory(root, STORE_NAME))
        except FileNotFoundError:
            return None
        try:
            found = os.readlink(store._path + b"/format")
        except FileNotFoundError:
            found = None
        if found == _FORMAT:
            return store
        store.close()
        if found is None:
            return None
        raise SnapshotError("a later release has made these snapshots; upgrade to it again")

    @classmethod
    def make(cls, root: int) -> Self:
        if store := cls.open(root):
            return store
        with contextlib.suppress(FileExistsError):
            os.mkdir(STORE_NAME, _PRIVATE, dir_fd=root)
        with contextlib.ExitStack() as on_failure:
            store = cls(private.open_directory(root, STORE_NAME))
            on_failure.callback(store.close)
            private.disinherit(store.descriptor)
            projects.label(store.descriptor, projects.NO_PROJECT)
            for name in (b"directories", b"drafts", b"snapshots"):
                os.makedirs(store._path + b"/" + name, _PRIVATE, exist_ok=True)
            # Clients list it.
            os.chmod(store._path + b"/snapshots", 0o755)
            with contextlib.suppress(FileExistsError):
                os.symlink(_FORMAT, store._path + b"/format")
            on_failure.pop_all()
        return store

    def close(self) -> None:
        os.close(self.descriptor)

    def is_short(self, needed: int = 0, share: float = 1) -> bool:
        """Whether its volume has less room than `share` of the reserve, besides what is `needed`."""
        room = os.statvfs(self.descriptor)
        reserve = min(max(room.f_blocks * room.f_frsize // _RESERVED_SHARE, _LEAST_RESERVE), _LARGEST_RESERVE)
        is_short_of_inodes = room.f_favail < min(room.f_files // _RESERVED_SHARE, reserve // room.f_frsize) * share
        return is_short_of_inodes or room.f_bavail * room.f_frsize < reserve * share + needed

    def is_empty(self) -> bool:
        for name in (b"/directories", b"/drafts"):
            with os.scandir(self._path + name) as entries:
                if next(entries, None):
                    return False
        return True

    def snapshots(self) -> list[Snapshot]:
        """The oldest first."""
        found = []
        for id in self._ids():
            with contextlib.suppress(FileNotFoundError), open(self._path_of(id), "rb") as file:
                found.append(msgspec.json.decode(file.read(), type=Snapshot))
        return found

    def root_of(self, snapshot: Snapshot) -> Entry:
        root = self.version(read_record(self._path_of(snapshot.id)).origin, snapshot.id)
        if root is None:
            raise SnapshotError(f"the snapshot {snapshot.name} is damaged: its root is gone")
        return root

    def version(self, origin: bytes, id: int) -> Entry | None:
        """A directory as the snapshot with this id has it."""
        versions = self._versions_path(origin.hex().encode())
        latest, is_present = max((each for each in _list_versions(versions) if each[0] <= id), default=(0, False))
        path = b"%b/%d" % (versions, latest)
        return Entry(path, read_record(path)) if is_present else None

    def find(self, directory: Entry, name: bytes, snapshot: Snapshot) -> Entry | None:
        path = directory.path + b"/" + name
        try:
            record = read_record(path)
        except FileNotFoundError:
            return None
        return self.version(record.origin, snapshot.id) if record.is_directory else Entry(path, record)

    def entries(self, directory: Entry, snapshot: Snapshot) -> Iterator[Entry]:
        with os.scandir(directory.path) as listing:
            yield from filter(None, (self.find(directory, each.name, snapshot) for each in listing))

    @contextlib.contextmanager
    def reading(self, snapshot: Snapshot) -> Iterator[None]:
        """Nobody deletes it meanwhile."""
        with _locked(self._path_of(snapshot.id), fcntl.LOCK_SH) as descriptor:
            if not os.fstat(descriptor).st_nlink:
                raise SnapshotError(f"the snapshot {snapshot.name} has just been deleted")
            yield

    @contextlib.contextmanager
    def drafting(self) -> Iterator[int]:
        """A new directory to build in, on the export's volume. What is left there is removed afterwards."""
        self._remove_drafts()
        with (
            _locked(self._path + b"/drafts", fcntl.LOCK_SH) as drafts,
            private.workshop(drafts, os.urandom(8).hex().encode()) as workshop,
        ):
            yield workshop

    def changing(self, wait: bool = True) -> contextlib.AbstractContextManager[int]:
        """All that follows needs this. Unless it may `wait`, it raises BlockingIOError while another has it."""
        return _locked(self._path + b"/directories", fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

    def begin_version(self, origin: bytes, id: int) -> int:
        versions = self._versions_path(origin.hex().encode())
        with contextlib.suppress(FileExistsError):
            os.mkdir(versions, _PRIVATE)
        os.mkdir(b"%b/%d" % (versions, id), _PRIVATE)
        return os.open(b"%b/%d" % (versions, id), _DIRECTORY)

    def publish(self, snapshot: Snapshot, root: Record, origins: Set[bytes]) -> None:
        """`origins` has all its directories."""
        for name in self._origin_names():
            versions = self._versions_path(name)
            if bytes.fromhex(name.decode()) not in origins and max(_list_versions(versions))[1]:
                os.mknod(b"%b/%d" % (versions, snapshot.id), stat.S_IFREG)
        with walking.closing(os.open(self._path + b"/snapshots", _DIRECTORY)) as listed:
            with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=listed), "wb") as file:
                file.write(msgspec.json.encode(snapshot))
                file.flush()
                write_record(file.fileno(), msgspec.structs.replace(root, name=snapshot.name.encode()))
                os.fsync(file)
                os.link(f"/proc/self/fd/{file.fileno()}", str(snapshot.id), dst_dir_fd=listed)
            os.fsync(listed)

    def withdraw(self, snapshot: Snapshot) -> bool:
        """Takes it out of view, unless a restore is reading it. Its space returns with `sweep`."""
        try:
            with _locked(self._path_of(snapshot.id), fcntl.LOCK_EX | fcntl.LOCK_NB):
                os.unlink(self._path_of(snapshot.id))
        except BlockingIOError:
            return False
        with walking.closing(os.open(self._path + b"/snapshots", _DIRECTORY)) as listed:
            os.fsync(listed)
        return True

    def sweep(self, on_removal: Callable[[], None] = lambda: None) -> None:
        """Removes all that no snapshot has, which includes whatever a crash has left."""
        self._remove_drafts()
        ids = self._ids()
        for name in self._origin_names():
            versions = self._versions_path(name)
            found, is_kept = sorted(_list_versions(versions)), False
            for (first, is_present), (end, _) in itertools.pairwise([*found, (math.inf, False)]):
                is_used = bisect.bisect_left(ids, first) < bisect.bisect_left(ids, end)
                if is_used and (is_present or is_kept):
                    is_kept = True
                else:
                    _remove_version(b"%b/%d" % (versions, first), is_present, on_removal)
            if not is_kept:
                os.rmdir(versions)

    def _remove_drafts(self) -> None:
        path = self._path + b"/drafts"
        with contextlib.suppress(BlockingIOError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as drafts:
            for name in os.listdir(drafts):
                private.remove_tree(drafts, os.fsencode(name))

    def _ids(self) -> list[int]:
        return sorted(map(int, os.listdir(self._path + b"/snapshots")))

    def _origin_names(self) -> Iterator[bytes]:
        with os.scandir(self._path + b"/directories") as entries:
            yield from (entry.name for entry in entries)

    def _path_of(self, id: int) -> bytes:
        return b"%b/snapshots/%d" % (self._path, id)

    def _versions_path(self, origin_name: bytes) -> bytes:
        return self._path + b"/directories/" + origin_name


def _list_versions(path: bytes) -> list[tuple[int, bool]]:
    """Each one's id, and whether the directory is there from then on."""
    try:
        with os.scandir(path) as entries:
            return [(int(entry.name), entry.is_dir()) for entry in entries]
    except FileNotFoundError:
        return []


def _remove_version(path: bytes, is_present: bool, on_removal: Callable[[], None]) -> None:
    if not is_present:
        os.unlink(path)
        return
    with walking.closing(os.open(path, _DIRECTORY)) as version, os.scandir(version) as entries:
        for entry in entries:
            os.unlink(entry.name, dir_fd=version)
            on_removal()
    os.rmdir(path)


@contextlib.contextmanager
def _locked(path: bytes, how: int) -> Iterator[int]:
    with walking.closing(os.open(path, os.O_RDONLY)) as descriptor:
        fcntl.flock(descriptor, how)
        yield descriptor
