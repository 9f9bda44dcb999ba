"""Export rules, as a Linux client meets them."""

import pytest
from support.guest import GuestError
from support.guest_machine import ADDRESS, ETHERNET_ADDRESS
from support.guest_mount import Mount

SETTINGS = f"""
bind = ["{ADDRESS}", "{ETHERNET_ADDRESS}"]

[[export]]
path = "$export/shared"
security = ["sys"]
privileged_port = true
client = [{{ networks = ["192.0.2.0/24"] }}, {{ networks = ["203.0.113.0/24"], read_only = true }}]

[[export]]
path = "$export/inner"
client = [{{ networks = ["192.0.2.0/24"] }}]

[[export]]
path = "$export/public"
security = ["none"]
anonymous_uid = 7001
"""


def test_each_network_gets_what_its_rule_says(guest, new_server, mount):
    server = new_server(config=SETTINGS)
    shared, inner, public = (f"{server.export}/{name}" for name in ("shared", "inner", "public"))
    guest.run(f"mkdir -m 1777 {shared} {inner} {public}")
    server.start()
    for path, options in ((inner, ""), (shared, "noresvport")):
        with pytest.raises(GuestError, match="No such file or directory"):
            mount(server, "tcp", second_client=True, path=path, options=options)

    # An RDMA port is never privileged.
    guest.run(f"echo text >{mount(server, 'rdma', path=shared).path}/file")
    top = mount(server, "tcp", second_client=True).path
    assert guest.run(f"ls {top}; cat {top}/shared/file").stdout.split() == ["public", "shared", "text"]
    assert "Read-only file system" in guest.run(f"touch {top}/shared/new", check=False).stderr

    # With no sec= the client starts with sys, meets WRONGSEC and follows SECINFO.
    assert guest.run(f"touch {top}/public/new; stat -c %u {public}/new").stdout == "7001\n"
    assert Mount(guest, f"{top}/public").statistics().options["sec"] == "null"
