"""Referrals and a moving address over soft-RoCE. Both servers are in the guest, and the test does Pacemaker's part."""

import pytest
from support.cluster.load import Writer
from support.guest import writers as guest_writers

from guest.machine import DISK
from guest.mount import Mount

ROOT = f"{DISK}/cluster"
ADDRESSES = {"a": "192.0.2.101", "b": "192.0.2.102"}


@pytest.fixture
def addresses(guest):
    guest.run("; ".join(f"ip address add {address}/32 dev roce0" for address in ADDRESSES.values()))
    yield
    guest.run("for link in roce0 roce1; do ip address flush dev $link to 192.0.2.100/30; done")


@pytest.fixture
def servers(guest, addresses, new_server):
    guest.run(f"mkdir -p -m 1777 {ROOT}/a {ROOT}/b")
    referrals = "".join(f'[[referral]]\npath = "{ROOT}/{name}"\naddress = "{to}"\n' for name, to in ADDRESSES.items())
    servers = {}
    for name, address in ADDRESSES.items():
        config = f'bind = ["{address}"]\n[[export]]\npath = "{ROOT}/{name}"\n{referrals}'
        servers[name] = new_server(config=config, standard_ports=True)
        servers[name].launch()
    for server in servers.values():
        server.job.wait_for_output("Ready.\n")
        server.job.vital = True
    return servers


@pytest.mark.long
def test_client_follows_a_referral_and_then_the_address_to_another_device(guest, servers, mount):
    top = mount(servers["a"], "rdma", address=ADDRESSES["a"], path=ROOT)
    for name in ADDRESSES:
        guest.run(f"echo {name} >{top.path}/{name}/greeting; grep -x {name} {ROOT}/{name}/greeting")
    referred = Mount(guest, f"{top.path}/b")
    assert referred.statistics().transport == "rdma"
    assert "(rxe0)" in servers["b"].job.stdout

    guest.run(f"mkdir -m 777 {ROOT}/b/load; install -m 666 /dev/null {ROOT}/b/load/journal")
    writer = Writer(guest, f"{referred.path}/load")
    writer.wait_for_progress()
    servers["b"].stop()
    guest.run(f"ip address delete {ADDRESSES['b']}/32 dev roce0; ip address add {ADDRESSES['b']}/32 dev roce1")
    guest.run(f"echo meanwhile >{top.path}/a/greeting")
    servers["b"].start()
    assert "(rxe1)" in servers["b"].job.stdout
    writer.wait_for_progress()

    guest.run(f'grep "OFDLCK .* WRITE .*:$(stat -c %i {ROOT}/b/load/journal) 0 EOF" /proc/locks')
    assert referred.statistics().transport == "rdma"
    assert guest.call(guest_writers.find_losses, f"{ROOT}/b/load", *writer.finish()) == []
