"""The sweep's eight workloads, and what the reference lab measured for each."""

from dataclasses import dataclass
from typing import Literal

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
JOBS = 16  # In all, however many clients share them.
DEPTH = 16
REFERENCE_CLIENTS = (1, 2, 4, 8)
REFERENCE_SECONDS = 60
REFERENCE_SOURCE = "a published deployment of Tuxera Fusion NFS, preview build"
REFERENCE_HARDWARE = (
    "a two-socket server with 1.5 TB of memory, eight 61 TB QLC drives in RAID 5 under XFS and two 400 GbE RoCEv2 "
    "cards; Arm workstations with 100 GbE each, mounted over RDMA"
)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    pattern: Literal["read", "write", "randread", "randwrite"]
    block_size: int
    unit: Literal["GiB/s", "MiB/s", "IOPS"]
    reference_figures: tuple[float, float, float, float]

    @property
    def direction(self) -> str:
        return self.pattern.removeprefix("rand")

    def figure(self, operations_per_second: float) -> float:
        """The rate in this workload's unit."""
        if self.unit == "IOPS":
            return operations_per_second
        return operations_per_second * self.block_size / (GIB if self.unit == "GiB/s" else MIB)

    def reference(self, clients: int) -> float | None:
        return dict(zip(REFERENCE_CLIENTS, self.reference_figures, strict=True)).get(clients)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("read-1m", "1M sequential read", "read", MIB, "GiB/s", (10.8, 21.3, 24.6, 24.9)),
        Workload("write-1m", "1M sequential write", "write", MIB, "GiB/s", (2.4, 2.4, 2.4, 2.4)),
        Workload("randread-64k", "64K random read", "randread", 64 * KIB, "MiB/s", (1637, 2754, 2964, 3349)),
        Workload("randwrite-64k", "64K random write", "randwrite", 64 * KIB, "MiB/s", (722, 719, 723, 703)),
        Workload("read-16k", "16K sequential read", "read", 16 * KIB, "MiB/s", (466, 833, 890, 1005)),
        Workload("write-16k", "16K sequential write", "write", 16 * KIB, "MiB/s", (57, 60, 62, 28)),
        Workload("randread-4k", "4K random read", "randread", 4 * KIB, "IOPS", (32500, 62300, 82500, 81200)),
        Workload("randwrite-4k", "4K random write", "randwrite", 4 * KIB, "IOPS", (17800, 17700, 17500, 17200)),
    )
}
