"""The workloads, and the building and running of the load generator in load/."""

import json
import os
import shlex
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .servers import Server
from .share import MIB, SMALL_FILES, Share

KIB = 1 << 10
SOURCES = Path(__file__).parent / "load"
COMPILER_FLAGS = ("-std=gnu11", "-O2", "-flto", "-Wall", "-Wextra", "-Wno-unused-parameter")


class Workload(NamedTuple):
    kind: str
    clients: int
    depth: int
    block_bytes: int = 4 * KIB


WORKLOADS = {
    "read-1m": Workload("read", clients=8, depth=4, block_bytes=MIB),
    "randread-64k": Workload("randread", clients=8, depth=16, block_bytes=64 * KIB),
    "read-16k": Workload("read", clients=8, depth=16, block_bytes=16 * KIB),
    "randread-4k": Workload("randread", clients=8, depth=16),
    "randread-4k-qd1": Workload("randread", clients=1, depth=1),
    "write-1m": Workload("write", clients=8, depth=4, block_bytes=MIB),
    "randwrite-4k": Workload("randwrite", clients=8, depth=16),
    "stat": Workload("stat", clients=8, depth=16),
    "smallfiles": Workload("smallfiles", clients=8, depth=16),
    "list": Workload("list", clients=8, depth=1),
}


class Figures(NamedTuple):
    operations_per_second: float
    cpu_us_per_operation: float
    p50_us: float
    p99_us: float


def medians(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*rounds, strict=True)))


class Generator:
    """The compiled load generator, aimed at one share."""

    def __init__(self, share: Share, work: Path) -> None:
        self._share = share
        self._program = work / "nfsload"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *COMPILER_FLAGS, "-o", self._program, *SOURCES.glob("*.c")], check=True)

    def measure(self, server: Server, workload: Workload, seconds: float) -> Figures:
        """Run one round. A wrong or refused reply raises RuntimeError."""
        settings = {
            "port": server.port,
            "server_pid": server.pid,
            "folder": self._share.path,
            "file_bytes": self._share.file_bytes,
            "small_files": SMALL_FILES,
            "workload": workload.kind,
            "clients": workload.clients,
            "depth": workload.depth,
            "block_bytes": workload.block_bytes,
            "milliseconds": round(seconds * 1000),
        }
        arguments = (f"{name}={value}" for name, value in settings.items())
        result = json.loads(self._share.namespace.run(self._program, *arguments))
        return Figures(
            operations_per_second=result["operations"] / result["seconds"],
            cpu_us_per_operation=result["server_cpu_seconds"] * 1e6 / result["operations"],
            p50_us=result["p50_us"],
            p99_us=result["p99_us"],
        )
