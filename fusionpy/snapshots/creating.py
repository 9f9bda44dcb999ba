"""Takes a snapshot: one walk of the export, which stores the directories that have changed. All of it waits."""

import contextlib
import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from fusionpy._native.vfs import quotas, renaming
from fusionpy._native.vfs.extents import reflink
from fusionpy._native.vfs.names import HIDDEN_PREFIX, LOG_SUFFIX
from fusionpy._native.vfs.snapshots.records import origin_of
from fusionpy._native.vfs.snapshots.store import STORE_NAME
from fusionpy.snapshots import naming, records
from fusionpy.snapshots.pacing import Pacer
from fusionpy.snapshots.records import NO_ORIGIN, Record
from fusionpy.snapshots.store import Entry, Snapshot, SnapshotError, Store
from fusionpy.vfs import private, walking
from fusionpy.vfs.posix_acls import ACCESS

MOST_SNAPSHOTS = 1000
LEAST_SHARE_OF_RESERVE = 0.5
# A change sets the ctime first, and may share it with the next.
_SETTLING_NANOSECONDS = 10**9
_ENTRIES_PER_REPORT = 1024
_MOST_WARNINGS = 20
_MOST_LEVELS_CHECKED = 64
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


@dataclass
class Totals:
    files: int = 0
    size: int = 0
    changed_files: int = 0
    # The first few, about what could not be kept.
    warnings: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Directory:
    bookmark: bytes
    origin: bytes
    above: "_Directory | None"
    name: bytes
    # As its visit has found them.
    permissions: object = None

    @property
    def parent(self) -> bytes:
        return self.above.origin if self.above else NO_ORIGIN


@dataclass
class _Listing:
    digest: "hashlib.blake2b"
    files: int = 0
    size: int = 0
    newest_ctime: int = 0
    # By origin.
    subdirectories: dict[bytes, _Directory] = field(default_factory=dict)


def check_volume(root: int) -> None:
    if not quotas.is_on_xfs(root):
        raise SnapshotError("snapshots need XFS; move the export to an XFS volume")
    try:
        with walking.closing(os.open(".", os.O_TMPFILE | os.O_RDWR, 0, dir_fd=root)) as probe:
            reflink(probe, probe, 0, 0, 0)
    except OSError as error:
        # Any other fault, such as a full volume, may pass.
        if error.errno == errno.EOPNOTSUPP:
            raise SnapshotError("snapshots need reflink, which this volume lacks; see mkfs.xfs -m reflink=1") from None


def create(
    store: Store,
    root: int,
    leave_out: Container[int],
    pacer: Pacer,
    name: str | None = None,
    is_scheduled: bool = False,
    report: Callable[[Totals], None] = lambda totals: None,
) -> tuple[Snapshot, list[str]]:
    """With the store's `changing`. `leave_out` has the inode numbers of nested exports. Return it and its warnings."""
    earlier, began = store.snapshots(), time.time()
    taken = {each.name for each in earlier}
    if name in taken:
        raise SnapshotError(f"there is a snapshot named {name} already; choose another name")
    if len(earlier) >= MOST_SNAPSHOTS:
        raise SnapshotError(f"an export has at most {MOST_SNAPSHOTS:,} snapshots; delete some")
    store.sweep(pacer.count_change)
    _require_room(store)
    id = max([time.time_ns(), *(each.id + 1 for each in earlier)])
    walk = _Walk(store, id, leave_out, pacer, report)
    try:
        top, totals = walk.run(root), walk.totals
        name = name or naming.name_for(began, taken)
        snapshot = Snapshot(id, name, began, is_scheduled, totals.files, totals.size, totals.changed_files)
        store.publish(snapshot, top, walk.origins)
    except Exception:
        with contextlib.suppress(OSError):
            store.sweep()
        raise
    return snapshot, totals.warnings


class _Walk:
    """A directory belongs where it is first seen, and is found by its handle, so no rename meanwhile makes a loop."""

    def __init__(
        self, store: Store, id: int, leave_out: Container[int], pacer: Pacer, report: Callable[[Totals], None]
    ) -> None:
        self._store, self._id, self._leave_out, self._report = store, id, leave_out, report
        self._pacer = pacer
        self._began = time.time_ns()
        self._until_report = 0
        self.origins: set[bytes] = set()
        self.totals = Totals()

    def run(self, root: int) -> Record:
        """Return the root's record."""
        top = _Directory(renaming.bookmark(root), origin_of(root), None, b"")
        self.origins.add(top.origin)
        waiting = [top]
        while waiting:
            directory = waiting.pop()
            try:
                live = renaming.open_bookmark(root, directory.bookmark, os.O_RDONLY | os.O_DIRECTORY | os.O_NOATIME)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                self.origins.remove(directory.origin)
                continue
            with walking.closing(live):
                listing = self._visit(live, directory)
            self.totals.files += listing.files
            self.totals.size += listing.size
            self.origins.update(listing.subdirectories)
            waiting += listing.subdirectories.values()
        return Record.of(os.fstat(root), top.origin, NO_ORIGIN, b"", b"")

    def _visit(self, live: int, directory: _Directory) -> _Listing:
        earlier = self._store.version(directory.origin, self._id)
        changed_at, directory.permissions = os.fstat(live).st_ctime_ns, _permissions_of(live)
        if earlier and earlier.record.fingerprint and int(earlier.record.changed) == changed_at:
            listing = _new_listing(directory)
            for _ in self._list(live, directory, listing):
                pass
            if listing.digest.digest() == earlier.record.fingerprint:
                return listing
        with walking.closing(self._store.begin_version(directory.origin, self._id)) as version:
            return self._fill(version, live, directory, earlier)

    def _list(self, live: int, directory: _Directory, listing: _Listing) -> Iterator[tuple[bytes, bytes, bool]]:
        """Each entry's name and fingerprint, and whether it is a directory. XFS keeps their order."""
        with os.scandir(live) as entries:
            for entry in entries:
                self._count_entry()
                name, is_directory = os.fsencode(entry.name), entry.is_dir(follow_symlinks=False)
                if is_directory:
                    fingerprint = self._claim(live, directory, name, listing)
                else:
                    fingerprint = _count_file(entry, listing) if not _is_hidden(directory, name) else None
                if fingerprint:
                    listing.digest.update(name + b"/" + fingerprint)
                    yield name, fingerprint, is_directory

    def _claim(self, live: int, directory: _Directory, name: bytes, listing: _Listing) -> bytes | None:
        """Return the subdirectory's origin, unless it is no part of the snapshot."""
        if _is_hidden(directory, name) or (entry := walking.open_entry(live, name)) is None:
            return None
        with walking.closing(entry):
            status, origin = os.fstat(entry), origin_of(entry)
            # The store or the replay log of another export, which this one holds through a bind mount.
            has_own_name = name == STORE_NAME or (name.startswith(HIDDEN_PREFIX) and name.endswith(LOG_SUFFIX))
            is_own = has_own_name and private.is_private(status)
            is_seen = origin in self.origins or origin in listing.subdirectories
            if is_own or is_seen or not stat.S_ISDIR(status.st_mode) or status.st_ino in self._leave_out:
                return None
            listing.subdirectories[origin] = _Directory(renaming.bookmark(entry), origin, directory, name)
        return origin

    def _fill(self, version: int, live: int, directory: _Directory, earlier: Entry | None) -> _Listing:
        began, status, listing = time.time_ns(), os.fstat(live), _new_listing(directory)
        attributes, is_settled = self._attributes_of(live), _has_settled(status, began)
        for name, fingerprint, is_directory in self._list(live, directory, listing):
            self._pacer.count_change()
            try:
                if earlier and _has_entry(earlier, name, fingerprint, is_directory):
                    os.link(earlier.path + b"/" + name, name, dst_dir_fd=version, follow_symlinks=False)
                elif is_directory:
                    _add_subdirectory(version, listing.subdirectories[fingerprint])
                else:
                    is_settled &= self._add_file(version, live, directory, name) == fingerprint
            except FileExistsError:
                # The name was removed and made again during the listing.
                is_settled = False
                listing.subdirectories.pop(fingerprint, None)
        # What was written after a directory on the way had been closed was never open to those whom it let in before.
        newest = max(listing.newest_ctime, status.st_ctime_ns)
        is_fresh = not is_settled or self._began - newest < _SETTLING_NANOSECONDS
        is_in_doubt = is_fresh and _has_new_permissions(live, directory)
        digest = listing.digest.digest() if is_settled and not is_in_doubt else b""
        record = Record.of(status, directory.origin, directory.parent, directory.name, digest)
        records.keep(version, record, attributes, only_for_owner=is_in_doubt)
        return listing

    def _add_file(self, version: int, live: int, directory: _Directory, name: bytes) -> bytes:
        """Return the fingerprint of what was stored."""
        began = time.time_ns()
        if (entry := walking.open_entry(live, name)) is None:
            return b""
        with walking.closing(entry):
            if (stored := self._copy(entry, version, name)) is None:
                return b""
            with walking.closing(stored):
                # After the data, so that a write meanwhile shows.
                status = os.fstat(entry)
                fingerprint = records.fingerprint_of(status) if _has_settled(status, began) else b""
                record = Record.of(status, origin_of(entry), directory.origin, name, fingerprint)
                target = b"/proc/self/fd/%d" % stored if stat.S_ISLNK(status.st_mode) else stored
                records.keep(target, record, self._attributes_of(entry))
        self.totals.changed_files += 1
        return fingerprint

    def _copy(self, entry: int, version: int, name: bytes) -> int | None:
        """Return a descriptor of the copy. A special file's is an empty one, so that no device is stored."""
        format = stat.S_IFMT(os.fstat(entry).st_mode)
        if format == stat.S_IFDIR:
            return None
        if format == stat.S_IFLNK:
            os.symlink(os.readlink(b"", dir_fd=entry), name, dir_fd=version)
            return os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=version)
        stored = os.open(name, _NEW_FILE, 0, dir_fd=version)
        try:
            if format == stat.S_IFREG:
                # This waits for a write delegation to come back, and the clone for the writes that are under way.
                with walking.closing(os.open(f"/proc/self/fd/{entry}", os.O_RDONLY | os.O_NOATIME)) as source:
                    reflink(source, stored, 0, 0, 0)
        except OSError as error:
            os.close(stored)
            if error.errno != errno.ETXTBSY:
                raise
            os.unlink(name, dir_fd=version)
            self._warn(entry, "is a swap file, and was left out")
            return None
        return stored

    def _attributes_of(self, entry: int) -> records.Attributes:
        path = b"/proc/self/fd/%d" % entry
        try:
            attributes = records.read_attributes(path)
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
        else:
            if records.can_keep(attributes):
                return attributes
        self._warn(entry, "has too many extended attributes to list, and was kept without them")
        return records.read_acls(path)

    def _warn(self, entry: int, text: str) -> None:
        if len(self.totals.warnings) < _MOST_WARNINGS:
            self.totals.warnings.append(f"{walking.path_of(entry) or 'a file'} {text}")

    def _count_entry(self) -> None:
        self._until_report -= 1
        if self._until_report < 0:
            self._until_report = _ENTRIES_PER_REPORT
            _require_room(self._store)
            self._report(self.totals)


def _require_room(store: Store) -> None:
    """No older snapshot can give way while one is taken."""
    if store.is_short(share=LEAST_SHARE_OF_RESERVE):
        raise SnapshotError("the volume is nearly full; free some space")


def _new_listing(directory: _Directory) -> _Listing:
    return _Listing(hashlib.blake2b(directory.parent + directory.name + b"/", digest_size=16))


def _is_hidden(directory: _Directory, name: bytes) -> bool:
    return directory.above is None and (name == STORE_NAME or name.startswith(HIDDEN_PREFIX))


def _has_settled(status: os.stat_result, since: int) -> bool:
    return since - status.st_ctime_ns >= _SETTLING_NANOSECONDS


def _permissions_of(directory: int) -> object:
    status = os.fstat(directory)
    return status.st_mode, status.st_uid, status.st_gid, records.read_acls(directory).get(ACCESS)


def _has_new_permissions(neighbour: int, directory: _Directory | None) -> bool:
    """It or one above it, since their visits. One that has been removed, or lies too deep to tell, may have."""
    for _ in range(_MOST_LEVELS_CHECKED):
        if directory is None:
            return False
        try:
            live = renaming.open_bookmark(neighbour, directory.bookmark)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return True
        with walking.closing(live):
            if _permissions_of(live) != directory.permissions:
                return True
        directory = directory.above
    return True


def _count_file(entry: os.DirEntry[str], listing: _Listing) -> bytes | None:
    try:
        status = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return None
    listing.files += 1
    listing.size += status.st_size
    if status.st_ctime_ns > listing.newest_ctime:
        listing.newest_ctime = status.st_ctime_ns
    return records.fingerprint_of(status)


def _has_entry(version: Entry, name: bytes, fingerprint: bytes, is_directory: bool) -> bool:
    try:
        record = records.read_record(version.path + b"/" + name)
    except FileNotFoundError:
        return False
    return (record.is_directory, record.fingerprint) == (is_directory, fingerprint)


def _add_subdirectory(version: int, subdirectory: _Directory) -> None:
    with walking.closing(os.open(subdirectory.name, _NEW_FILE, 0, dir_fd=version)) as stored:
        records.write_record(stored, Record.for_subdirectory(subdirectory.origin))
