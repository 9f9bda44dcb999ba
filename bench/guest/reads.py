"""Makes and proves a cold read, for `Guest.call`. Only the standard library may be imported here."""

import os
import re


def set_readahead(mount_points: list[str], kib: int) -> None:
    for point in mount_points:
        device = os.stat(point).st_dev
        with open(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb", "w") as setting:
            setting.write(str(kib))


def make_cold(paths: list[str], mount_points: list[str]) -> list[int]:
    """Drops the files' cached pages, and returns `bytes_fetched` so far."""
    # File by file: dropping every cache would also drop the guest's programs.
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return bytes_fetched(mount_points)


def bytes_fetched(mount_points: list[str]) -> list[int]:
    """How much has come from the guest's disk, then from the server through each mount."""
    with open("/sys/block/vda/stat") as disk, open("/proc/self/mountstats") as mounts:
        sectors, mountstats = int(disk.read().split()[2]), mounts.read()
    pattern = r" mounted on {} .*?\sbytes:\s+(?:\d+ ){{4}}(\d+)"
    return [sectors * 512, *(int(re.findall(pattern.format(point), mountstats, re.S)[0]) for point in mount_points)]
