"""Links, devices and addresses fail and come back under a running server.

These tests have a guest of their own. Once the Linux client has lost a connection without a word, it can hold up
its device's removal for minutes, and so the shared guest could not be put back as it was.
"""

import json
import os
import signal
import time

import pytest
from support.guest.status import rdma_listeners
from support.guest.wire import SECOND_CARD, mount_on, wired_client

from guest import machine
from guest.image import prepare_image
from guest.machine import ADDRESS, IPV6_ADDRESS
from guest.server import GuestServer

PATIENCE = 120
CONFIG = f"""
bind = ["{ADDRESS}", "::"]
allow = ["192.0.2.0/24", "2001:db8::/64"]
threads = {{protocol = 1, data = 2, metadata = 2}}
export = [{{path = "$export", root_squash = false}}]
"""
FIO = """exec fio --output-format=json --thread --clocksource=clock_gettime --ioengine=libaio --direct=1 \\
  --verify=crc32c --verify_fatal=1 --verify_state_save=0 --verify_backlog=8 --fallocate=none --time_based \\
  --runtime=800 --rw=write --name=large --bs=512k --size=8m --iodepth=2 --name=small --bs=4k --size=1m --iodepth=4"""
RESOURCES = "rdma resource show cm_id; rdma resource show qp; grep -s -e rdma -e ib_ /proc/[0-9]*/stack || :"
BOND = """ip -batch - <<END
link add pair type bond mode active-backup fail_over_mac active
link add leg0 type dummy
link add leg1 type dummy
link set leg0 master pair
link set leg1 master pair
link set pair up
END
rdma link add rxe2 type rxe netdev pair"""


def wait_until(guest, condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}: {guest.run(RESOURCES)}"
        guest.receive_until(lambda: False, 0.2)


class Host:
    """Changes the server's host, and waits until the server says that it has followed."""

    def __init__(self, server):
        self.server, self.guest = server, server.guest

    def change(self, script, *lines):
        job, start = self.server.job, len(self.server.job.stderr)
        self.guest.run(script)
        wait_until(self.guest, lambda: all(line in job.stderr[start:] for line in lines), lines)

    def listening(self, address, *devices):
        return f"RDMA: listening on {address}:{self.server.ports['rdma']} ({', '.join(devices)})"

    def add_first_device(self):
        lines = self.listening(ADDRESS, "rxe0"), self.listening("[::]", "rxe0")
        self.change("rdma link add rxe0 type rxe netdev roce0", *lines)

    def remove_last_device(self):
        """The hard case for librdmacm. The command returns only once the server has let go of the device."""
        self.change("rdma link delete rxe0", "the RDMA device rxe0 was removed")
        holdings = "cd /proc/$(</run/server.pid); ls -l fd | grep -c infiniband || :; grep VmPin status"
        assert self.guest.run(holdings).stdout.split() == ["0", "VmPin:", "0", "kB"]
        assert self.listeners() == {}

    def move_address(self, source, target, device):
        self.change(f"ip address del {ADDRESS}/24 dev {source}", f"RDMA: not listening on {ADDRESS}")
        self.change(f"ip address add {ADDRESS}/24 dev {target}", self.listening(ADDRESS, device))
        assert self.listeners()[ADDRESS] == [device]

    def listeners(self):
        return self.guest.call(rdma_listeners, self.server.state_directory)


class Fio:
    """Writes, and reads back with checksums."""

    def __init__(self, mounted):
        self.mounted = mounted
        self.job = mounted.guest.start(f"cd {mounted.path}; {FIO}")
        self._goes_on("its start")

    def _goes_on(self, after):
        before = self.mounted.statistics().calls

        def has_gone_on():
            assert self.job.status is None, self.job
            calls = self.mounted.statistics().calls
            return all(calls[name] > before[name] + 40 for name in ("READ", "WRITE"))

        wait_until(self.mounted.guest, has_gone_on, f"fio to go on after {after}")

    def goes_on_through(self, fault):
        connects, began = self.mounted.statistics().connects, time.monotonic()
        fault()
        self._goes_on(fault.__name__)
        print(f"{fault.__name__}: {time.monotonic() - began:.0f} s")
        assert self.mounted.statistics().connects > connects

    def finish(self):
        self.job.signal(signal.SIGINT)
        report = self.job.wait(check=False).stdout
        for job in json.loads(report[report.index("{") :])["jobs"]:
            assert (job["error"], job["read"]["io_bytes"] > 0) == (0, True), self.job.stderr


@pytest.fixture(scope="module")
def guest(guest_image, is_long_run):
    image = prepare_image(more_modules="bonding") if is_long_run else guest_image
    with machine.boot(image, hardware=SECOND_CARD) as booted:
        booted.run("rdma link delete rxe0; rdma link delete rxe1")
        yield booted


@pytest.fixture(scope="module")
def host(guest):
    """Its server starts with no device."""
    server = GuestServer(guest, config=CONFIG, launcher="echo $$ >/run/server.pid; exec")
    server.start()
    yield Host(server)
    print(server.job.stderr)
    server.stop()
    assert "Traceback" not in server.job.stderr


def test_the_listeners_follow_devices_that_come_after_the_start(guest, host, mount):
    assert "RDMA: off: there is no RoCE or InfiniBand device" in host.server.job.stdout
    host.add_first_device()
    host.change("rdma link add rxe1 type rxe netdev roce1", host.listening("[::]", "rxe0", "rxe1"))
    assert host.listeners() == {ADDRESS: ["rxe0"], "::": ["rxe0", "rxe1"]}
    host.change("rdma link delete rxe1", host.listening("[::]", "rxe0"))
    host.move_address("roce0", "roce0", "rxe0")
    host.change("ip link set roce0 down", "the link of rxe0 port 1 is down")
    host.change("ip link set roce0 up", "the link of rxe0 port 1 is up")
    host.remove_last_device()
    host.add_first_device()
    guest.run(f"echo text >{mount(host.server, 'rdma', address=IPV6_ADDRESS).path}/file")
    assert guest.run(f"cat {host.server.export}/file").stdout == "text\n"


def test_verified_fio_goes_on_through_every_fault(guest, host, mount, is_long_run):
    """It leaves devices that cannot be removed."""
    if not host.listeners():
        host.add_first_device()
    mounted = mount(host.server, "rdma", options="timeo=50")  # Notices silence in 5 s, not 60.
    fio = Fio(mounted)

    def replace_device():
        # The device is the client's too. If that reconnects while it goes, Linux can fail calls with EINVAL by itself.
        fio.job.signal(signal.SIGSTOP)
        wait_until(guest, lambda: (now := mounted.statistics()).sends <= now.receives, "the calls in flight to end")
        host.remove_last_device()
        fio.job.signal(signal.SIGCONT)
        host.add_first_device()

    def drop_link():
        # Loses every further packet of the connections, with no word to either end, as a pulled cable does.
        guest.run(f"ip link set roce0 address 02:{os.urandom(5).hex(':')}")

    def move_to_another_card():
        guest.run("rdma link add rxe1 type rxe netdev roce1")
        host.move_address("roce0", "roce1", "rxe1")

    def move_to_a_bond():
        guest.run(BOND)
        host.move_address("roce1", "pair", "rxe2")

    def fail_bond_over():
        host.change("ip link set pair type bond active_slave leg1", "failed over", host.listening(ADDRESS, "rxe2"))

    faults = [replace_device, drop_link, move_to_another_card]
    if is_long_run:
        faults += [move_to_a_bond, fail_bond_over]
    for fault in faults:
        fio.goes_on_through(fault)
    fio.finish()


def test_verified_fio_follows_the_address_from_a_link_that_is_set_down(guest, guest_image, host):
    """The client needs a device of its own. Soft-RoCE never connects again once it has tried to on a downed link."""

    def fail_over_to_another_card():
        host.change("ip link set eth0 down", "the link of wire0 port 1 is down")
        host.move_address("eth0", "eth1", "wire1")
        guest.run(f"busybox arping -U -c 1 -I eth1 {ADDRESS}")

    with wired_client(guest, guest_image, "192.0.2.50") as client:
        guest.run(f"""
            ip address flush to {ADDRESS}
            echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore  # Each card answers only for its own address.
            for card in 0 1; do ip link set eth$card up; rdma link add wire$card type rxe netdev eth$card; done
        """)
        host.change(f"ip address add {ADDRESS}/24 dev eth0", host.listening(ADDRESS, "wire0"))
        fio = Fio(mount_on(client, host.server, options="timeo=50"))
        fio.goes_on_through(fail_over_to_another_card)
        fio.finish()
