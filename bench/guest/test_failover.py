"""How long the Linux client's applications pause when a volume changes nodes.

Over TCP, the example cluster runs on the host. Over soft-RoCE the server must be in a guest, and this does Pacemaker's
part at the times that Pacemaker takes on the host.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import pytest
from support.cluster.load import GUEST_ADDRESS, mounted_by, under_load
from support.cluster.node import PATIENCE
from support.cluster.pacemaker import ADDRESSES, Cluster, export_of, running_cluster
from support.cluster.rdma import MovingVolume, moving_volume
from support.guest.clients import wait_until

from guest.image import prepare_image
from guest.mount import Mount
from guest.shell import Guest

Figures = dict[str, float]
Report = Callable[[Callable[[], Figures]], None]

VOLUME, OTHER_VOLUME = "b", "a"
COLUMNS = {
    "open file": (VOLUME, "records"),
    "new files": (VOLUME, "files"),
    "other volume": (OTHER_VOLUME, "files"),
}
EVENTS: dict[str, Callable[[Cluster], None]] = {
    "move": lambda cluster: cluster.move(VOLUME, cluster.spare()),
    "kill": lambda cluster: cluster.crash(cluster.owner(VOLUME)),
    "partition": lambda cluster: cluster.unplug(cluster.owner(VOLUME), "corosync", "clients"),
}
# In Pacemaker's log: from the end of the connections to the gratuitous ARP, and from a failure to it.
MOVE_SECONDS, FAILOVER_SECONDS = 0.5, 3.9


@pytest.fixture
def report(request: pytest.FixtureRequest, capsys: pytest.CaptureFixture[str]) -> Report:
    def run_rounds(measure: Callable[[], Figures]) -> None:
        rounds = [measure() for _ in range(request.config.getoption("rounds"))]
        with capsys.disabled():
            print(f"\nEMULATED {request.node.name}: seconds, median (worst)")
            for name in rounds[0]:
                values = [figures[name] for figures in rounds]
                print(f"  {name}: {statistics.median(values):.1f} ({max(values):.1f})")

    return run_rounds


@pytest.fixture(scope="class")
def cluster(guest: Guest) -> Iterator[Cluster]:
    with running_cluster() as cluster, mounted_by(guest, cluster):
        yield cluster


@pytest.fixture(scope="class")
def volume(guest: Guest) -> Iterator[MovingVolume]:
    with moving_volume(guest, prepare_image()) as volume:
        volume.mount()
        yield volume


@contextlib.contextmanager
def idle_client(guest: Guest) -> Iterator[None]:
    """Holds a file open and does nothing. Another minor version makes it another client."""
    mount = Mount(guest, "/run/mounts/idle")
    guest.run(f"mkdir -p {mount.path}; mount.nfs {ADDRESSES[VOLUME]}:{export_of(VOLUME)} {mount.path} -o vers=4.1")
    holder = guest.start(f"exec 3>{mount.path}/held; echo holding; cat")
    holder.wait_for_output("holding")
    yield
    holder.wait()
    mount.unmount()


def wait_until_noted(cluster: Cluster, guest_connections: int) -> None:
    """The last round has made the connection new. One that is older than a round of the monitor is the usual case."""
    script = f"[[ $(grep -cF {GUEST_ADDRESS}: /srv/{VOLUME}/state/connections) -ge {guest_connections} ]]"
    wait_until(lambda: cluster.owner(VOLUME).run(script, check=False).returncode == 0, "it is noted", PATIENCE)


def bring_back_nodes(cluster: Cluster) -> None:
    """Until Pacemaker has recorded that a node reaches the clients' network, it moves volumes away from it."""

    def are_all_recorded() -> bool:
        cluster.run("attrd_updater --refresh")
        return len(cluster.status().findall(".//attribute[@name='client-network']")) == len(cluster.nodes)

    cluster.repair()
    wait_until(are_all_recorded, "every node has answered its probe", PATIENCE)


class TestTcp:
    @pytest.mark.parametrize("event", EVENTS)
    @pytest.mark.parametrize("others", ["alone", "idle"])
    def test_pause(self, guest: Guest, cluster: Cluster, report: Report, event: str, others: str) -> None:
        def measure() -> Figures:
            bring_back_nodes(cluster)
            with cluster.for_one_test(), idle_client(guest) if others == "idle" else contextlib.nullcontext():
                former = cluster.owner(VOLUME)
                with under_load(guest, cluster) as loads:
                    wait_until_noted(cluster, 1 + (others == "idle"))
                    EVENTS[event](cluster)
                    cluster.wait_for_takeover(VOLUME, former)
            return {name: loads[volume].pause_seconds(kind) for name, (volume, kind) in COLUMNS.items()}

        report(measure)


def interrupt(volume: MovingVolume, event: str) -> float:
    """Takes the volume off its node, and returns the time of that once Pacemaker would announce the address."""
    began = time.monotonic()
    if event == "hang":
        volume.hang()
    due = time.monotonic() + (MOVE_SECONDS if event == "move" else FAILOVER_SECONDS)
    if event == "move":
        volume.stop()
    else:
        volume.unplug()
        # A node that is only cut off runs until it is fenced.
        time.sleep(FAILOVER_SECONDS / 2 if event == "partition" else 0)
        volume.cut_power()
    time.sleep(max(0, due - time.monotonic()))
    return began


class TestRdma:
    @pytest.mark.parametrize("event", [*EVENTS, "hang"])
    def test_pause(self, volume: MovingVolume, report: Report, event: str) -> None:
        def measure() -> Figures:
            with volume.under_load() as writer:
                began = interrupt(volume, event)
                volume.announce()
                announced = time.monotonic()
                volume.start()
                ready = time.monotonic()
            return {
                "open file": writer.pause_seconds("records"),
                "new files": writer.pause_seconds("files"),
                "until the address is announced": announced - began,
                "the server's emulated start": ready - announced,
                "the rest, which is the client's": writer.pause_seconds("records") - (ready - began),
            }

        report(measure)
