"""Throw-away file systems on loop devices."""

import contextlib
import fcntl
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from support.client.constants import MIB

_FIFREEZE, _FITHAW = 0xC0045877, 0xC0045878


@contextlib.contextmanager
def loop_volume(
    directory: Path, kind: str = "xfs", size: int = 2048 * MIB, options: Sequence[str] = ()
) -> Iterator[Path]:
    """Make and mount a sparse image in `directory`, and yield its mount point."""
    image, mount_point = directory / f"{kind}.img", directory / kind
    mount_point.mkdir()
    with image.open("wb") as file:
        file.truncate(size)
    # Left alone, a small ext4 would get 1 KiB blocks.
    block_size = "size=4096" if kind == "xfs" else "4096"
    subprocess.run([f"mkfs.{kind}", "-q", "-b", block_size, *options, image], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount_point], check=True)
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
        image.unlink()


@contextlib.contextmanager
def mounted(*arguments: str | Path) -> Iterator[Path]:
    """`mount`'s arguments, with the mount point last. The block may unmount it."""
    point = Path(arguments[-1])
    if not point.exists():
        point.mkdir(parents=True)
    subprocess.run(["mount", *arguments], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", "--quiet", point], check=False)


@contextlib.contextmanager
def frozen(volume: Path) -> Iterator[None]:
    """Make every change to a test volume wait, as behind a very slow disk."""
    mount_point = next(path for path in (volume, *volume.parents) if path.is_mount())
    assert mount_point != Path("/"), "the test volume must be a file system of its own"
    # One descriptor for both, since a volume that shuts down meanwhile can no longer be opened.
    descriptor = os.open(mount_point, os.O_RDONLY)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, descriptor)
        fcntl.ioctl(descriptor, _FIFREEZE, 0)
        cleanup.callback(fcntl.ioctl, descriptor, _FITHAW, 0)
        yield
