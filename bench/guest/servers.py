"""The two servers in the guest. Each has a folder of its own on the one XFS disk, and squashes root."""

from dataclasses import dataclass

from support.guest import Guest
from support.guest_machine import DISK
from support.guest_server import GuestServer

SERVERS = ("knfsd", "fusionpy")
# The Linux client takes each of these for another server; see clients.py.
ADDRESSES = [f"192.0.2.{number}" for number in range(11, 19)]
KNFSD_THREADS = 8
KNFSD_PORTS = {"tcp": 2049, "rdma": 20049}


@dataclass(frozen=True)
class Server:
    """Has what `mount_export` needs of a GuestServer."""

    guest: Guest
    export: str
    ports: dict[str, int]
    folder: str


def add_addresses(guest: Guest) -> None:
    guest.run("\n".join(f"ip address add {address}/24 dev roce0" for address in ADDRESSES))


def start_fusionpy(guest: Guest) -> Server:
    server = GuestServer(guest, "--require-rdma", *(f"--bind={address}" for address in ADDRESSES))
    server.start()
    return Server(guest, server.export, server.ports, server.export)


def start_knfsd(guest: Guest) -> Server:
    folder = f"{DISK}/knfsd"
    guest.run(f"""
        mkdir -m 1777 {folder}
        # Since 6.12 the client can bypass the network to reach a kernel server on its own host.
        localio=/sys/module/nfs/parameters/localio_enabled
        if [ -e $localio ]; then echo N >$localio; fi
        # The guest sees the host's files, and must take neither its settings nor its exports.
        rm -rf /etc/nfs.conf /etc/nfs.conf.d /etc/exports /etc/exports.d
        mount -t tmpfs state /var/lib/nfs
        mkdir /var/lib/nfs/v4recovery
        touch /var/lib/nfs/etab
        mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -i -o rw,sync,insecure,no_subtree_check,fsid=0 192.0.2.0/24:{folder}
        rpc.mountd --no-nfs-version 3 --no-udp --no-tcp
        rpc.nfsd --no-nfs-version 3 --port {KNFSD_PORTS["tcp"]} --rdma={KNFSD_PORTS["rdma"]} {KNFSD_THREADS}
        echo Y >/proc/fs/nfsd/v4_end_grace
    """)
    return Server(guest, "/", KNFSD_PORTS, folder)


STARTERS = {"knfsd": start_knfsd, "fusionpy": start_fusionpy}
