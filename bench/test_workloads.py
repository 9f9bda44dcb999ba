"""Every workload against every server. A workload's servers run back to back, under like conditions."""

from collections.abc import Callable

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from .generator import WORKLOADS, Figures, Generator, medians
from .servers import SERVERS, Server
from .share import Share
from .table import Results

WARM_UP_SECONDS = 0.5


class OperationClock:
    """A timer for pytest-benchmark that each round moves on by its time per operation.

    All rounds last equally long, so real time would say nothing. With this clock the OPS column
    counts NFS operations, and --benchmark-compare compares their rates.
    """

    def __init__(self) -> None:
        self._seconds = 0.0

    def advance(self, figures: Figures) -> None:
        self._seconds += 1 / figures.operations_per_second

    def read(self) -> float:
        return self._seconds


CLOCK = OperationClock()


# The generator has its own time-outs, and the options decide how long a run takes.
@pytest.mark.timeout(0)
@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("server_name", SERVERS)
@pytest.mark.parametrize("workload_name", WORKLOADS)
def test_workload(
    workload_name: str,
    server_name: str,
    benchmark: BenchmarkFixture,
    share: Share,
    generator: Generator,
    server_named: Callable[[str], Server],
    results: Results,
    pytestconfig: pytest.Config,
) -> None:
    server, workload = server_named(server_name), WORKLOADS[workload_name]
    seconds = pytestconfig.getoption("seconds")
    rounds: list[Figures] = []

    def run_round() -> None:
        share.sync()
        rounds.append(generator.measure(server, workload, seconds))
        CLOCK.advance(rounds[-1])

    share.warm()
    generator.measure(server, workload, min(seconds, WARM_UP_SECONDS))
    benchmark.group = workload_name
    benchmark.pedantic(run_round, rounds=pytestconfig.getoption("rounds"))

    figures = medians(rounds)
    benchmark.extra_info.update(figures._asdict())
    results.setdefault(workload_name, {})[server_name] = figures
    # The generator has checked each reply. This shows that the clock it read was the server's.
    assert figures.cpu_us_per_operation > 0
