"""Sets, clears and reads the quotas of users and directories on an XFS volume. XFS enforces them. All of it waits."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from fusionpy._native.vfs import quotas as native
from fusionpy.quota.choices import Choice, read_choice, write_choice
from fusionpy.vfs import projects

NO_LIMIT = 0
LARGEST_ID = 2**32 - 2


class QuotaError(Exception):
    """The text is one line that gives the cause and the remedy."""


class Kind(IntEnum):
    USER = native.USER
    PROJECT = native.PROJECT


_MOUNT_OPTIONS = {Kind.USER: "uquota", Kind.PROJECT: "pquota"}


@dataclass(frozen=True, slots=True)
class Limits:
    """None leaves a limit as it is."""

    size: int | None = None
    files: int | None = None


_UNLIMITED = Limits(NO_LIMIT, NO_LIMIT)


@dataclass(frozen=True, slots=True)
class Quota:
    id: int
    used_bytes: int = 0
    max_bytes: int = NO_LIMIT
    used_files: int = 0
    max_files: int = NO_LIMIT

    @property
    def has_limit(self) -> bool:
        return bool(self.max_bytes or self.max_files)


class Quotas:
    """Those of the volume that holds a directory, which is open for reading. Methods may also raise OSError."""

    def __init__(self, directory: int, path: str) -> None:
        if not native.is_on_xfs(directory):
            raise QuotaError(f"{path} is not on XFS, which quotas need; choose a directory on an XFS volume")
        self._directory = directory
        self._path = path

    def is_counted(self, kind: Kind) -> bool:
        return self._state(kind)[0]

    def is_enforced(self, kind: Kind) -> bool:
        return self._state(kind)[1]

    def require(self, *kinds: Kind, enforced: bool = False) -> None:
        """Raise unless quotas of one of the kinds are on, and this thread may manage them."""
        usable = [kind for kind in kinds if (self.is_enforced if enforced else self.is_counted)(kind)]
        if not usable:
            names = " and ".join(kind.name.lower() for kind in kinds)
            state = "counted but not enforced" if any(map(self.is_counted, kinds)) else "off"
            options = ",".join(_MOUNT_OPTIONS[kind] for kind in kinds)
            raise QuotaError(
                f"{names} quotas are {state} on the volume of {self._path}; unmount it and mount it with -o {options}"
                " (a remount is not enough), and add that to /etc/fstab"
            )
        try:
            self._first_from(usable[0], 0)
        except PermissionError:
            raise QuotaError(
                "managing quotas needs CAP_SYS_ADMIN; run as root (sudo), or grant it (in systemd with"
                " CapabilityBoundingSet=, and for another user than root also AmbientCapabilities=; for a container"
                " with --cap-add)"
            ) from None

    def read(self, kind: Kind, id: int) -> Quota:
        return _in_effect(self._stored(kind, id), self._stored(kind, 0))

    def read_all(self, kind: Kind) -> Iterator[Quota]:
        """Of every id that has files or limits, in order."""
        if not self.is_counted(kind):
            return
        defaults, id = self._stored(kind, 0), 0
        while id <= LARGEST_ID and (quota := self._first_from(kind, id)):
            yield _in_effect(quota, defaults)
            id = quota.id + 1

    def limit_user(self, uid: int, limits: Limits) -> None:
        if uid == 0:
            raise QuotaError("XFS never limits root, and would apply its limits to all other users; name another user")
        self._write(Kind.USER, uid, limits)
        self._make_stable()

    def clear_user(self, uid: int) -> None:
        self.limit_user(uid, _UNLIMITED)

    def read_directory(self) -> Quota | None:
        """None if it has no quota of its own."""
        if not projects.is_top(self._directory):
            return None
        return self.read(Kind.PROJECT, projects.project_in(self._directory))

    def lock_directory(self, *, wait: bool) -> bool:
        """Until its descriptor is closed, so that a server and a command never label one tree at once."""
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def limit_directory(self, limits: Limits, *, is_default: bool = False) -> tuple[int, int]:
        """Return the directory's project, and the number of entries that could not be brought into it."""
        project, left_out = projects.project_in(self._directory), 0
        if limits.size is None:
            is_default = self._has_default_size()
        if not (was_top := projects.is_top(self._directory)):
            project = self._unused_project()
            left_out = projects.label_tree(self._directory, project)
        self._write(Kind.PROJECT, project, limits)
        stored = self._stored(Kind.PROJECT, project)
        size = stored.max_bytes if limits.size is None else limits.size
        write_choice(self._directory, Choice(size, stored.max_files, is_default))
        if not was_top:
            # Last, so that after an interruption the next run starts afresh.
            projects.write_mark(self._directory, project)
        self._make_stable()
        return project, left_out

    def follow_default(self, size: int) -> bool:
        """For a directory with a quota: give it this size, unless its own was chosen. Return whether that changed."""
        choice, stored = read_choice(self._directory), self._stored_for_directory()
        if self._is_size(stored, size):
            # Also one that was made without a record, or whose change was interrupted.
            if choice is None or (choice.is_default and choice.size != size):
                write_choice(self._directory, Choice(size, stored.max_files, is_default=True))
            return False
        if not self._has_default_size():
            return False
        self.limit_directory(Limits(size), is_default=True)
        return True

    def give_default(self, size: int) -> int | None:
        """For a directory without a quota, such as a copy. What was chosen for its original holds for it too.

        Return the number of entries that could not be counted, or None if it is meant to have no quota.
        """
        choice = read_choice(self._directory)
        if self._has_lost_its_mark():
            projects.write_mark(self._directory, projects.project_in(self._directory))
            if choice is None:
                self.follow_default(size)
                return 0
        elif choice == Choice():
            return None
        if choice is None or choice.is_default:
            return self.limit_directory(Limits(size, choice.files if choice else None), is_default=True)[1]
        return self.limit_directory(Limits(choice.size, choice.files))[1]

    def clear_directory(self) -> None:
        """Its contents go to the project around it, if there is one."""
        if projects.is_top(self._directory):
            project = projects.project_in(self._directory)
            # The mark stays until the end, so that an interrupted run can be repeated.
            projects.write_mark(self._directory, project)
            self._write(Kind.PROJECT, project, _UNLIMITED)
        elif projects.read_mark(self._directory) is None:
            raise QuotaError(
                f"{self._path} has no quota of its own; 'fusionpy quota list' shows the directories that have"
            )
        write_choice(self._directory, Choice())
        projects.label_tree(self._directory, projects.project_around(self._directory))
        projects.remove_mark(self._directory)
        self._make_stable()

    def _has_default_size(self) -> bool:
        """Not if xfs_quota has changed it since."""
        choice = read_choice(self._directory)
        if not projects.is_top(self._directory):
            return choice is None or choice.is_default
        return choice is not None and choice.is_default and self._is_size(self._stored_for_directory(), choice.size)

    def _is_size(self, quota: Quota, size: int) -> bool:
        """XFS rounds up to whole blocks."""
        return 0 <= quota.max_bytes - size < os.fstatvfs(self._directory).f_frsize

    def _has_lost_its_mark(self) -> bool:
        """A copy onto a directory replaces its attributes. One that was moved out of a project looks much the same."""
        stored = self._stored_for_directory()
        return (
            stored.id in projects.OWN_IDS and stored.has_limit and not projects.find_tops(self._directory, {stored.id})
        )

    def _stored_for_directory(self) -> Quota:
        return self._stored(Kind.PROJECT, projects.project_in(self._directory))

    def _state(self, kind: Kind) -> tuple[bool, bool]:
        try:
            return native.read_state(self._directory, kind)
        except FileNotFoundError:
            raise QuotaError(
                f"before Linux 5.14, quotas need the device of {self._path} in /dev/block; run udev, or upgrade"
            ) from None

    def _first_from(self, kind: Kind, id: int) -> Quota | None:
        found = native.read_from(self._directory, kind, id)
        return Quota(*found) if found else None

    def _stored(self, kind: Kind, id: int) -> Quota:
        quota = self._first_from(kind, id)
        return quota if quota and quota.id == id else Quota(id)

    def _write(self, kind: Kind, id: int, limits: Limits) -> None:
        native.write_limits(self._directory, kind, id, limits.size, limits.files)

    def _unused_project(self) -> int:
        """At random, so that servers and commands that share the volume need no lock."""
        while True:
            project = secrets.choice(projects.OWN_IDS)
            if self._stored(Kind.PROJECT, project) == Quota(project):
                return project

    def _make_stable(self) -> None:
        """XFS writes its log in order, so syncing a later change covers the limits, and no file data need wait."""
        # An immutable directory refuses even this, which changes only its ctime.
        with contextlib.suppress(PermissionError):
            os.fchown(self._directory, -1, -1)
        os.fsync(self._directory)


def _in_effect(quota: Quota, defaults: Quota) -> Quota:
    """The limits stored for id 0 are not its own: they apply to every other id that has none."""
    if quota.id == 0:
        return Quota(0, used_bytes=quota.used_bytes, used_files=quota.used_files)
    return Quota(
        quota.id,
        quota.used_bytes,
        quota.max_bytes or defaults.max_bytes,
        quota.used_files,
        quota.max_files or defaults.max_files,
    )
