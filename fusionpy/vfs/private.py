"""Directories that the server keeps to itself, in places where users may write. All of it waits."""

import contextlib
import errno
import os
import stat
import subprocess
from collections.abc import Iterator

from fusionpy.vfs import posix_acls, walking

_MODE = 0o700


def is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def open_directory(parent: int, name: bytes) -> int:
    """A user of the server's host could have made one by this name, to collect others' files."""
    directory = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    if not is_private(os.fstat(directory)):
        os.close(directory)
        raise PermissionError(errno.EPERM, f"{os.fsdecode(name)} is not the server's alone")
    return directory


def disinherit(directory: int) -> None:
    """Take from a new one the group and the ACLs that its parent has handed down."""
    posix_acls.remove_acls(directory)
    os.fchown(directory, -1, os.getegid())
    os.fchmod(directory, _MODE)


@contextlib.contextmanager
def workshop(parent: int, name: bytes) -> Iterator[int]:
    """An empty one, in place of any that a crash has left. It goes afterwards, with what is left in it."""
    with contextlib.suppress(FileNotFoundError):
        os.close(open_directory(parent, name))
        remove_tree(parent, name)
    os.mkdir(name, _MODE, dir_fd=parent)
    with walking.closing(open_directory(parent, name)) as directory:
        try:
            disinherit(directory)
            yield directory
        finally:
            remove_tree(parent, name)


def remove_tree(parent: int, name: bytes) -> None:
    """Of a private directory. Unlike shutil, rm takes any depth."""
    with walking.closing(open_directory(parent, name)) as directory:
        if names := os.listdir(directory):
            command = ["rm", "--recursive", "--force", "--one-file-system", "--", *names]
            subprocess.run(command, cwd=f"/proc/self/fd/{directory}", pass_fds=[directory], check=False)
    os.rmdir(name, dir_fd=parent)
