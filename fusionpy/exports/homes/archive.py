"""Retires homes into a directory of root's in the export's root, and brings them back. All of it waits.

Either is one rename, so a crash leaves a home whole in one place. `root` is the descriptor of the export's root.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from fusionpy._native.vfs.names import ARCHIVE_NAME
from fusionpy._native.vfs.renaming import rename_to_new_name
from fusionpy.exports.homes.making import PRIVATE
from fusionpy.exports.homes.names import is_taken, open_subdirectory, subdirectories
from fusionpy.vfs import private, projects, walking
from fusionpy.vfs.posix_acls import remove_acls

ARCHIVE = os.fsdecode(ARCHIVE_NAME)
_ATTRIBUTE = "trusted.fusionpy.retired"


class _Record(msgspec.Struct):
    """What closing a home takes from it, and when."""

    mode: int
    time: int


class Retired(NamedTuple):
    name: str
    uid: int

    @property
    def path(self) -> str:
        """From the root. With the uid, because a login may pass to another person."""
        return f"{ARCHIVE}/{self.name}.{self.uid}"


def is_retired(root: int, name: str, uid: int) -> bool:
    try:
        return is_taken(root, Retired(name, uid).path)
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.ENAMETOOLONG):
            raise
        return False


def list_retired(root: int) -> list[Retired]:
    if not is_taken(root, ARCHIVE):
        return []
    with _archive(root) as archive:
        parts = [entry.rpartition(".") for entry, _ in subdirectories(archive)]
    return [Retired(name, int(uid)) for name, _, uid in parts if name and uid.isascii() and uid.isdigit()]


def retired_at(home: int) -> int | None:
    return record.time if (record := _read_record(home)) else None


def retire(root: int, retired: Retired) -> None:
    _make_archive(root)
    with _archive(root) as archive, walking.closing(open_subdirectory(root, retired.name)) as home:
        record = _Record(stat.S_IMODE(os.fstat(home).st_mode), int(time.time()))
        os.setxattr(home, _ATTRIBUTE, msgspec.json.encode(record))
        rename_to_new_name(root, os.fsencode(retired.name), _path_in(archive, retired))
    close(root, retired)


def close(root: int, retired: Retired) -> None:
    """A client that is in the home has its handle, and needs no way through the archive. It may be repeated."""
    with _archive(root) as archive, walking.closing(open_subdirectory(root, _path_in(archive, retired))) as home:
        os.fchown(home, os.geteuid(), -1)
        # The mask of an ACL follows the group's bits.
        os.fchmod(home, PRIVATE)
        os.fsync(home)
    os.fsync(root)


def bring_back(root: int, retired: Retired) -> None:
    with _archive(root) as archive, walking.closing(open_subdirectory(root, _path_in(archive, retired))) as home:
        record = _read_record(home)
        os.fchown(home, retired.uid, -1)
        os.fchmod(home, record.mode if record else PRIVATE)
        rename_to_new_name(root, _path_in(archive, retired), os.fsencode(retired.name))
        if record:
            os.removexattr(home, _ATTRIBUTE)
        os.fsync(home)
    os.fsync(root)


def _make_archive(root: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(ARCHIVE, PRIVATE, dir_fd=root)
    with _archive(root) as archive:
        remove_acls(archive)
        # XFS renames nothing into another project.
        if projects.project_in(archive):
            projects.label(archive, projects.NO_PROJECT)


@contextlib.contextmanager
def _archive(root: int) -> Iterator[int]:
    with walking.closing(open_subdirectory(root, ARCHIVE)) as archive:
        # Whoever may write to the root could have made it, to collect others' homes.
        if not private.is_private(os.fstat(archive)):
            raise OSError(errno.EEXIST, f"{ARCHIVE} must belong to root and have mode 0700")
        yield archive


def _path_in(archive: int, retired: Retired) -> bytes:
    return os.fsencode(f"/proc/self/fd/{archive}/{os.path.basename(retired.path)}")


def _read_record(home: int) -> _Record | None:
    """A copy may have lost it."""
    if _ATTRIBUTE not in os.listxattr(home):
        return None
    return msgspec.json.decode(os.getxattr(home, _ATTRIBUTE), type=_Record)
