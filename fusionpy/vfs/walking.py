"""Moves through directories that users can change meanwhile, for work that is done with privilege. All of it waits."""

import contextlib
import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator

from fusionpy._native.vfs import renaming as native

# As in the kernel.
_MOST_LINKS = 40
_NOT_FOLLOWED = os.O_PATH | os.O_NOFOLLOW


class UntrustedLinkError(Exception):
    def __init__(self, path: str, owner: int) -> None:
        self.path = path
        self.owner = owner


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def reopened(descriptor: int) -> contextlib.AbstractContextManager[int]:
    """The same regular file or directory, open for reading. `descriptor` may be an O_PATH one."""
    return closing(os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY))


def path_of(descriptor: int) -> str | None:
    """None if the path is too long for the kernel."""
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None


def open_directory(path: str) -> int:
    """Open an absolute path for reading, through no symbolic links but root's and this process's own."""
    names, links = deque(path.split("/")), 0
    with contextlib.ExitStack() as opened:
        here = root = opened.enter_context(closing(os.open("/", os.O_PATH)))
        while names:
            entry = opened.enter_context(closing(os.open(names.popleft() or ".", _NOT_FOLLOWED, dir_fd=here)))
            status = os.fstat(entry)
            if not stat.S_ISLNK(status.st_mode):
                here = entry
                continue
            if status.st_uid not in (0, os.geteuid()):
                raise UntrustedLinkError(path_of(entry) or path, status.st_uid)
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink("", dir_fd=entry)
            names.extendleft(reversed(target.split("/")))
            here = root if target.startswith("/") else here
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=here)


def ancestors(directory: int) -> Iterator[int]:
    """From the parent up to the top of the mount. Each O_PATH descriptor is good until the next."""
    here = os.dup(directory)
    try:
        while (parent := open_entry(here, b"..")) is not None:
            is_root = os.path.sameopenfile(here, parent)
            os.close(here)
            here = parent
            if is_root:
                return
            yield here
    finally:
        os.close(here)


def descendants(
    top: int, *, directories_only: bool = False, leave_out: Callable[[int], bool] = lambda directory: False
) -> Iterator[tuple[int, int]]:
    """Each O_PATH descriptor, good until the next, with its format. Shallow entries come first.

    A directory is given before it is listed. No symbolic link is followed and no mount entered, and any depth takes the
    same few descriptors. `top` is open for reading.
    """
    waiting = deque([native.bookmark(top)])
    while waiting:
        for entry in _entries(top, waiting.popleft(), directories_only):
            format = stat.S_IFMT(os.fstat(entry).st_mode)
            if format == stat.S_IFDIR:
                if leave_out(entry):
                    continue
                waiting.append(native.bookmark(entry))
            elif directories_only:
                continue
            yield entry, format


def _entries(neighbour: int, bookmark: bytes, directories_only: bool) -> Iterator[int]:
    try:
        directory = native.open_bookmark(neighbour, bookmark)
    except OSError as error:
        if error.errno == errno.ESTALE:
            return
        raise
    with closing(directory), os.scandir(directory) as listing:
        for found in listing:
            if directories_only and not found.is_dir(follow_symlinks=False):
                continue
            if (entry := open_entry(directory, os.fsencode(found.name))) is not None:
                with closing(entry):
                    yield entry


def open_entry(directory: int, name: bytes) -> int | None:
    """None if the name has gone, or leads to another mount."""
    try:
        return native.open_entry(directory, name)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EXDEV):
            return None
        raise
