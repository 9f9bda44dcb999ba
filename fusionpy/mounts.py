"""What a mount really is, from the kernel's own tables. Reading those never waits for a mount."""

import errno
import os
import re
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    id: str
    # As major:minor.
    device: str
    mount_point: str
    file_system: str
    source: str
    # Those of the file system, not of the mount point.
    options: tuple[str, ...]
    parent_id: str = ""
    # The directory of the file system that is mounted, which is not its top for most bind mounts.
    root: str = "/"
    is_read_only: bool = False
    # Whether what is mounted and unmounted on it reaches the namespaces that were copied from this one.
    is_shared: bool = False

    @property
    def is_read_only_view(self) -> bool:
        """Of a file system that other mounts may write."""
        return self.is_read_only and "ro" not in self.options

    @property
    def is_nfs(self) -> bool:
        return self.file_system in ("nfs", "nfs4")


class Connection(NamedTuple):
    transport: str
    counters: tuple[int, ...]


class Nfs(NamedTuple):
    options: dict[str, str]
    connections: tuple[Connection, ...]

    @property
    def xprtsec(self) -> str | None:
        """None in the clear."""
        return mode if (mode := self.options.get("xprtsec")) in ("tls", "mtls") else None

    @property
    def transports(self) -> set[str]:
        """The options say what was asked for, but a mount may share an earlier one's connection."""
        return {connection.transport for connection in self.connections} or {self.options["proto"].rstrip("6")}


def read_table(name: str) -> str:
    return os.fsdecode(Path("/proc/self", name).read_bytes())


def read_entries() -> list[Entry]:
    return parse_entries(read_table("mountinfo"))


def parse_entries(mountinfo: str) -> list[Entry]:
    entries = []
    for fields in (line.split(" ") for line in mountinfo.split("\n") if line):
        file_system, source, options = fields[fields.index("-", 6) + 1 :][:3]
        place, source = unescape(fields[4]), unescape(source)
        of_mount = fields[1], unescape(fields[3]), "ro" in fields[5].split(","), fields[6].startswith("shared:")
        entries.append(Entry(fields[0], fields[2], place, file_system, source, tuple(options.split(",")), *of_mount))
    return entries


def id_of(descriptor: int) -> str:
    return str(re.findall(r"^mnt_id:\s*(\d+)", read_table(f"fdinfo/{descriptor}"), re.MULTILINE)[0])


def holding(descriptor: int) -> Entry:
    """Goes by the mount's id, because one mount can hide another with a longer path. Raises OSError."""
    mount_id = id_of(descriptor)
    for entry in read_entries():
        if entry.id == mount_id:
            return entry
    raise OSError(errno.ENODEV, "its mount is not listed, as happens inside a chroot")


def parse_nfs(mount_point: str, mountstats: str) -> Nfs:
    def is_of_it(section: str) -> bool:
        heading = re.search(r" mounted on (\S+) with fstype nfs", section, re.ASCII)
        return heading is not None and unescape(heading[1]) == mount_point

    # Of mounts on one point, the last is on top.
    *_, section = filter(is_of_it, mountstats.split("\ndevice "))
    listed = re.findall(r"^\s+opts:\s+(\S+)", section, re.MULTILINE)[0]
    lines = re.findall(r"^\s+xprt:\s+(\S+)(.*)", section, re.MULTILINE)
    return Nfs(
        dict(option.partition("=")[::2] for option in listed.split(",")),
        tuple(Connection(transport, tuple(map(int, counters.split()))) for transport, counters in lines),
    )


def unescape(field: str) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), os.fsencode(field)))
