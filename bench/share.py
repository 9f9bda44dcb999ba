"""The exported folder: a loop-mounted XFS image with the files that the load generator expects.

Every 4 KiB block starts with a stamp, so that a reader can tell it from any other: its own offset
in `data`, and the file's number in `small/`. `scratch` is for overwriting.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from .namespace import Namespace

MIB = 1 << 20
BLOCK_BYTES = 4096
SMALL_FILES = 10_000
SPARE_BYTES = 4096 * MIB


@dataclass(frozen=True)
class Share:
    namespace: Namespace
    path: Path
    file_bytes: int

    def warm(self) -> None:
        """Read everything, since the kernel may have reclaimed idle pages."""
        buffer = bytearray(MIB)
        for folder, _, names in os.walk(self.namespace.reach(self.path)):
            for name in names:
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass

    def sync(self) -> None:
        """Finish earlier writes, so that they do not slow the next round."""
        self.namespace.run("sync", "--file-system", self.path)


def make_share(namespace: Namespace, work: Path, file_bytes: int) -> Share:
    """The mount and its loop device go away with the namespace."""
    image, path = work / "xfs.img", work / "share"
    path.mkdir()
    namespace.run("truncate", "--size", 2 * file_bytes + SPARE_BYTES, image)
    namespace.run("mkfs.xfs", "-q", image)
    namespace.run("mount", "-o", "loop", image, path)
    _fill(namespace.reach(path), file_bytes)
    share = Share(namespace, path, file_bytes)
    share.sync()
    return share


def _fill(folder: Path, file_bytes: int) -> None:
    for name, mode in (("data", 0o644), ("scratch", 0o666)):
        with open(folder / name, "wb") as file:
            for start in range(0, file_bytes, MIB):
                file.write(b"".join(map(_block, range(start, start + MIB, BLOCK_BYTES))))
        (folder / name).chmod(mode)
    small = folder / "small"
    small.mkdir()
    small.chmod(0o755)
    for number in range(SMALL_FILES):
        (small / str(number)).write_bytes(_block(number))
        (small / str(number)).chmod(0o644)


def _block(stamp: int) -> bytes:
    return stamp.to_bytes(8, sys.byteorder).ljust(BLOCK_BYTES, b"\x5a")
