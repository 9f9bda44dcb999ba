"""Two hosts with DRBD. Each is a guest with its own kernel, disks and network cards, and runs the written files."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from fusionpy.cluster import files
from guest import machine
from guest.image import Image, prepare_image
from guest.packages import unpack
from guest.shell import GuestError, Job
from support.client.constants import MIB
from support.cluster.node import AGENT, EXAMPLE, INSTALL, OVERLAY_PACKAGES, Node, run_script, write_programs
from support.cluster.pacemaker import PACKAGES, SWITCHES, Cluster, answering, machine_room
from support.guest import writers
from support.guest.clients import wait_until
from support.suites import skipped_without

NETWORKS = SWITCHES | {"replication": "10.10.3", "power": "10.10.2"}
# In MiB.
DISKS = {"volume-a": 400, "volume-b": 512, "metadata-a": 8, "state-a": 320}
_ROOM = "10.10.2.200"
_PATIENCE = 900
# Between questions, each of which takes seconds of an emulated processor.
_REST_SECONDS = 5


class GuestNode(Node):
    def __init__(self, number: int, image: Image) -> None:
        super().__init__(number, {})
        self.mounted: set[str] = set()
        self._image = image
        self._power: contextlib.ExitStack | None = None

    @property
    def is_on(self) -> bool:
        return self._power is not None

    def switch_on(self, room: int, packages: Path, shared: Path) -> None:
        hardware = ["-smp", "1", "-virtfs", f"local,path={shared},mount_tag=room,security_model=none"]
        for disk in DISKS:
            hardware += ["-drive", f"file={shared}/{self}-{disk},format=raw,if=virtio,cache=unsafe"]
        for index, network in enumerate(NETWORKS):
            hardware += ["-netdev", f"tap,id={network},ifname={network}{self.number},script=no,downscript=no"]
            address = f"02:00:00:00:0{self.number}:0{index}"
            hardware += ["-device", f"virtio-net-pci,netdev={network},romfile=,mac={address}"]
        power = contextlib.ExitStack()
        # Linux shares the processors among sessions, and a host that starves looks like a dead one.
        self.guest = power.enter_context(machine.boot(self._image, hardware=hardware, launcher=["setsid"]))
        self._power = power
        cables = "; ".join(f"ip link set {network}{self.number} netns {room}" for network in NETWORKS)
        run_script(["nsenter", f"--net={self.guest.network}"], cables)
        cards = "".join(
            f"link set eth{index} name {network} up\naddress add {prefix}.{self.number}/24 dev {network}\n"
            for index, (network, prefix) in enumerate(NETWORKS.items(), 1)
        )
        self.run(f"""
            NAME={self} PACKAGES={packages} SHARED=/run/room RELEASE={self.release} EXAMPLE={EXAMPLE} AGENT={AGENT}
            mkdir -p /run/room /run/lock /dev/mapper
            mount -t 9p -o trans=virtio room /run/room
            echo $NAME >/proc/sys/kernel/hostname
            ip -batch - <<<'{cards}'
            {"; ".join(f"ln -s /dev/vd{letter} /dev/mapper/{disk}" for letter, disk in zip("cdef", DISKS, strict=True))}
            {OVERLAY_PACKAGES}{INSTALL}
            cp {EXAMPLE}/*.res /etc/drbd.d
        """)

    def run(self, script: str, check: bool = True) -> Job:
        __tracebackhide__ = True
        return self.guest.run(script, check=check, timeout=_PATIENCE)

    def has_mounted(self, volume: str) -> bool:
        return volume in self.mounted

    def halt(self) -> None:
        """Kills the emulator, so all that was only in the host's memory is lost."""
        if power := self._power:
            self._power = None
            print(f"--- {self}'s console\n{self.guest.read_console()}")
            power.close()
            self.mounted.clear()

    lose_power = halt


class ReplicatedCluster(Cluster):
    patience = _PATIENCE

    def boot(self, node: GuestNode) -> None:
        node.switch_on(self.room, self._packages, self._directory)
        self.plug(node, *NETWORKS)

    def join(self, node: GuestNode) -> None:
        node.start_cluster(Path("/run/room"))

    def answer(self, request: str, name: str) -> bool:
        if request == "power_off":
            return super().answer(request, name)
        volume, _, host = name.partition("@")
        mounted = next(node for node in self.nodes if node.name == host).mounted
        if request == "unmounted":
            mounted.discard(volume)
            return True
        mounted.add(volume)
        return super().answer(request, volume)

    def status(self) -> ElementTree.Element:
        time.sleep(_REST_SECONDS)
        # The host that is asked may be fenced meanwhile.
        with contextlib.suppress(GuestError, OSError):
            return super().status()
        return ElementTree.Element("none")

    def find_losses(self, volume: str, directory: Path, *counts: int) -> list[str]:
        return self.owner(volume).guest.call(writers.find_losses, str(directory), *counts)

    def barred_replicas(self) -> list[str]:
        """The resources of which DRBD has told Pacemaker that one replica is stale."""
        constraints = ElementTree.fromstring(self.run("cibadmin --query --scope constraints"))
        return sorted(each.get("rsc") for each in constraints if each.get("id").startswith("drbd-fence-by-handler"))

    def wait_until_equal(self) -> None:
        self.run(f"while grep ds: /proc/drbd | grep -qv UpToDate/UpToDate; do sleep {_REST_SECONDS}; done")

    def wait_until_caught_up(self) -> None:
        self.wait_until_equal()
        wait_until(lambda: not self.barred_replicas(), "Pacemaker knows that the replicas are equal", self.patience)


def _slowed(configuration: str) -> str:
    """Under emulation, the monitors at their real pace would take all of a host's processor."""
    longer = re.sub(r'interval="(\d+)s"', lambda found: f'interval="{int(found[1]) * 30}s"', configuration)
    return longer.replace('"60s"', f'"{_PATIENCE}s"')


def _write_reporters(programs: Path, room: str) -> None:
    """The room cannot look into a guest, so it is told before each mount and after each unmount."""
    ask = f"socat -t {_PATIENCE} - {room} | grep -qx done"
    for name, text in {
        "mount.xfs": f'echo "mounted ${{2##*/}}@$HOSTNAME" | {ask} && mount -i -t xfs "$@"',
        "umount.xfs": f'umount -i "$@" && echo "unmounted ${{1##*/}}@$HOSTNAME" | {ask}',
    }.items():
        (programs / name).write_text(f"#!/bin/bash\n{text}\n")


@contextlib.contextmanager
def powered_hosts(description: str) -> Iterator[ReplicatedCluster]:
    """Booted hosts with blank disks and the files that are written for the description. They run nothing yet."""
    with skipped_without("DRBD"):
        packages, image = unpack(*PACKAGES), prepare_image(more_modules="drbd nf_tables")
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fusionpy-cluster-")))
        (directory / "authkey").write_bytes(os.urandom(256))
        (directory / "cluster.toml").write_text(description)
        texts = files.render(directory / "cluster.toml")
        files.write(texts | {"cib.xml": _slowed(texts["cib.xml"])}, directory / "written")
        write_programs(directory / "programs", f"TCP:{_ROOM}:623")
        _write_reporters(directory / "programs", f"TCP:{_ROOM}:623")
        nodes = [GuestNode(number, image) for number in (1, 2)]
        cluster = ReplicatedCluster(stack.enter_context(machine_room(directory)), packages, directory, nodes)
        stack.enter_context(answering(directory / "room", cluster))
        relay = cluster.in_room(f"""
            ip link add replication up type bridge
            ip link add power up type bridge
            ip address add {_ROOM}/24 dev power
            LD_LIBRARY_PATH={packages}/usr/lib/x86_64-linux-gnu PATH={packages}/usr/bin:$PATH \\
                socat -t {_PATIENCE} TCP-LISTEN:623,bind={_ROOM},fork UNIX-CONNECT:{directory}/room &>/dev/null &
            echo $!
        """)
        stack.callback(cluster.in_room, f"kill {relay}")
        for node in nodes:
            for disk, size in DISKS.items():
                with (directory / f"{node}-{disk}").open("wb") as file:
                    file.truncate(size * MIB)
            stack.callback(node.halt)
        with ThreadPoolExecutor() as threads:
            list(threads.map(cluster.boot, nodes))
        try:
            yield cluster
        finally:
            cluster.is_fencing_working = False
            print(cluster.new_log_lines())
