"""Puts a snapshot's files back, or copies them elsewhere. All of it waits.

Each missing file or tree is built out of view and appears whole, by one rename. Nothing is ever removed.
"""

import contextlib
import errno
import filecmp
import os
import stat
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from fusionpy import mounts
from fusionpy._native.vfs import renaming
from fusionpy._native.vfs.names import ARCHIVE_NAME
from fusionpy._native.vfs.snapshots.records import origin_of
from fusionpy.snapshots import records
from fusionpy.snapshots.building import Builder, apply_attributes, is_alike
from fusionpy.snapshots.store import Entry, Snapshot, SnapshotError, Store
from fusionpy.vfs import private, projects, walking
from fusionpy.vfs.posix_acls import ACCESS

_DRAFT = b"draft"
_MOST_NAMED = 20
_SERVERS_OWN = ("trusted.fusionpy.",)


@dataclass
class Outcome:
    files: int = 0
    size: int = 0
    # How many entries differ from the snapshot's and were left as they are, and the first few of them.
    left_count: int = 0
    left: list[PurePosixPath] = field(default_factory=list)


class Restorer:
    """Use it inside the store's `reading`. Paths are relative to the export."""

    def __init__(self, store: Store, snapshot: Snapshot, report: Callable[[Outcome], None]) -> None:
        self._store, self._snapshot, self._report = store, snapshot, report
        self._builder = Builder(store, snapshot, self._count_file)
        self._saved: Snapshot | None = None
        # By fingerprint, of files whose ctime has moved only because another of their names was replaced.
        self._saved_ctimes: dict[bytes, int] = {}
        self._homes: set[bytes] = set()
        self.outcome = Outcome()

    def way_to(self, path: PurePosixPath) -> list[Entry]:
        """From the root down."""
        way = [self._store.root_of(self._snapshot)]
        for name in path.parts:
            found = (
                self._store.find(way[-1], os.fsencode(name), self._snapshot) if way[-1].record.is_directory else None
            )
            if found is None:
                raise SnapshotError(f"the snapshot {self._snapshot.name} has no {path}")
            way.append(found)
        return way

    def put_back(self, root: int, path: PurePosixPath, saved: Snapshot | None = None) -> None:
        """Adds what is missing. It also replaces the files that differ, if a later snapshot has `saved` them."""
        way = self.way_to(path)
        self._saved, self._homes = saved, _origins_of_homes(root)
        with self._store.drafting() as workshop:
            waiting = [(way[0], renaming.bookmark(root), path)]
            if path.parts:
                with walking.closing(self._open_parent(root, way[1:-1], path)) as parent:
                    waiting = self._place(way[-1], workshop, parent, path)
            while waiting:
                directory, bookmark, below = waiting.pop()
                try:
                    waiting += self._merge(workshop, root, directory, bookmark, below)
                except OSError as error:
                    # Someone has just removed the directory, or a file in it.
                    if error.errno not in (errno.ESTALE, errno.ENOENT):
                        raise
                    self._leave(workshop, below)
            # XFS writes its log in order, so syncing a last change covers them all.
            os.fchown(workshop, -1, -1)
            os.fsync(workshop)

    def copy(self, path: PurePosixPath, parent: int, name: bytes, earlier_copy: int | None) -> None:
        """To a new name, on any volume."""
        entry = self.way_to(path)[-1]
        is_same_mount = mounts.id_of(parent) == mounts.id_of(self._store.descriptor)
        with self._store.drafting() if is_same_mount else private.workshop(parent, _draft_name(name)) as workshop:
            if is_same_mount:
                _join_project(workshop, parent)
            self._builder.build(entry, workshop, _DRAFT, earlier_copy)
            if not is_same_mount:
                _sync_volume(workshop)
            renaming.rename_to_new_name(workshop, _DRAFT, name, parent)
            os.fsync(parent)

    def _open_parent(self, root: int, way: Sequence[Entry], path: PurePosixPath) -> int:
        here = os.dup(root)
        for level, entry in enumerate(way):
            with walking.closing(here):
                found = walking.open_entry(here, entry.record.name)
            with contextlib.ExitStack() as opened:
                if found is None or not _may_merge(entry, opened.enter_context(walking.closing(found))):
                    above = PurePosixPath(*path.parts[: level + 1])
                    raise SnapshotError(
                        f"{above} is gone, or has been made anew with other permissions; restore that, or give --to"
                    )
                here = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=found)
        return here

    def _merge(
        self, workshop: int, root: int, directory: Entry, bookmark: bytes, path: PurePosixPath
    ) -> list[tuple[Entry, bytes, PurePosixPath]]:
        subdirectories = []
        with walking.closing(renaming.open_bookmark(root, bookmark)) as live:
            is_replaceable = self._is_saved(live, None)
            for entry in self._store.entries(directory, self._snapshot):
                subdirectories += self._place(entry, workshop, live, path / os.fsdecode(entry.record.name))
            if is_replaceable:
                _reset_attributes(directory, live)
        return subdirectories

    def _place(
        self, entry: Entry, workshop: int, parent: int, path: PurePosixPath
    ) -> list[tuple[Entry, bytes, PurePosixPath]]:
        """Return the directory that is there already, to be merged."""
        name = entry.record.name
        if (found := walking.open_entry(parent, name)) is None:
            self._add(entry, workshop, parent, path)
            return []
        with walking.closing(found):
            if entry.record.is_directory and _may_merge(entry, found):
                return [(entry, renaming.bookmark(found), path)]
            if not _is_identical(entry, found):
                self._replace(entry, workshop, parent, found, path)
        return []

    def _add(self, entry: Entry, workshop: int, parent: int, path: PurePosixPath) -> None:
        if entry.record.origin in self._homes:
            self._leave(workshop, path)
            return
        self._build(entry, workshop, parent)
        try:
            renaming.rename_to_new_name(workshop, _DRAFT, entry.record.name, parent)
        except FileExistsError:
            self._leave(workshop, path)

    def _replace(self, entry: Entry, workshop: int, parent: int, found: int, path: PurePosixPath) -> None:
        name, before = entry.record.name, os.fstat(found)
        if not (entry.record.is_directory or stat.S_ISDIR(before.st_mode)) and self._is_saved(found, (parent, name)):
            self._build(entry, workshop, parent)
            if records.fingerprint_of(os.lstat(name, dir_fd=parent)) == records.fingerprint_of(before):
                os.rename(_DRAFT, name, src_dir_fd=workshop, dst_dir_fd=parent)
                if (after := os.fstat(found)).st_nlink:
                    self._saved_ctimes[records.fingerprint_of(after)] = self._ctime_of(before)
                return
        self._leave(workshop, path)

    def _is_saved(self, live: int, place: tuple[int, bytes] | None) -> bool:
        """Whether the later snapshot has it as it is. A file has a `place`: its directory and name."""
        if self._saved is None:
            return False
        kept = self._store.version(origin_of(place[0] if place else live), self._saved.id)
        kept = self._store.find(kept, place[1], self._saved) if kept and place else kept
        changed_at = self._ctime_of(os.fstat(live))
        # One that changed during the walk may have been cloned before that.
        if kept is None or changed_at >= self._saved.time * 10**9:
            return False
        return (kept.record.origin, int(kept.record.changed)) == (origin_of(live), changed_at)

    def _ctime_of(self, status: os.stat_result) -> int:
        return self._saved_ctimes.get(records.fingerprint_of(status), status.st_ctime_ns)

    def _build(self, entry: Entry, workshop: int, parent: int) -> None:
        _join_project(workshop, parent)
        self._builder.build(entry, workshop, _DRAFT)

    def _leave(self, workshop: int, path: PurePosixPath) -> None:
        """Any draft for it makes way for the next."""
        with contextlib.suppress(FileNotFoundError):
            os.rename(_DRAFT, b"%d" % self.outcome.left_count, src_dir_fd=workshop, dst_dir_fd=workshop)
        self.outcome.left_count += 1
        if len(self.outcome.left) < _MOST_NAMED:
            self.outcome.left.append(path)

    def _count_file(self, size: int) -> None:
        self.outcome.files += 1
        self.outcome.size += size
        self._report(self.outcome)


def _origins_of_homes(root: int) -> set[bytes]:
    """Where there are retired ones. A home that has gone into the archive since, or come out, is not missing."""
    origins = set()
    if (archive := walking.open_entry(root, ARCHIVE_NAME)) is not None:
        with walking.closing(archive):
            for parent in (root, archive) if private.is_private(os.fstat(archive)) else ():
                for name in os.listdir(b"/proc/self/fd/%d" % parent):
                    if (home := walking.open_entry(parent, name)) is not None:
                        with walking.closing(home):
                            origins |= {origin_of(home)} if stat.S_ISDIR(os.fstat(home).st_mode) else set()
    return origins


def _may_merge(entry: Entry, live: int) -> bool:
    """A new directory of the same name must not show anyone files that only the old one kept private."""
    status, then = os.fstat(live), entry.record
    if not stat.S_ISDIR(status.st_mode) or origin_of(live) == then.origin:
        return stat.S_ISDIR(status.st_mode)
    shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    acls = records.read_acls(b"/proc/self/fd/%d" % live), records.kept_attributes(entry.path)
    has_same_classes = status.st_gid == then.gid and acls[0].get(ACCESS) == acls[1].get(ACCESS)
    return status.st_uid == then.uid and (not shared or (has_same_classes and not shared & ~then.mode))


def _reset_attributes(entry: Entry, live: int) -> None:
    """The server's own stay, since they go with the quota that is in force."""
    for name in records.read_attributes(live).keys() - records.kept_attributes(entry.path).keys():
        if not name.startswith(_SERVERS_OWN):
            os.removexattr(live, name)
    apply_attributes(entry, live, _SERVERS_OWN)


def _is_identical(entry: Entry, live: int) -> bool:
    if entry.record.is_directory:
        return False
    if records.fingerprint_of(os.fstat(live)) == entry.record.fingerprint:
        return True
    if not is_alike(entry, live):
        return False
    return not stat.S_ISREG(entry.record.mode) or filecmp.cmp(entry.path, b"/proc/self/fd/%d" % live, shallow=False)


def _join_project(workshop: int, parent: int) -> None:
    """XFS renames nothing into another directory quota."""
    if projects.project_in(workshop) != (project := projects.project_in(parent)):
        projects.label(workshop, project)


def _draft_name(name: bytes) -> bytes:
    return b"." + name[:200] + b".partial"


def _sync_volume(directory: int) -> None:
    command = ["sync", "--file-system", f"/proc/self/fd/{directory}"]
    if (
        result := subprocess.run(command, pass_fds=[directory], capture_output=True, text=True, check=False)
    ).returncode:
        raise SnapshotError(f"the copy could not be written out: {result.stderr.strip()}")
