"""Checks of the host that are made once, before the server opens anything. They block."""

import contextlib
import os
import resource
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fusionpy._native.vfs.credentials import isolate_umask
from fusionpy.config import Config
from fusionpy.errors import Setting, StartupError, about
from fusionpy.server import mounts
from fusionpy.server.host_limits import version_of
from fusionpy.server.spelling import similar_directory
from fusionpy.snapshots import creating
from fusionpy.snapshots.store import SnapshotError
from fusionpy.vfs import walking
from fusionpy.vfs.layout import holds_directory, is_awaited, private_directories
from fusionpy.vfs.mount_table import FILE_SYSTEMS, Location, MountTable

# Each with its bit in the kernel's capability sets.
NEEDED_CAPABILITIES = {
    "CAP_CHOWN": 0,
    "CAP_DAC_OVERRIDE": 1,
    "CAP_DAC_READ_SEARCH": 2,
    "CAP_FOWNER": 3,
    "CAP_SETGID": 6,
    "CAP_SETUID": 7,
}
# The first with RESOLVE_CACHED, which lets a protocol thread look a name up without waiting.
OLDEST_KERNEL = (5, 12)


class _Private(NamedTuple):
    setting: Setting
    secret: str
    remedy: str


_PRIVATE = {
    "state": _Private(("state_dir",), "its key", "choose one outside with --state-dir or state_dir"),
    "audit": _Private(("audit", "directory"), "the log", "set audit.directory to one outside"),
}


def check_kernel(release: str) -> None:
    if version_of(release) < OLDEST_KERNEL:
        oldest = ".".join(map(str, OLDEST_KERNEL))
        raise StartupError(f"Linux {release} is too old; upgrade to {oldest} or newer")


def check_capabilities() -> None:
    """Refuse a kernel that is too old, or a process that cannot act for other users."""
    check_kernel(os.uname().release)
    effective = effective_capabilities()
    missing = [name for name, bit in NEEDED_CAPABILITIES.items() if not effective >> bit & 1]
    if missing:
        raise StartupError(
            f"missing capabilities: {', '.join(missing)}; run as root (sudo), or grant them"
            " (AmbientCapabilities= in systemd, --cap-add for a container)"
        )


def effective_capabilities() -> int:
    return int(_proc_field("status", "CapEff"), 16)


def check_umask() -> None:
    """Call on a thread that then ends."""
    try:
        isolate_umask()
    except OSError as error:
        raise StartupError(
            "cannot give threads a umask of their own; let the seccomp filter allow unshare(CLONE_FS)"
        ) from error


def check_paths(config: Config) -> None:
    """Refuse exports that cannot be served, and a state or audit directory that clients could read."""
    # On a bare mount point the server would start afresh, with a new key.
    for kind, directory in private_directories(config).items():
        with about(*_PRIVATE[kind].setting):
            mounts.check_listed(directory)
    table = MountTable()
    by_real_path: dict[PurePosixPath, str] = {}
    served: dict[PurePosixPath, Location] = {}
    for index, export in enumerate(config.exports):
        with about("export", index, "path"):
            if not is_awaited(export, config):
                served[PurePosixPath(export.path)] = location = _check_export(export.path, config, table)
                if (first := by_real_path.setdefault(location.real, export.path)) != export.path:
                    raise StartupError(f"{first} and {export.path} are the same directory; export it once")
        if export.snapshots and PurePosixPath(export.path) in served:
            _check_for_snapshots(export.path, ("export", index, "snapshots"))
    for index, export in enumerate(config.exports):
        with about("export", index, "path"):
            _check_way_down(PurePosixPath(export.path), served)


def unfit_exports(config: Config) -> dict[str, StartupError]:
    """Those with a `mount_point` that is mounted, but that could not be served. By path."""
    table, unfit = MountTable(), {}
    for export in config.exports:
        try:
            if export.mount_point and not is_awaited(export, config):
                _check_export(export.path, config, table)
        except StartupError as error:
            unfit[export.path] = error
    return unfit


def raise_limits() -> int:
    """Raise the soft limits on descriptors and locked memory to the hard ones. Return the former."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        _, hard = resource.getrlimit(limit)
        # The kernel refuses a hard limit above fs.nr_open; the server then lives within the soft one.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _check_for_snapshots(path: str, setting: Setting) -> None:
    try:
        with walking.closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as root:
            creating.check_volume(root)
    except SnapshotError as error:
        raise StartupError(f"export.snapshots: {path}: {error}", setting) from None


def _check_export(path: str, config: Config, table: MountTable) -> Location:
    mounts.check_listed(path)
    mounts.check_remembered(path, config.state_dir)
    try:
        location = table.locate(path)
    except FileNotFoundError:
        hint = f" (did you mean {meant}?)" if (meant := similar_directory(path)) else ""
        raise StartupError(f"cannot export {path}: it does not exist; create it or correct the path{hint}") from None
    except NotADirectoryError:
        raise StartupError(f"cannot export {path}: it is not a directory; export the directory that holds it") from None
    except OSError as error:
        raise StartupError(f"cannot export {path}: {error.strerror}; correct the path") from None
    if (file_system := location.mount.file_system) not in FILE_SYSTEMS:
        raise StartupError(f"cannot export {path}: it is on {file_system}; choose a directory on XFS or ext4")
    for kind, directory in private_directories(config).items():
        if holds_directory(table, location, directory):
            raise StartupError(
                f"the {kind} directory {directory} is inside the export {path}, where clients could reach"
                f" {_PRIVATE[kind].secret}; {_PRIVATE[kind].remedy}",
                _PRIVATE[kind].setting,
            )
    return location


def _check_way_down(path: PurePosixPath, served: dict[PurePosixPath, Location]) -> None:
    """Clients follow a symbolic link by themselves, and whoever may write the outer export could redirect it."""
    outer = next((parent for parent in path.parents if parent in served), None)
    if outer is not None and path in served and served[path].real != served[outer].real / path.relative_to(outer):
        raise StartupError(
            f"{path} passes a symbolic link inside the export {outer}; export {served[path].real} instead"
        )


def _proc_field(name: str, field: str) -> str:
    fields = (line.partition(":") for line in _read_proc(name).split("\n"))
    return next(value.strip() for key, _, value in fields if key == field)


def _read_proc(name: str) -> str:
    path = Path("/proc/thread-self", name)
    try:
        return os.fsdecode(path.read_bytes())
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}; mount /proc") from None
