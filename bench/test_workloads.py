"""Every workload against every server. A workload's servers run back to back, under like conditions."""

import pytest

from .generator import WORKLOADS, Figures, Generator
from .rounds import MARKS, Rounds
from .servers import SERVERS, ServerPool
from .share import Share

pytestmark = MARKS


@pytest.mark.parametrize("server_name", SERVERS)
@pytest.mark.parametrize("workload_name", WORKLOADS)
def test_workload(
    workload_name: str, server_name: str, rounds: Rounds, share: Share, generator: Generator, servers: ServerPool
) -> None:
    server, workload = servers.get(server_name), WORKLOADS[workload_name]
    files = workload.usual_files(share)

    def one_round() -> Figures:
        share.sync()
        return generator.run(server, workload, files, rounds.seconds).figures()

    generator.warm_up(server, workload, files, rounds.seconds)
    figures = rounds.measure(workload_name, one_round)
    # The generator has checked each reply. This shows that the clock it read was the server's.
    assert figures["cpu_us_per_operation"] > 0
