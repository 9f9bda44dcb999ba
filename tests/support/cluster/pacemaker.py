"""Three Pacemaker nodes that run what is written for deploy/cluster/shared-disks.toml, and the room that they stand in.

The room is a network namespace with two switches, one for Corosync and one for clients. It also has the shared disks
and the power switches.
"""

import contextlib
import ctypes
import os
import platform
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from fusionpy.cluster import files
from guest import CHECKOUT
from guest.packages import unpack
from support.client.constants import MIB
from support.client.tcp import TcpConnection
from support.cluster.node import DEPLOY, EXAMPLE, PATIENCE, Node, run_script, write_programs
from support.guest import writers
from support.guest.clients import wait_until
from support.lab.host import ENVIRONMENT
from support.suites import skipped_without

_IS_UBUNTU = platform.freedesktop_os_release()["ID"] == "ubuntu"
_AGENTS = ("resource-agents-base", "resource-agents-extra") if _IS_UBUNTU else ("resource-agents",)
PACKAGES = ("pacemaker", "pacemaker-cli-utils", "corosync", *_AGENTS, "nftables", "psmisc", "kmod", "socat")
PACKAGES += ("iputils-ping", "drbd-utils")
ADDRESSES = {"a": "10.10.1.101", "b": "10.10.1.102"}
ROOM_ADDRESS = "10.10.1.200"
PROBE_ADDRESS = "10.10.1.254"
SWITCHES = {"corosync": "10.10.0", "clients": "10.10.1"}
_NOTABLE = re.compile(r"^.*(?:\tnotice:|warning:|error:|crit:|Members\[|Token).*\n", re.M)
_CLONE_NEWNET = 0x40000000


def export_of(volume: str) -> Path:
    return Path(f"/srv/{volume}/data")


class Cluster:
    patience = PATIENCE

    def __init__(self, room: int, packages: Path, directory: Path, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.fenced: list[Node] = []
        self.mounts: list[tuple[str, list[Node]]] = []
        """For each mount there has been, the volume and all nodes that had it at that moment."""
        self.is_fencing_working = True
        self.room = room
        self._enter_room = ["nsenter", f"--target={room}", "--net", "--mount"]
        self._packages = packages
        self._directory = directory
        self._power = threading.Lock()
        self._log_sizes: dict[Path, int] = {}

    # The room

    def in_room(self, script: str, check: bool = True) -> str:
        return run_script(self._enter_room, script, check).stdout

    def connect(self, volume: str, kind: Callable = TcpConnection, port: int = 2049) -> TcpConnection:
        """From the room. A socket stays in the network in which it was made, whichever thread uses it."""

        def enter_and_connect() -> TcpConnection:
            with open(f"/proc/{self.room}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET) == 0
            return kind((ADDRESSES[volume], port), is_privileged=True)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_connect).result()

    def boot(self, node: Node) -> None:
        node.boot(self._enter_room, self._packages, self._directory)
        for switch, network in SWITCHES.items():
            self.in_room(f"""
                ip link delete {switch}{node.number} 2>/dev/null || true  # The kernel may still be clearing it away.
                ip link add {switch}{node.number} up master {switch} type veth peer name {switch} netns {node.pid}
            """)
            node.run(f"ip address add {network}.{node.number}/24 dev {switch}; ip link set {switch} up")

    def join(self, node: Node) -> None:
        node.start_cluster(self._directory)

    def plug(self, node: Node, *switches: str) -> None:
        self.in_room("; ".join(f"ip link set {switch}{node.number} up master {switch}" for switch in switches))

    def unplug(self, node: Node, *switches: str) -> None:
        self.in_room("; ".join(f"ip link set {switch}{node.number} nomaster" for switch in switches))

    def crash(self, node: Node) -> None:
        """Nobody hears from it again, not even the end of a connection."""
        with self._power:
            if node.is_on:
                self.unplug(node, *SWITCHES)
                node.lose_power()
            wait_until(lambda: not any(map(node.has_mounted, ADDRESSES)), f"{node} is off", PATIENCE)

    def answer(self, request: str, name: str) -> bool:
        """To the programs on the nodes."""
        if request == "mounted":
            self.mounts.append((name, [node for node in self.nodes if node.has_mounted(name)]))
            return True
        if self.is_fencing_working:
            node = next(node for node in self.nodes if node.name == name)
            self.crash(node)
            self.fenced.append(node)
            return True
        return False

    def double_mounts(self) -> list[tuple[str, list[Node]]]:
        return [(volume, nodes) for volume, nodes in self.mounts if len(nodes) > 1]

    def new_log_lines(self) -> str:
        parts = []
        for path in sorted(self._directory.glob("*.log")):
            text = path.read_text(errors="replace")
            parts += [f"--- {path.name}\n", *_NOTABLE.findall(text, self._log_sizes.get(path, 0))]
            self._log_sizes[path] = len(text)
        for node in filter(lambda node: node.is_on, self.nodes):
            parts.append(f"--- {node}\n{node.run('tail -v -n 20 /var/log/fusionpy-*', check=False).stdout}")
        return "".join(parts)

    # Pacemaker

    def run(self, script: str) -> str:
        """On a node that is on."""
        __tracebackhide__ = True
        return next(node for node in self.nodes if node.is_on).run(script).stdout

    def find_losses(self, volume: str, directory: Path, *counts: int) -> list[str]:
        """As `writers.find_losses`, on the volume itself."""
        return writers.find_losses(f"/proc/{self.owner(volume).pid}/root{directory}", *counts)

    def owner(self, volume: str) -> Node:
        (node,) = (node for node in self.nodes if node.has_mounted(volume))
        return node

    def spare(self) -> Node:
        return next(node for node in self.nodes if node.is_on and not any(map(node.has_mounted, ADDRESSES)))

    def status(self) -> ElementTree.Element:
        node = next(node for node in self.nodes if node.is_on)
        return ElementTree.fromstring(node.run("crm_mon --output-as xml --inactive", check=False).stdout or "<none/>")

    def failures(self) -> list[tuple[str, str | None]]:
        return [(each.get("op_key"), each.get("exitreason")) for each in self.status().iter("failure")]

    def wait_for_takeover(self, volume: str, former: Node) -> None:
        others = [node for node in self.nodes if node is not former]
        wait_until(
            lambda: any(node.has_mounted(volume) for node in others), f"{volume} has left {former}", self.patience
        )
        self.settle()

    def settle(self) -> None:
        """Waits until the nodes that are on are members, every volume is served and Pacemaker has nothing to do."""

        def is_serving() -> bool:
            status = self.status()
            members = {each.get("name") for each in status.findall("nodes/node[@online='true']")}
            wanted = status.findall("resources/group/resource") or [None]
            started = status.findall("resources/group/resource[@role='Started'][@failed='false']")
            if members != {node.name for node in self.nodes if node.is_on} or len(started) != len(wanted):
                return False
            controller = status.find("summary/current_dc").get("name")
            return "S_IDLE" in self.run(f"crmadmin --timeout 5000 --status {controller} || true")

        wait_until(is_serving, "the cluster serves every volume", self.patience)

    def reach(self) -> list[str]:
        """Of each node that has tried, whether Pacemaker knows it to reach the clients' network: "0" or "1"."""
        return [each.get("value") for each in self.status().iterfind(".//attribute[@name='client-network']")]

    def move(self, volume: str, node: Node) -> None:
        former = self.owner(volume)
        self.run(f"crm_resource --resource volume-{volume} --move --node {node}")
        self.wait_for_takeover(volume, former)
        self.run(f"crm_resource --resource volume-{volume} --clear")
        assert self.owner(volume) is node

    def restart(self, node: Node) -> None:
        """One step of a rolling upgrade, as in docs/cluster.md."""
        node.stop_cluster()
        assert not any(map(node.has_mounted, ADDRESSES))
        node.halt()
        self.repair()

    def repair(self) -> None:
        """Switches on the nodes that are off."""
        for node in self.nodes:
            if not node.is_on:
                self.boot(node)
                self.join(node)
        self.settle()

    @contextlib.contextmanager
    def for_one_test(self) -> Iterator[None]:
        """It begins with all nodes on and the volumes apart. The logs go into its report."""
        self.is_fencing_working = True
        self.repair()
        # A volume would not stay on a node that the last test had unplugged.
        wait_until(lambda: "0" not in self.reach(), "all nodes reach the clients", self.patience)
        if self.owner("a") is self.owner("b"):
            self.move("b", self.spare())
        self.fenced.clear()
        yield
        print(self.new_log_lines())
        assert self.double_mounts() == []

    def make_volumes(self) -> None:
        for volume in ADDRESSES:
            self.nodes[0].run(f"""
                mkfs.xfs -q /dev/mapper/volume-{volume}
                mkdir -p /srv/{volume}
                mount /dev/mapper/volume-{volume} /srv/{volume}
                mkdir -m 1777 {export_of(volume)}
                cp {EXAMPLE}/volume-{volume}.toml /srv/{volume}/fusionpy.toml
                umount /srv/{volume}
            """)

    def install(self) -> None:
        self.make_volumes()
        self.start()

    def start(self) -> None:
        # Before the start, which spares the 20 s that an empty cluster waits for its first election.
        for node in self.nodes:
            node.run(f"""
                export CIB_file=/var/lib/pacemaker/cib/cib.xml
                cibadmin --empty >$CIB_file
                cibadmin --replace --scope configuration --xml-file {EXAMPLE}/cib.xml
                chown -R hacluster:haclient /var/lib/pacemaker/cib
            """)
        for node in self.nodes:
            self.join(node)
        self.settle()


@contextlib.contextmanager
def machine_room(directory: Path) -> Iterator[int]:
    script = f"""
        # Copies of other tests' mounts would keep their file systems alive.
        findmnt -rn -o TARGET | grep "^$TEMPORARY/" | sort -r | while read -r mount; do
            [[ $DIRECTORY/ == "$mount"/* || $CHECKOUT/ == "$mount"/* ]] || umount --lazy "$mount" || true
        done
        ip link set lo up
        for switch in {" ".join(SWITCHES)}; do ip link add $switch up type bridge; done
        ip link set clients address 02:00:00:00:00:01  # Otherwise it changes as nodes come and go.
        ip address add {ROOM_ADDRESS}/24 dev clients
        ip address add {PROBE_ADDRESS}/24 dev clients
        echo ready
        exec cat
    """
    settings = {"TEMPORARY": tempfile.gettempdir(), "DIRECTORY": directory, "CHECKOUT": CHECKOUT}
    command = ["unshare", "--net", "--mount", "bash", "-e", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT | settings) as holder:
        assert holder.stdout.readline() == b"ready\n", "could not make the cluster's network"
        yield holder.pid


@contextlib.contextmanager
def _loop_device(image: Path) -> Iterator[Path]:
    device = Path(subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip())
    with device.open("rb"):
        # It goes when its last user does, even if the tests are killed.
        subprocess.run(["losetup", "--detach", device], check=True)
        yield device


@contextlib.contextmanager
def answering(path: Path, cluster: Cluster) -> Iterator[None]:
    def converse(connection: socket.socket, *_: object) -> None:
        if cluster.answer(*connection.recv(100).decode().split()):
            connection.sendall(b"done\n")

    with socketserver.ThreadingUnixStreamServer(str(path), converse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def powered_nodes(count: int = 3, release: Path = CHECKOUT, hand_edited: Path | None = None) -> Iterator[Cluster]:
    """Booted nodes with blank disks, which run nothing yet. `hand_edited` has files to use instead of written ones."""
    with skipped_without("Pacemaker"):
        packages = unpack(*PACKAGES)
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fusionpy-cluster-")))
        (directory / "authkey").write_bytes(os.urandom(256))
        files.write(files.render(DEPLOY / "shared-disks.toml"), directory / "written")
        if hand_edited:
            shutil.copytree(hand_edited, directory / "written", dirs_exist_ok=True)
        write_programs(directory / "programs", f"UNIX-CONNECT:{directory}/room")
        for volume in ADDRESSES:
            with (directory / volume).open("wb") as image:
                image.truncate(2048 * MIB)
        # A device for each node, so that nodes share the disk and nothing else, and its number changes in a move.
        nodes = [
            Node(number, {volume: stack.enter_context(_loop_device(directory / volume)) for volume in ADDRESSES})
            for number in range(1, count + 1)
        ]
        cluster = Cluster(stack.enter_context(machine_room(directory)), packages, directory, nodes)
        stack.enter_context(answering(directory / "room", cluster))
        for node in nodes:
            stack.callback(node.halt)
            node.release = release
            cluster.boot(node)
        try:
            yield cluster
        finally:
            cluster.is_fencing_working = False
            print(cluster.new_log_lines())


@contextlib.contextmanager
def running_cluster() -> Iterator[Cluster]:
    with powered_nodes() as cluster:
        cluster.install()
        yield cluster
