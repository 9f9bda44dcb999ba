"""Links that keep removed files on disk, in a directory at each export's root that clients cannot see."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator

from fusionpy._native.vfs.names import HIDDEN_PREFIX
from fusionpy._native.vfs.references import FileRef
from fusionpy.vfs import private, projects, walking
from fusionpy.vfs.layout import ServedExport
from fusionpy.vfs.rules import is_writable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# Numbered, so that a start can find them without listing the root.
_LINKS_IN_ROOT = 256
_ANYONE_MAY_LIST = stat.S_IRGRP | stat.S_IXGRP | stat.S_IROTH | stat.S_IXOTH


class HiddenLinks:
    """Every method waits for the disk, acts as the server and may raise OSError.

    A full volume has no room for a new directory, but takes a name that fits in one that it has. So the hidden one is
    made ahead where room may run out, and a link that finds no place there goes beside it, under a hidden name.
    """

    def __init__(self, server_id: bytes) -> None:
        # Another server may export the same directory.
        self._directory_name = HIDDEN_PREFIX + server_id[:8].hex().encode()

    def prepare(self, export: ServedExport, root: FileRef) -> None:
        if not is_writable(export.rules):
            return
        with contextlib.suppress(OSError):
            if may_run_out(root.descriptor):
                self._make_directory(root)
                with self._directory(root) as directory:
                    if projects.project_in(directory):
                        projects.label(directory, projects.NO_PROJECT)

    def add_if_last_name(self, file: FileRef, parent: FileRef) -> bool:
        """It needs no sync of its own: the log is written in order, and the removal is synced."""
        with _holding_names(file):
            is_last = os.fstat(file.descriptor).st_nlink == 1
            if is_last:
                self._add(file, parent)
            return is_last

    def remove_if_needless(self, file: FileRef) -> bool:
        """That is if nobody may have the file open, or if it still has a name of its own."""
        with _holding_names(file) as is_wanted:
            is_needless = not is_wanted or os.fstat(file.descriptor).st_nlink > 1
            if is_needless:
                self._remove(file)
            return is_needless

    def _add(self, file: FileRef, parent: FileRef) -> None:
        root = file.export_root
        try:
            self._make_directory(root)
            with self._directory(root) as directory:
                _link(file, directory)
        except OSError as error:
            if error.errno not in NO_ROOM or not self._link_in_root(file, parent):
                raise
        file.set_hidden_links(1)

    def _remove(self, file: FileRef) -> None:
        file.set_hidden_links(0)
        root = file.export_root
        try:
            with self._directory(root) as directory:
                os.unlink(_name_of(file), dir_fd=directory)
        except FileNotFoundError:
            wanted = os.fstat(file.descriptor)
            name = next((name for name, status in self._in_root(root) if os.path.samestat(status, wanted)), None)
            if name is None:
                raise
            os.unlink(name, dir_fd=root.descriptor)

    def find_all(self, root: FileRef) -> list[FileRef]:
        """The files that an earlier run of this server kept."""
        files = [_adopt(root, root.descriptor, name) for name, _ in self._in_root(root)]
        with contextlib.suppress(FileNotFoundError), self._directory(root) as directory:
            files += [_adopt(root, directory, name) for name in os.listdir(directory)]
        return files

    def remove_directory_if_empty(self, root: FileRef) -> None:
        with contextlib.suppress(OSError):
            if not may_run_out(root.descriptor):
                os.rmdir(self._directory_name, dir_fd=root.descriptor)

    def _names_in_root(self) -> Iterator[bytes]:
        return (b"%b-%d" % (self._directory_name, number) for number in range(_LINKS_IN_ROOT))

    def _in_root(self, root: FileRef) -> Iterator[tuple[bytes, os.stat_result]]:
        for name in self._names_in_root():
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.lstat(name, dir_fd=root.descriptor)).st_mode):
                    yield name, status

    def _link_in_root(self, file: FileRef, parent: FileRef) -> bool:
        root = file.export_root
        with contextlib.suppress(OSError):
            for name in () if _is_shielded(file, parent, root) else self._names_in_root():
                with contextlib.suppress(FileExistsError):
                    os.link(file.path, name, dst_dir_fd=root.descriptor)
                    return True
        return False

    def _make_directory(self, root: FileRef) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._directory_name, 0o700, dir_fd=root.descriptor)

    @contextlib.contextmanager
    def _directory(self, root: FileRef) -> Iterator[int]:
        with walking.closing(private.open_directory(root.descriptor, self._directory_name)) as directory:
            root.set_hidden_links(1)
            yield directory


@contextlib.contextmanager
def _holding_names(file: FileRef) -> Iterator[bool]:
    is_wanted = file.begin_unlink()
    try:
        yield is_wanted
    finally:
        file.end_unlink()


def may_run_out(directory: int) -> bool:
    """Whether its volume is nine tenths full, or it is under a directory quota."""
    room = os.statvfs(directory)
    is_low = room.f_bavail < room.f_blocks // 10 or room.f_favail < room.f_files // 10
    return is_low or bool(projects.project_in(directory))


def _is_shielded(file: FileRef, parent: FileRef, root: FileRef) -> bool:
    """Whether a name in the root could let in users of the server's host whom a directory on the way keeps out."""
    if not os.fstat(file.descriptor).st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return False
    for directory in itertools.chain([parent.descriptor], walking.ancestors(parent.descriptor)):
        if os.path.sameopenfile(directory, root.descriptor):
            return False
        has_acl = "system.posix_acl_access" in os.listxattr(f"/proc/self/fd/{directory}")
        if has_acl or ~os.fstat(directory).st_mode & _ANYONE_MAY_LIST:
            break
    return True


def _adopt(root: FileRef, directory: int, name: str | bytes) -> FileRef:
    with walking.closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)) as descriptor:
        file = root.adopt_neighbour(descriptor)
    file.set_hidden_links(1)
    return file


def _link(file: FileRef, directory: int) -> None:
    try:
        os.link(file.path, _name_of(file), dst_dir_fd=directory)
    except OSError as error:
        # A directory in a project takes no other project's files, and cannot grow once the project is full.
        if error.errno not in (errno.EXDEV, errno.ENOSPC) or not projects.project_in(directory):
            raise
        projects.label(directory, projects.NO_PROJECT)
        os.link(file.path, _name_of(file), dst_dir_fd=directory)


def _name_of(file: FileRef) -> str:
    return str(os.fstat(file.descriptor).st_ino)
