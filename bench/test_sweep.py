"""An AI lab's fio sweep: 16 jobs at depth 16 with direct I/O, spread over 1, 2, 4 and 8 clients."""

import pytest

from .files import KIB, MIB, split
from .generator import SESSION_SLOTS, Figures, Generator, Workload
from .rounds import MARKS, Rounds
from .servers import SERVERS, SUBJECT, ServerPool
from .share import Share

pytestmark = MARKS

JOBS, JOB_DEPTH = 16, 16
TRANSFERS = {
    "read-1m": ("read", MIB),
    "write-1m": ("write", MIB),
    "randread-64k": ("randread", 64 * KIB),
    "randwrite-64k": ("randwrite", 64 * KIB),
    "read-16k": ("read", 16 * KIB),
    "write-16k": ("write", 16 * KIB),
    "randread-4k": ("randread", 4 * KIB),
    "randwrite-4k": ("randwrite", 4 * KIB),
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("server_name", SERVERS if metafunc.config.getoption("sweep_ganesha") else [SUBJECT])


@pytest.mark.parametrize("clients", [1, 2, 4, 8])
@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize("workload_name", TRANSFERS)
def test_sweep(
    workload_name: str,
    cache: str,
    clients: int,
    server_name: str,
    rounds: Rounds,
    share: Share,
    generator: Generator,
    servers: ServerPool,
) -> None:
    server, (kind, block_bytes), jobs = servers.get(server_name), TRANSFERS[workload_name], JOBS // clients
    depth = min(SESSION_SLOTS, jobs * JOB_DEPTH)
    # Linux sends a direct write that fits one call as FILE_SYNC. A block is cold only at its first visit.
    workload = Workload(kind, clients, depth, block_bytes, jobs, stable=True, once=cache == "cold")
    files = split("job-data" if kind.endswith("read") else "job-scratch", share.file_bytes, JOBS)

    def one_round() -> Figures:
        (share.evict if cache == "cold" else share.warm)(files)
        return generator.run(server, workload, files, rounds.seconds / 2).transfer_figures()

    figures = rounds.measure(f"sweep {workload_name} {cache}", one_round, long=True)
    assert figures["cpu_seconds_per_gib"] > 0
