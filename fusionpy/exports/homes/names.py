"""Which entries of an export's root are homes. `root` is its descriptor. All of it waits."""

import os
import stat
from collections.abc import Iterator

from fusionpy.config.exports import NOBODY
from fusionpy.identity import accounts

# Of the archive, the snapshots, and the names that clients cannot see.
OWN_PREFIX = ".fusionpy-"
# Lower ids belong to services, as in cext/nfs4/homes.pyx.
FIRST_PERSON = 1000


def is_reserved(name: str) -> bool:
    """Whether no home may have this name."""
    return name in ("", ".", "..") or "/" in name or "\0" in name or name.startswith(OWN_PREFIX)


def status_of(root: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=root)
    except FileNotFoundError:
        return None


def is_taken(root: int, name: str) -> bool:
    return status_of(root, name) is not None


def open_subdirectory(parent: int, name: str | bytes) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def subdirectories(parent: int) -> Iterator[tuple[str, os.stat_result]]:
    """Those on its own volume that could be homes. `parent` is open for reading."""
    device = os.fstat(parent).st_dev
    for name in os.listdir(parent):
        status = None if is_reserved(name) else status_of(parent, name)
        if status and stat.S_ISDIR(status.st_mode) and status.st_dev == device:
            yield name, status


def user_of(name: str, owner: int) -> int | None:
    """The uid whose home a directory is. Raises NameServiceUnreachable.

    A plain `cp -r` leaves a home to root. But root's directory `backup` is not that of the service `backup`.
    """
    try:
        uid = accounts.user_id(name)
    except accounts.UnknownAccount:
        return None
    return uid if uid not in (0, NOBODY) and (uid == owner or uid >= FIRST_PERSON) else None
