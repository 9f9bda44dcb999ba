"""A client in a guest of its own, for faults that must strike only the server's end of a soft-RoCE connection."""

import contextlib
import copy
from collections.abc import Iterator

from guest import machine
from guest.image import Image
from guest.mount import Mount, mount_export
from guest.server import GuestServer
from guest.shell import Guest
from support.cluster.node import run_script

# For `machine.boot`. It is eth1.
SECOND_CARD = (
    *("-netdev", "tap,id=card1,ifname=guest1,script=no,downscript=no"),
    *("-device", "virtio-net-pci,netdev=card1,romfile="),
)
_SWITCH = """
    ip link add switch up type bridge
    for link in cable $(ip -brief link show type tun | cut -d ' ' -f 1); do ip link set $link up master switch; done
"""


def beside(guest: Guest, script: str) -> None:
    """In the host's network namespace that has the guest's `switch`, and the `cable` from that to the other's."""
    run_script(["nsenter", f"--net={guest.network}"], script)


@contextlib.contextmanager
def wired_client(host: Guest, image: Image, address: str) -> Iterator[Guest]:
    """It has `address` on a soft-RoCE device, which leads to each of the cards of `host`."""
    with machine.boot(image) as client:
        beside(host, f"ip link add cable type veth peer name cable netns {client.network}")
        try:
            beside(host, _SWITCH)
            beside(client, _SWITCH)
            client.run(f"""
                ip address flush dev roce0
                ip address add {address}/24 dev eth0
                ip link set eth0 up address 02:00:00:00:00:50
                rdma link add wire type rxe netdev eth0
            """)
            yield client
        finally:
            beside(host, "ip link delete cable; ip link delete switch")
            print(client.read_console())


def mount_on(client: Guest, server: GuestServer, **settings: str) -> Mount:
    """Over RDMA, with the settings of `mount_export`."""
    as_seen = copy.copy(server)
    as_seen.guest = client
    return mount_export(as_seen, **settings)
