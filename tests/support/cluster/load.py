"""The guest's Linux client on a cluster: a writer that holds a lock on each volume, and a rival that wants it."""

import contextlib
import functools
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from guest.machine import TAP
from guest.mount import Mount
from guest.shell import Guest
from support.client.constants import Status
from support.client.lock_ops import Locker
from support.client.nfs import Client
from support.client.ops import open as open_file
from support.client.rpc import Disconnected
from support.client.tcp import TcpConnection
from support.cluster.node import PATIENCE, run_script
from support.cluster.pacemaker import ADDRESSES, Cluster, export_of
from support.guest import writers as guest_writers
from support.guest.clients import wait_until

GUEST_ADDRESS = "10.10.1.50"
MOUNT_POINT = "/run/mounts/cluster"
_numbers = itertools.count()


@contextlib.contextmanager
def mounted_by(guest: Guest, cluster: Cluster) -> Iterator[None]:
    """Plugs the guest into the clients' switch, and mounts the root at volume a's address."""
    beside_guest = ["nsenter", f"--net={guest.network}"]
    with contextlib.ExitStack() as undo:
        undo.callback(run_script, beside_guest, "ip link delete cable; ip link delete uplink")
        run_script(
            beside_guest,
            f"""
            ip link add uplink up type bridge
            ip link set {TAP} up master uplink
            ip link add cable up master uplink type veth peer name guest netns {cluster.room}
            """,
        )
        cluster.in_room("ip link set guest up master clients")
        undo.callback(guest.run, "ip address flush dev eth0; ip link set eth0 down")
        # A record takes several WRITEs and a COMMIT, between which a crash loses it.
        guest.run(f"""
            ip link set eth0 up
            ip address add {GUEST_ADDRESS}/24 dev eth0
            mkdir -p {MOUNT_POINT}
            mount.nfs {ADDRESSES["a"]}:/ {MOUNT_POINT} -o vers=4.2,proto=tcp,wsize=16384,retry=0
        """)
        undo.callback(Mount(guest, MOUNT_POINT).unmount)
        yield


def mount_of(guest: Guest, volume: str) -> Mount:
    """The mount that Linux makes by itself on entering a volume."""
    return Mount(guest, f"{MOUNT_POINT}{export_of(volume)}")


class _Impatient(TcpConnection):
    def receive(self, timeout: float = 0) -> None:
        super().receive(3)


class Rival:
    """The test client. It never reclaims, so it asks for the lock as early as any client could."""

    def __init__(self, cluster: Cluster, volume: str, path: Path) -> None:
        self.denials = 0
        self.has_lock = False
        self._connect = functools.partial(cluster.connect, volume)
        self._client = Client(functools.partial(self._connect, _Impatient))
        self._has_session = False
        self._handle = None
        self._path = path
        self._locker = None
        self._stop = threading.Event()

    def run(self) -> None:
        while not self.has_lock and not self._stop.wait(0.05):
            try:
                self._try()
            except (Disconnected, OSError):
                self._has_session, self._locker = False, None

    def _try(self) -> None:
        client = self._client
        if not self._has_session:
            client.verifier = os.urandom(8)
            client.reconnect()
            client.establish()
            self._has_session = True
        self._handle = self._handle or client.handle(self._path)
        if self._locker is None:
            reply = client.on(self._handle, open_file(owner=b"locker"))
            if reply.status in (Status.GRACE, Status.DELAY):
                return
            self._locker = Locker(client, self._handle)
        status = self._locker.ask().status
        assert status in (Status.OK, Status.DENIED, Status.GRACE, Status.DELAY), status
        self.denials += status == Status.DENIED
        self.has_lock = status == Status.OK

    def stop(self) -> None:
        self._stop.set()

    def leave(self) -> None:
        """Or the next grace period would wait for it."""
        self._client.leave(self._connect())
        self._client.disconnect()


class Writer:
    """`acknowledged` has the times of its records and files, by the guest's clock."""

    def __init__(self, guest: Guest, directory: str) -> None:
        self._guest = guest
        self._job = guest.start_call(guest_writers.keep_writing, directory, user=1001)
        self.acknowledged: dict[str, list[float]] = {"records": [], "files": []}

    def wait_for_lock(self) -> None:
        self._job.wait_for_output("locked\n")

    def progress(self) -> list[int]:
        self.wait_for_lock()
        job, answered = self._job, self._job.stdout.count("\n")
        job.write("\n")
        self._guest.receive_until(lambda: job.stdout.count("\n") > answered or job.status is not None, PATIENCE)
        assert job.status is None, f"the application failed: {job.stderr}"
        self.acknowledged = job.value
        return list(map(len, self.acknowledged.values()))

    def wait_for_progress(self) -> None:
        """Until each kind of work has both begun and ended after this call."""
        before = self.progress()

        def has_advanced() -> bool:
            return all(now >= then + 2 for now, then in zip(self.progress(), before, strict=True))

        wait_until(has_advanced, "the work goes on", PATIENCE)

    def longest_pause(self, kind: str = "records") -> tuple[float, float]:
        """Its start and its end."""
        return max(itertools.pairwise(self.acknowledged[kind]), key=lambda pair: pair[1] - pair[0])

    def pause_seconds(self, kind: str = "records") -> float:
        start, end = self.longest_pause(kind)
        return round(end - start, 1)

    def finish(self) -> list[int]:
        """How many records and files were acknowledged."""
        self.acknowledged = self._job.wait().value
        return list(map(len, self.acknowledged.values()))

    def kill(self) -> None:
        if self._job.status is None:
            self._job.signal(signal.SIGKILL)
            self._job.wait(check=False)


class Load(Writer):
    """A writer on one of a cluster's volumes, and its rival."""

    def __init__(self, guest: Guest, cluster: Cluster, volume: str) -> None:
        self._cluster, self._volume = cluster, volume
        self._directory = export_of(volume) / f"load-{next(_numbers)}"
        cluster.owner(volume).run(f"mkdir -m 777 {self._directory}; install -m 666 /dev/null {self._directory}/journal")
        super().__init__(guest, f"{MOUNT_POINT}{self._directory}")

    def start_rival(self, stack: contextlib.ExitStack) -> None:
        self.wait_for_lock()
        self._rival = Rival(self._cluster, self._volume, self._directory / "journal")
        stack.callback(self._rival.leave)
        self._rivalry = stack.enter_context(ThreadPoolExecutor(1)).submit(self._rival.run)
        stack.callback(self._rival.stop)

    def progress(self) -> list[int]:
        if self._rivalry.done():
            self._rivalry.result()
        assert not self._rival.has_lock, "the rival was given the lock"
        return [*super().progress(), self._rival.denials]

    def check(self) -> None:
        """Ends the writer, and compares what was acknowledged with what the volume itself holds."""
        self.wait_for_progress()
        counts = self.finish()
        self._rivalry.result(PATIENCE)
        assert self._rival.has_lock, "the rival could never have had the lock"
        assert self._cluster.find_losses(self._volume, self._directory, *counts) == []


@contextlib.contextmanager
def under_load(guest: Guest, cluster: Cluster) -> Iterator[dict[str, Load]]:
    """Leaving it checks all that a failover promises."""
    with contextlib.ExitStack() as stack:
        loads = {volume: Load(guest, cluster, volume) for volume in ADDRESSES}
        for load in loads.values():
            stack.callback(load.kill)
            load.start_rival(stack)
        for load in loads.values():
            load.wait_for_progress()
        yield loads
        for load in loads.values():
            load.check()
    assert cluster.double_mounts() == []
