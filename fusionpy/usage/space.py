"""The space that users, exports and homes occupy, by XFS's quota accounting. Everything here waits."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fusionpy import mounts
from fusionpy.quota.quotas import Kind, QuotaError, Quotas
from fusionpy.vfs import projects, walking


@dataclass
class Space:
    """In bytes. Whatever no quota counts is absent."""

    users: Counter[int] = field(default_factory=Counter)
    exports: dict[str, int] = field(default_factory=dict)
    homes: dict[str, int] = field(default_factory=dict)
    # By path, the cause.
    failures: dict[str, str] = field(default_factory=dict)


def measure(exports: Mapping[str, bool]) -> Space:
    """Takes each export's path, and whether it holds homes."""
    space = Space()
    volumes: set[int] = set()
    for path, has_homes in exports.items():
        try:
            with walking.closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as directory:
                _measure_export(space, volumes, path, directory, has_homes)
        except (OSError, QuotaError) as error:
            space.failures[path] = getattr(error, "strerror", None) or str(error)
    return space


def _measure_export(space: Space, volumes: set[int], path: str, directory: int, has_homes: bool) -> None:
    try:
        quotas = Quotas(directory, path)
        kinds = [kind for kind in Kind if quotas.is_counted(kind)]
    except QuotaError:
        return
    users = {quota.id: quota.used_bytes for quota in quotas.read_all(Kind.USER) if quota.used_files}
    if (volume := os.fstat(directory).st_dev) not in volumes:
        volumes.add(volume)
        space.users.update(users)
    has_projects = Kind.PROJECT in kinds
    homes = dict(_homes(quotas, path, directory)) if has_projects and has_homes else {}
    space.homes |= homes
    if kinds and _is_whole_volume(path, directory):
        space.exports[path] = sum(quota.used_bytes for quota in quotas.read_all(kinds[0]))
    elif has_projects and projects.is_top(directory):
        space.exports[path] = _used_by(quotas, directory) + sum(homes.values())
    elif homes:
        space.exports[path] = sum(homes.values())


def _is_whole_volume(path: str, directory: int) -> bool:
    wanted = mounts.id_of(directory), os.path.realpath(path), "/"
    return any((each.id, each.mount_point, each.root) == wanted for each in mounts.read_entries())


def _homes(quotas: Quotas, path: str, directory: int) -> Iterator[tuple[str, int]]:
    for name in os.listdir(directory):
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            walking.closing(os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)) as home,
        ):
            if os.fstat(home).st_dev == os.fstat(directory).st_dev and projects.is_top(home):
                yield os.path.join(path, name), _used_by(quotas, home)


def _used_by(quotas: Quotas, top: int) -> int:
    return quotas.read(Kind.PROJECT, projects.project_in(top)).used_bytes
