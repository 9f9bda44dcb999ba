"""The building and running of the load generator in load/."""

import contextlib
import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from .files import GIB, KIB, MIB, Files, LargeFiles
from .servers import Server
from .share import Share

SOURCES = Path(__file__).parent / "load"
COMPILER_FLAGS = ("-std=gnu11", "-O2", "-flto", "-Wall", "-Wextra", "-Wno-unused-parameter")
LIBRARIES = ("-lgssapi_krb5", "-lssl")
# What Linux asks for by default, and what Ganesha grants.
SESSION_SLOTS = 64
NO_TIME_LIMIT = 24 * 3600.0
WARM_UP_SECONDS = 0.5

Figures = dict[str, float]


class Workload(NamedTuple):
    kind: str
    clients: int
    depth: int
    block_bytes: int = 4 * KIB
    # Streams in each client, which share its slots. Where there are several large files, each job has its own.
    jobs: int = 1
    # In one large file, start all jobs at the beginning instead of spreading them out.
    together: bool = False
    stable: bool = False
    # Visit nothing twice, and end when nothing is left.
    once: bool = False
    first_user: int = 1000
    flavor: str = "sys"
    tls: bool = False
    # As separate machines have.
    own_addresses: bool = False

    def usual_files(self, share: Share) -> Files:
        if self.kind.endswith("read"):
            return share.data
        return share.scratch if self.kind.endswith("write") else share.small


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
    "delegated": Workload("delegated", clients=8, depth=16),
    "create": Workload("create", clients=8, depth=16),
    "create-qd1": Workload("create", clients=1, depth=1),
    "list": Workload("list", clients=8, depth=1),
}


class Round(NamedTuple):
    """What one run of the generator reports."""

    block_bytes: int
    operations: int
    seconds: float
    server_cpu_seconds: float
    p50_us: int
    p99_us: int
    client_operations: list[int]
    commit_seconds: list[float]

    def figures(self) -> Figures:
        return {
            "operations_per_second": self.operations / self.seconds,
            "cpu_us_per_operation": self.server_cpu_seconds * 1e6 / self.operations,
            "p50_us": self.p50_us,
            "p99_us": self.p99_us,
        }

    def transfer_figures(self) -> Figures:
        moved = self.operations * self.block_bytes
        return self.figures() | {
            "mib_per_second": moved / MIB / self.seconds,
            "cpu_seconds_per_gib": self.server_cpu_seconds * GIB / moved,
        }


@dataclass
class Background:
    """A generator that runs beside the caller. Its result is there once it has been left."""

    pid: int
    result: Round | None = None


class Generator:
    """The compiled load generator, aimed at one share. A wrong or refused reply raises RuntimeError."""

    def __init__(self, share: Share, work: Path) -> None:
        self._share = share
        self._program = work / "nfsload"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *COMPILER_FLAGS, "-o", self._program, *SOURCES.glob("*.c"), *LIBRARIES], check=True)

    def run(self, server: Server, workload: Workload, files: Files, seconds: float = NO_TIME_LIMIT) -> Round:
        output = self._share.namespace.run(*self._command(server, workload, files, seconds, "none"))
        return Round(workload.block_bytes, **json.loads(output))

    def warm_up(self, server: Server, workload: Workload, files: Files, seconds: float) -> None:
        """Fill the page cache, then let the server fill its own caches for a moment."""
        self._share.warm(files)
        self.run(server, workload, files, min(seconds, WARM_UP_SECONDS))

    @contextlib.contextmanager
    def hold(
        self, server: Server, workload: Workload, files: Files, state: Literal["busy", "idle"]
    ) -> Iterator[Background]:
        """Keep clients connected: busy throughout, or idle after about one call in each slot."""
        seconds = NO_TIME_LIMIT if state == "busy" else 0
        command = self._share.namespace.command(*self._command(server, workload, files, seconds, state))
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
            assert process.stdout is not None
            background = Background(process.pid)
            try:
                # Without this line the generator has failed, and its exit status says so.
                if process.stdout.readline():
                    yield background
            finally:
                output, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{self._program} exited with {process.returncode}: {errors.strip()}")
        background.result = Round(workload.block_bytes, **json.loads(output))

    def _command(self, server: Server, workload: Workload, files: Files, seconds: float, hold: str) -> list[object]:
        path, is_large = self._share.path / files.name, isinstance(files, LargeFiles)
        shared_layout = "together" if workload.together else "staggered"
        settings = {
            "port": server.port,
            "server_pid": server.pid,
            "directory": path.parent,
            "name": path.name,
            "file_bytes": files.file_bytes if is_large else MIB,
            "small_files": files.count,
            "workload": workload.kind,
            "clients": workload.clients,
            "first_user": workload.first_user,
            "jobs": workload.jobs,
            "depth": workload.depth,
            "block_bytes": workload.block_bytes,
            "layout": "separate" if is_large and files.count > 1 else shared_layout,
            "stable": int(workload.stable),
            "once": int(workload.once),
            "own_addresses": int(workload.own_addresses),
            "milliseconds": max(1, round(seconds * 1000)),
            "hold": hold,
            "flavor": workload.flavor,
            "tls": int(workload.tls),
        }
        return [self._program, *(f"{name}={value}" for name, value in settings.items())]
