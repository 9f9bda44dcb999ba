"""Mounts made by the guest's Linux client, and what /proc/self/mountstats says about them."""

import itertools
import re
from dataclasses import dataclass

from guest.machine import ADDRESS, ETHERNET_ADDRESS, ON_SECOND_CLIENT
from guest.server import GuestServer
from guest.shell import Guest

_numbers = itertools.count()


@dataclass(frozen=True)
class Statistics:
    options: dict[str, str]
    transport: str
    connects: int
    sends: int
    receives: int
    calls: dict[str, int]
    sends_by_connection: list[int]
    # The sizes of all calls and replies, with their RDMA chunks.
    wire_bytes: int

    @classmethod
    def parse(cls, mountstats: str, mount_point: str) -> "Statistics":
        section = next(part for part in mountstats.split("device ") if f" mounted on {mount_point} " in part)
        options = re.findall(r"opts:\s+(\S+)", section)[0].split(",")
        connections = [line.split() for line in re.findall(r"xprt:\s+(.+)", section)]
        transport, *counters = connections[0]
        operations = re.findall(r"^\s+([A-Z_]+): (\d+) \d+ \d+ (\d+) (\d+)", section, re.M)
        return cls(
            options=dict(option.partition("=")[::2] for option in options),
            transport=transport,
            connects=int(counters[2]),
            sends=int(counters[5]),
            receives=int(counters[6]),
            calls={name: int(count) for name, count, _, _ in operations},
            sends_by_connection=[int(connection[6]) for connection in connections],
            wire_bytes=sum(int(sent) + int(received) for _, _, sent, received in operations),
        )


@dataclass(frozen=True)
class Mount:
    guest: Guest
    path: str

    def statistics(self) -> Statistics:
        return Statistics.parse(self.guest.run('echo "$(</proc/self/mountstats)"').stdout, self.path)

    def unmount(self) -> None:
        # A lazy unmount would leave the old client, and its transport, for the next mount to share.
        self.guest.run(f"umount -c -i {self.path} || {{ umount -c -i -f -l {self.path}; false; }}", timeout=60)


def mount_export(
    server: GuestServer,
    transport: str = "rdma",
    version: str = "4.2",
    *,
    address: str = "",
    second_client: bool = False,
    options: str = "",
    path: str = "",
    timeout: float = 60,
) -> Mount:
    """Mounts the server's export, or `path`, and confirms the transport. The second client has only TCP.

    On one client, mounts of one server and version share a connection whatever they ask for.
    """
    address = address or (ETHERNET_ADDRESS if second_client else ADDRESS)
    host, protocol = (f"[{address}]", f"{transport}6") if ":" in address else (address, transport)
    if second_client:
        # In a network namespace, a recent Linux would give the server up for good when a test takes the link down.
        options = f"sloppy,fatal_neterrors=none,{options}"
    options = f"vers={version},proto={protocol},port={server.ports[transport]},retry=0,{options}".rstrip(",")
    mount = Mount(server.guest, f"/run/mounts/{next(_numbers)}")
    command = f"mount.nfs '{host}:{path or server.export}' {mount.path} -o {options}"
    server.guest.run(f"mkdir -p {mount.path}; {ON_SECOND_CLIENT if second_client else ''} {command}", timeout=timeout)
    if (actual := mount.statistics().transport) != transport:
        mount.unmount()
        raise AssertionError(f"asked for {transport}, but the mount uses {actual}")
    return mount
