"""What snapshots cost in time, space and memory, and what clients notice of one."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from .files import BLOCK_BYTES, MIB
from .generator import WORKLOADS, Figures, Generator
from .rounds import MARKS, Rounds
from .servers import Server, configured_server
from .share import Share

pytestmark = MARKS

FILES_PER_DIRECTORY = 100
EXPORT = '[[export]]\npath = "{share}"\nprivileged_port = false\n'
# A file that changed within the last second would be stored again.
SETTLING_SECONDS = 1.5


@dataclass
class Pool:
    share: Share
    server: Server
    files: list[Path]

    def command(self, action: str, *arguments: object) -> list[str]:
        state = ["--state-dir", self.server.state_dir] if action == "create" else []
        words = [sys.executable, "-m", "fusionpy", "snapshot", action, self.share.path, *arguments, *state]
        return self.share.namespace.command(*words)

    def used_mib(self) -> float:
        self.share.sync()
        room = os.statvfs(self.share.namespace.reach(self.share.path))
        return (room.f_blocks - room.f_bfree) * room.f_frsize / MIB

    def measure(self, step: str, action: str, *arguments: object) -> Figures:
        time.sleep(SETTLING_SECONDS)
        before, began = self.used_mib(), time.monotonic()
        with psutil.Popen(self.command(action, *arguments), stdout=subprocess.DEVNULL) as process:
            resident = 0
            # The kernel's own peak would be that of this process, from before the exec.
            while process.status() != psutil.STATUS_ZOMBIE:
                resident = max(resident, process.memory_info().rss)
                time.sleep(0.05)
            figures = {"seconds": time.monotonic() - began, "cpu_seconds": sum(process.cpu_times()[:2])}
        assert process.returncode == 0
        figures |= {"resident_mib": resident / MIB, "space_mib": self.used_mib() - before}
        return {f"{step}: {name}": figure for name, figure in figures.items()}


def rewrite(files: list[Path]) -> None:
    for path in files:
        path.write_bytes(os.urandom(BLOCK_BYTES))


@pytest.fixture(scope="module", params=[100_000, 1_000_000])
def pool(request: pytest.FixtureRequest, share: Share, work: Path) -> Iterator[Pool]:
    """Files of one block each, whose names and inodes stay cached."""
    top = share.namespace.reach(share.path) / "tree"
    directories = [top / str(number // 100) / str(number) for number in range(request.param // FILES_PER_DIRECTORY)]
    for directory in directories:
        directory.mkdir(parents=True)
    files = [directory / f"file-{number}.dat" for directory in directories for number in range(FILES_PER_DIRECTORY)]
    rewrite(files)
    with configured_server(share, work, EXPORT.format(share=share.path)) as server:
        yield Pool(share, server, files)
    shutil.rmtree(top)


def test_snapshot(pool: Pool, rounds: Rounds) -> None:
    def one_round() -> Figures:
        figures = pool.measure("First", "create", "--name=1") | pool.measure("Nothing changed", "create", "--name=2")
        rewrite(pool.files[: len(pool.files) // 100])
        figures |= pool.measure("1% changed, in few directories", "create", "--name=3")
        rewrite(pool.files[::FILES_PER_DIRECTORY])
        figures |= pool.measure("1% changed, one in every directory", "create", "--name=4")
        return figures | pool.measure("Deleting these four", "delete", *range(1, 5))

    figures = rounds.measure("snapshots", one_round, long=True, cost=lambda figures: figures["First: seconds"])
    assert figures["First: space_mib"] > 0


@contextlib.contextmanager
def taking_first_snapshot(pool: Pool) -> Iterator[None]:
    """It is killed afterwards. The next one first removes what it has left."""
    with subprocess.Popen(pool.command("create", "--name=unfinished")) as process:
        try:
            time.sleep(SETTLING_SECONDS)
            yield
            assert process.poll() is None, "the snapshot was done too soon; give fewer --seconds"
        finally:
            process.kill()


@pytest.mark.parametrize("workload_name", ["randread-4k-qd1", "randread-4k", "read-1m", "create-qd1", "create"])
def test_snapshot_load(workload_name: str, pool: Pool, rounds: Rounds, share: Share, generator: Generator) -> None:
    workload = WORKLOADS[workload_name]
    files = workload.usual_files(share)
    generator.warm_up(pool.server, workload, files, rounds.seconds)

    def one_round() -> Figures:
        alone = generator.run(pool.server, workload, files, rounds.seconds).figures()
        with taking_first_snapshot(pool):
            meanwhile = generator.run(pool.server, workload, files, rounds.seconds).figures()
        share.sync()
        speed = meanwhile["operations_per_second"] / alone["operations_per_second"]
        return meanwhile | {"alone_percent": 100 * speed, "alone_p99_us": alone["p99_us"]}

    figures = rounds.measure(f"snapshots {workload_name}", one_round)
    assert figures["cpu_us_per_operation"] > 0
