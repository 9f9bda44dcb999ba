"""The state of this host's DRBD devices, which the kernel tells anyone without touching a disk."""

import contextlib
import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

RESOURCE_PREFIX = "fusionpy-"
_DEVICE = re.compile(r"^ *(\d+): cs:(\w+) ro:(\w+)/\w+ ds:(\w+)/(\w+) .*\n.* oos:(\d+)", re.MULTILINE)
_LOST_DISKS = {"Diskless", "Failed"}
_LINKED = re.compile(r"Connected|Starting.*|WFBitMap.|WFSyncUUID|Sync.*|PausedSync.|Verify.|Ahead|Behind")


class State(StrEnum):
    OK = "ok"
    BEHIND = "behind"
    CUT_OFF = "cut_off"
    DISK_FAILED = "disk_failed"
    STOPPED = "stopped"


class Replica(NamedTuple):
    """All but the first are in DRBD's words. The defaults are those of a device that is not up."""

    device: str
    connection: str = "Unconfigured"
    role: str = "Unknown"
    disk: str = "DUnknown"
    peer_disk: str = "DUnknown"
    out_of_sync_bytes: int = 0

    @property
    def state(self) -> State:
        if self.connection == "Unconfigured":
            return State.STOPPED
        if _LOST_DISKS & {self.disk, self.peer_disk}:
            return State.DISK_FAILED
        if not _LINKED.fullmatch(self.connection):
            return State.CUT_OFF
        return State.OK if self.disk == self.peer_disk == "UpToDate" else State.BEHIND

    def describe(self, volume: str) -> tuple[str, str | None]:
        """How it is, and what to do if that is not well."""
        resource = RESOURCE_PREFIX + volume
        amount = f"{self.out_of_sync_bytes / (1 << 20):,.1f} MiB"
        match self.state:
            case State.OK:
                return "both hosts have all data", None
            case State.STOPPED:
                return "DRBD does not run it on this host", "start Pacemaker here; crm_mon -1 shows why a start failed"
            case State.DISK_FAILED:
                whose = "this host's" if self.disk in _LOST_DISKS else "the other host's"
                return (
                    f"{whose} disk has failed or is detached",
                    "see dmesg there, and replace it as in docs/cluster.md",
                )
            case State.BEHIND:
                who = "the other host" if self.disk == "UpToDate" else "this host"
                return f"{who} is behind by {amount}", f"wait; drbdadm status {resource} shows it catching up"
            case State.CUT_OFF:
                remedy = "switch the other host on, or mend the replication link; it then catches up by itself"
                if self.connection == "StandAlone":
                    remedy = f"DRBD has stopped trying, and dmesg says why; then run drbdadm connect {resource}"
                lag = f", which lacks {amount}" if self.role == "Primary" else ""
                return f"cut off from the other host{lag}", remedy


def running(root: Path = Path("/")) -> dict[str, Replica]:
    """By device, such as /dev/drbd0."""
    try:
        table = (root / "proc/drbd").read_text()
    except FileNotFoundError:
        return {}
    return {
        f"/dev/drbd{minor}": Replica(f"/dev/drbd{minor}", connection, role, disk, peer_disk, int(kib) << 10)
        for minor, connection, role, disk, peer_disk, kib in _DEVICE.findall(table)
    }


def of_volumes(root: Path = Path("/")) -> list[tuple[str, Replica]]:
    """Each device in the files of `fusionpy cluster write`, after its volume's name. Only root may read those."""
    found, replicas = [], running(root)
    for path in sorted(root.glob(f"etc/drbd.d/{RESOURCE_PREFIX}*.res")):
        with contextlib.suppress(FileNotFoundError):
            devices = dict.fromkeys(re.findall(r"/dev/drbd\d+", path.read_text(errors="replace")))
            volume = path.stem.removeprefix(RESOURCE_PREFIX)
            found += [(volume, replicas.get(device, Replica(device))) for device in devices]
    return found
