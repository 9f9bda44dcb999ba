"""Directories as XFS projects: every file below a top directory carries the project's id. All of it waits.

Descriptors may be O_PATH ones, except that of a directory whose contents are walked.
"""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator, Set

from fusionpy._native.vfs import quotas as native
from fusionpy._native.vfs.snapshots.store import STORE_NAME
from fusionpy.vfs import private, walking

NO_PROJECT = 0
# Far above those that people write in /etc/projid, and positive for tools that read them as signed.
OWN_IDS = range(1 << 30, 1 << 31)
# On a top directory, the id in decimal. One that is moved out of a project keeps the id, so that alone says little.
_MARK = "trusted.fusionpy.project"
_MOST_DIRECTORIES_SEARCHED = 100_000


def project_in(file: int, format: int = stat.S_IFDIR) -> int:
    """For a directory, the project that new files in it get."""
    with walking.reopened(file) as opened:
        return native.read_project(opened, format == stat.S_IFDIR)


def project_around(directory: int) -> int:
    return next(map(project_in, walking.ancestors(directory)), NO_PROJECT)


def is_top(directory: int) -> bool:
    project = project_in(directory)
    if project == NO_PROJECT or project == project_around(directory):
        return False
    return project not in OWN_IDS or read_mark(directory) == project


def read_mark(directory: int) -> int | None:
    try:
        mark = os.getxattr(f"/proc/self/fd/{directory}", _MARK)
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return None
    return int(mark) if mark.isdigit() else None


def write_mark(directory: int, project: int) -> None:
    os.setxattr(f"/proc/self/fd/{directory}", _MARK, b"%d" % project)


def remove_mark(directory: int) -> None:
    os.removexattr(f"/proc/self/fd/{directory}", _MARK)


def label(file: int, project: int, format: int = stat.S_IFDIR) -> None:
    with walking.reopened(file) as opened:
        native.write_project(opened, project, format == stat.S_IFDIR)


def label_tree(top: int, project: int) -> int:
    """Leaves out snapshots and other projects' trees. Return the number of other entries that it could not label.

    Those are symbolic links and special files, which XFS cannot, and files that another project also has a name for.
    Nothing can be moved out of the walk's way: a directory is labelled before it is listed, and from then on XFS lets
    in only what is labelled too.
    """
    # Below a directory that has its new label, one that still has the old would pass for a top.
    replaced = {project_in(top), project_around(top), read_mark(top)}

    def is_anothers(directory: int) -> bool:
        return _is_snapshot_store(directory) or (project_in(directory) not in replaced and is_top(directory))

    def is_shared(file: int) -> bool:
        return os.fstat(file).st_nlink > 1 and project_in(file, stat.S_IFREG) not in (NO_PROJECT, project, *replaced)

    label(top, project)
    unlabelled = 0
    for entry, format in walking.descendants(top, leave_out=is_anothers):
        if format == stat.S_IFDIR or (format == stat.S_IFREG and not is_shared(entry)):
            label(entry, project, format)
        else:
            unlabelled += 1
    return unlabelled


def _is_snapshot_store(directory: int) -> bool:
    status = os.fstat(directory)
    with contextlib.suppress(FileNotFoundError):
        return private.is_private(status) and os.path.samestat(status, os.lstat(b"../" + STORE_NAME, dir_fd=directory))
    return False


def find_tops(start: int, wanted: Set[int]) -> dict[int, str | None]:
    """The paths of projects' top directories on the mount. The search is bounded, so it may miss some."""
    paths: dict[int, str | None] = {}
    with contextlib.ExitStack() as opened:
        for directory in _directories_from(start, opened):
            if (project := project_in(directory)) in wanted and project not in paths and is_top(directory):
                paths[project] = walking.path_of(directory)
            if len(paths) == len(wanted):
                break
    return paths


def _directories_from(start: int, opened: contextlib.ExitStack) -> Iterator[int]:
    """`start` and those above it, the shallowest of the mount, and then the shallowest below `start`."""
    line = [start, *(opened.enter_context(walking.reopened(directory)) for directory in walking.ancestors(start))]
    yield from line
    for top in dict.fromkeys((line[-1], start)):
        for directory, _ in itertools.islice(
            walking.descendants(top, directories_only=True, leave_out=_is_snapshot_store), _MOST_DIRECTORIES_SEARCHED
        ):
            yield directory
