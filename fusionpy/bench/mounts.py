"""What a mount really is, from the kernel's own tables."""

import os
import re

import msgspec

from fusionpy.errors import printable


class Nfs(msgspec.Struct, frozen=True):
    version: str
    transport: str
    rsize: int
    wsize: int
    nconnect: int
    connections: int


class Mount(msgspec.Struct, frozen=True):
    source: str
    mount_point: str
    file_system: str
    nfs: Nfs | None

    def __str__(self) -> str:
        place = f"{self.source} on {self.mount_point}"
        if (nfs := self.nfs) is None:
            return f"{place}: {self.file_system}, not NFS"
        return (
            f"{place}: NFS {nfs.version} over {nfs.transport.upper()}, rsize {nfs.rsize}, wsize {nfs.wsize}, "
            f"nconnect {nfs.nconnect} ({nfs.connections} in use)"
        )


def describe_mount(mount_id: str, mountinfo: str, mountstats: str) -> Mount:
    """Goes by the mount's id, because one mount can hide another with a longer path."""
    for line in mountinfo.split("\n"):
        fields = line.split(" ")
        if fields[0] == mount_id:
            file_system, source = fields[fields.index("-", 6) + 1 :][:2]
            nfs = _describe_nfs(fields[4], mountstats) if file_system in ("nfs", "nfs4") else None
            return Mount(_unescape(source), _unescape(fields[4]), file_system, nfs)
    # Inside a chroot, the table leaves out the mount that holds the root.
    return Mount("unknown", "unknown", "unknown", None)


def _describe_nfs(escaped_mount_point: str, mountstats: str) -> Nfs:
    heading = f" mounted on {escaped_mount_point} with fstype nfs"
    # Of mounts on one point, the last is on top.
    *_, section = (part for part in mountstats.split("\ndevice ") if heading in part)
    listed = re.findall(r"^\s+opts:\s+(\S+)", section, re.MULTILINE)[0]
    options = dict(option.partition("=")[::2] for option in listed.split(","))
    # The options say what was asked for. A mount may share an earlier one's connection, and some kernels
    # ignore nconnect over RDMA, so the transports themselves are counted.
    transports = re.findall(r"^\s+xprt:\s+(\S+)", section, re.MULTILINE)
    return Nfs(
        version=options["vers"],
        transport="+".join(sorted(set(transports))) or options["proto"],
        rsize=int(options["rsize"]),
        wsize=int(options["wsize"]),
        nconnect=int(options.get("nconnect", 1)),
        connections=len(transports),
    )


def _unescape(field: str) -> str:
    return printable(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), os.fsencode(field)))
