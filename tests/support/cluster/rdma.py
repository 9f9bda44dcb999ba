"""A volume that changes nodes under a Linux client on soft-RoCE. The host has no RDMA, so the caller is Pacemaker.

One guest is the client. Another is each node in turn: all that a client can tell nodes apart by is the hardware
address, so it takes a new one.
"""

import contextlib
import itertools
import shlex
import signal
import sys
import time
from collections.abc import Iterator

from guest.image import Image
from guest.machine import SPARE_DEVICE
from guest.server import GuestServer
from guest.shell import TIMEOUT, Guest
from support.cluster.load import Writer
from support.guest import writers as guest_writers
from support.guest.wire import beside, mount_on, wired_client

ADDRESS, CLIENT_ADDRESS = "10.10.1.101", "10.10.1.50"
VOLUME = "/mnt"
CONFIG = f"""
bind = ["{ADDRESS}"]
lease = 15
grace = 120
threads = {{protocol = 1, data = 2, metadata = 2}}
export = [{{path = "{VOLUME}/data"}}]
"""


class MovingVolume:
    def __init__(self, client: Guest, node: Guest) -> None:
        self.client, self.node = client, node
        self._numbers = itertools.count(1)
        self.server = GuestServer(node, config=CONFIG, standard_ports=True)
        node.run(f"mkfs.xfs -fq {SPARE_DEVICE}; mount {SPARE_DEVICE} {VOLUME}; mkdir {VOLUME}/{{data,state}}")
        node.run(f"ln -s {VOLUME}/state {self.server.state_directory}")
        command = [sys.executable, "-m", "support.guest.preloaded", "serve", *self.server.arguments]
        self._job = node.start(f"exec {shlex.join(command)}")

    def close(self) -> None:
        self._job.signal(signal.SIGKILL)
        print(self._job.wait(check=False))
        self.node.run(f"until umount {VOLUME}; do sleep 0.5; done; wipefs -qa {SPARE_DEVICE}")

    def _tell(self, line: str, answer: str = "Signalled.\n") -> None:
        earlier = len(self._job.stdout)
        self._job.write(f"{line}\n")
        assert self.node.receive_until(lambda: answer in self._job.stdout[earlier:], TIMEOUT), self._job

    def hang(self) -> None:
        """The card goes on acknowledging calls, so the client's has nothing to send again, and notices no crash."""
        self._tell("SIGSTOP")
        time.sleep(1)

    def unplug(self) -> None:
        beside(self.node, "ip link set cable nomaster")

    def cut_power(self) -> None:
        """After `unplug`. What XFS has not written is lost, and the next node replays its log."""
        self.node.run(f"xfs_io -x -c shutdown {VOLUME}")
        self._tell("SIGKILL")
        self.node.run(f"ip address flush dev eth0; umount {VOLUME}; mount {SPARE_DEVICE} {VOLUME}")

    def stop(self) -> None:
        self._tell("SIGTERM")
        self.node.run("ip address flush dev eth0")

    def announce(self) -> None:
        """As IPaddr2 does. With arp_notify, the change of hardware address sends the gratuitous ARP."""
        beside(self.node, "ip link set cable master switch")
        steps = f"address add {ADDRESS}/24 dev eth0\nlink set eth0 address 02:00:00:00:01:{next(self._numbers):02x}"
        self.node.run(f"ip -batch - <<<'{steps}'")

    def start(self) -> None:
        self._tell("start", "Ready.\n")

    def mount(self) -> None:
        self.mounted = mount_on(self.client, self.server, address=ADDRESS, path=f"{VOLUME}/data")

    @contextlib.contextmanager
    def under_load(self) -> Iterator[Writer]:
        """Leaving it checks that the writer kept its lock, and that the volume has all that was acknowledged."""
        name = f"load-{next(self._numbers)}"
        directory = f"{VOLUME}/data/{name}"
        self.node.run(f"mkdir -m 777 {directory}; install -m 666 /dev/null {directory}/journal")
        writer = Writer(self.client, f"{self.mounted.path}/{name}")
        writer.wait_for_progress()
        yield writer
        writer.wait_for_progress()
        self.node.run(f'grep "OFDLCK .* WRITE .*:$(stat -c %i {directory}/journal) 0 EOF" /proc/locks')
        assert self.node.call(guest_writers.find_losses, directory, *writer.finish()) == []


@contextlib.contextmanager
def moving_volume(node: Guest, image: Image) -> Iterator[MovingVolume]:
    """It is served, and not yet mounted."""
    with wired_client(node, image, CLIENT_ADDRESS) as client, contextlib.ExitStack() as undo:
        node.run("ip link set eth0 up; rdma link add wire type rxe netdev eth0")
        undo.callback(node.run, "rdma link delete wire; ip address flush dev eth0; ip link set eth0 down")
        node.run("echo 1 >/proc/sys/net/ipv4/conf/eth0/arp_notify")
        volume = undo.enter_context(contextlib.closing(MovingVolume(client, node)))
        volume.announce()
        volume.start()
        yield volume
