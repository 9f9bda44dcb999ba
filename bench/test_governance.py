"""What limits hold a user to, and what auditing and Kerberos cost."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .files import MIB, split
from .generator import SESSION_SLOTS, WORKLOADS, Figures, Generator, Round, Workload
from .kerberos import kerberized_server
from .rounds import MARKS, Rounds
from .servers import CONFIGURED_PORT, EXPORT, SUBJECT, Server, ServerPool, configured_server
from .share import Share

pytestmark = MARKS

STUDENT = 3000
# A workload of one client, its limit, and the operations a second that this allows.
LIMITED = {
    "read-1m": (Workload("read", 1, SESSION_SLOTS, MIB), 'bandwidth = "100MiB/s"', 100),
    "write-1m": (Workload("write", 1, SESSION_SLOTS, MIB), 'bandwidth = "100MiB/s"', 100),
    "randread-4k": (Workload("randread", 1, SESSION_SLOTS), 'bandwidth = "10MiB/s"', 2560),
    "stat": (Workload("stat", 1, SESSION_SLOTS), "operations = 2000", 2000),
}
PAIRS_IN_A_ROUND = 10


def rate(result: Round) -> float:
    return result.operations / result.seconds


@pytest.mark.parametrize("workload_name", LIMITED)
def test_limit(workload_name: str, rounds: Rounds, share: Share, generator: Generator, work: Path) -> None:
    neighbour, limit, allowed = LIMITED[workload_name]
    student, files = neighbour._replace(first_user=STUDENT), neighbour.usual_files(share)
    # A generator looks for its own writes afterwards, so each writer needs its own file.
    own_files = [split(f"student-{number}", share.file_bytes // 4, 1) for number in range(2)]
    runs = [(neighbour, files), *((student, own if student.kind == "write" else files) for own in own_files)]
    settings = f"{EXPORT.format(share=share.path)}[[limit]]\nuser = {STUDENT}\n{limit}\n"

    def one_round() -> Figures:
        share.sync()
        alone = generator.run(server, neighbour, files, rounds.seconds)
        share.sync()
        with ThreadPoolExecutor() as pool:
            beside, *limited = pool.map(lambda run: generator.run(server, *run, rounds.seconds), runs)
        reached = sum(result.operations for result in limited) / max(result.seconds for result in limited)
        return {
            "allowed_per_second": allowed,
            "operations_per_second": reached,
            "limit_percent": 100 * reached / allowed,
            "neighbour_percent": 100 * rate(beside) / rate(alone),
        }

    with configured_server(share, work, settings) as server:
        for _, each in runs:
            generator.warm_up(server, neighbour, each, rounds.seconds)
        rounds.measure("limited user", one_round)


@pytest.fixture(scope="module")
def audited(share: Share, work: Path) -> Iterator[Server]:
    settings = f'[audit]\ndirectory = "{work}/audit"\n{EXPORT.format(share=share.path)}audit = "all"\n'
    with configured_server(share, work, settings, port=CONFIGURED_PORT + 1) as server:
        yield server


@pytest.mark.parametrize("workload_name", WORKLOADS)
def test_audit(
    workload_name: str, rounds: Rounds, share: Share, generator: Generator, servers: ServerPool, audited: Server
) -> None:
    """The difference is smaller than the machine's drift, so the two servers take many short turns."""
    plain, workload = servers.get(SUBJECT), WORKLOADS[workload_name]
    files = workload.usual_files(share)

    def one_pair(order: tuple[Server, Server]) -> dict[Server, Figures]:
        return {server: generator.run(server, workload, files, rounds.seconds / 10).figures() for server in order}

    def all_pairs() -> Figures:
        orders = [(plain, audited), (audited, plain)] * (rounds.count * PAIRS_IN_A_ROUND // 2)
        pairs = [one_pair(order) for order in orders]
        speeds, costs = (
            [100 * pair[audited][name] / pair[plain][name] for pair in pairs]
            for name in ("operations_per_second", "cpu_us_per_operation")
        )
        return {
            "operations_per_second": statistics.median(pair[audited]["operations_per_second"] for pair in pairs),
            "speed_percent": statistics.geometric_mean(speeds),
            "speed_error_percent": statistics.stdev(speeds) / len(speeds) ** 0.5,
            "cost_percent": statistics.geometric_mean(costs),
        }

    for server in (plain, audited):
        generator.warm_up(server, workload, files, rounds.seconds)
    share.sync()
    rounds.measure("audit", all_pairs, long=True)


@pytest.fixture(scope="module")
def kerberized(share: Share, work: Path) -> Iterator[Server]:
    with kerberized_server(share, work) as server:
        yield server


@pytest.mark.parametrize("flavor", ["sys", "krb5", "krb5i", "krb5p"])
@pytest.mark.parametrize("workload_name", ["read-1m", "write-1m", "randread-4k", "smallfiles"])
def test_kerberos(
    workload_name: str, flavor: str, rounds: Rounds, share: Share, generator: Generator, kerberized: Server
) -> None:
    workload = WORKLOADS[workload_name]._replace(flavor=flavor)
    files = workload.usual_files(share)

    def one_round() -> Figures:
        share.sync()
        return generator.run(kerberized, workload, files, rounds.seconds / 3).figures()

    generator.warm_up(kerberized, workload, files, rounds.seconds)
    rounds.measure(f"{workload_name} by flavour", one_round)
