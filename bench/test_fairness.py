"""How equal clients share the server, and what a busy client does to a light one."""

import contextlib
import statistics

import pytest

from .files import MIB
from .generator import SESSION_SLOTS, WORKLOADS, Figures, Generator, Workload
from .rounds import MARKS, Rounds
from .servers import SERVERS, ServerPool
from .share import Share

pytestmark = [*MARKS, pytest.mark.parametrize("server_name", SERVERS)]

LIGHT_CLIENT = Workload("stat", clients=1, depth=1, first_user=2000)
NEIGHBOURS = {
    "nobody": None,
    "read-1m": Workload("read", clients=1, depth=SESSION_SLOTS, block_bytes=MIB),
    "write-1m": Workload("write", clients=1, depth=SESSION_SLOTS, block_bytes=MIB),
}


@pytest.mark.parametrize("workload_name", ["read-1m", "randread-4k", "write-1m"])
def test_spread(
    workload_name: str, server_name: str, rounds: Rounds, share: Share, generator: Generator, servers: ServerPool
) -> None:
    server, workload = servers.get(server_name), WORKLOADS[workload_name]
    files = workload.usual_files(share)

    def one_round() -> Figures:
        share.sync()
        result = generator.run(server, workload, files, rounds.seconds * 3)
        counts = result.client_operations
        assert len(counts) == workload.clients
        spread = (max(counts) - min(counts)) / statistics.mean(counts)
        return result.transfer_figures() | {"spread_percent": 100 * spread}

    generator.warm_up(server, workload, files, rounds.seconds)
    rounds.measure(f"spread {workload_name}", one_round)


@pytest.mark.parametrize("neighbour_name", NEIGHBOURS)
def test_neighbour(
    neighbour_name: str, server_name: str, rounds: Rounds, share: Share, generator: Generator, servers: ServerPool
) -> None:
    server, neighbour = servers.get(server_name), NEIGHBOURS[neighbour_name]

    def one_round() -> Figures:
        with contextlib.ExitStack() as stack:
            if neighbour:
                stream = stack.enter_context(generator.hold(server, neighbour, neighbour.usual_files(share), "busy"))
            figures = generator.run(server, LIGHT_CLIENT, share.small, rounds.seconds / 3).figures()
        # The server's clock cannot tell the two clients apart.
        del figures["cpu_us_per_operation"]
        if neighbour:
            assert stream.result is not None
            figures["neighbour_mib_per_second"] = stream.result.transfer_figures()["mib_per_second"]
        return figures

    if neighbour:
        share.warm(neighbour.usual_files(share))
    generator.warm_up(server, LIGHT_CLIENT, share.small, rounds.seconds)
    rounds.measure(f"stat beside {neighbour_name}, p99", one_round, cost=lambda figures: figures["p99_us"] / 1e6)
