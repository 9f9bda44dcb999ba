"""SMB moves with its volume, and its passwords with it."""

import pytest
from support.cluster.node import AGENT
from support.cluster.pacemaker import ADDRESSES, export_of, powered_nodes
from support.smb import PASSWORD

CONFIG = "/srv/a/fusionpy.toml"
CALL_AGENT = f"OCF_RESOURCE_INSTANCE=a OCF_RESKEY_config={CONFIG} OCF_RESKEY_CRM_meta_timeout=240000 {AGENT}"
SMBCLIENT = f"smbclient //{ADDRESSES['a']}/data --configfile=/dev/null --user='alice%{PASSWORD}'"

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def take_over(node):
    """As Pacemaker would."""
    node.run(f"""
        echo alice:x:1001:1001::/:/bin/false >>/etc/passwd; echo alice:x:1001: >>/etc/group
        mkdir -p /srv/a; mount /dev/mapper/volume-a /srv/a
        sed -i -e '/^smb = /d' -e '/^\\[\\[export\\]\\]/a smb = true' {CONFIG}
        ip address add {ADDRESSES["a"]}/24 dev clients
        {CALL_AGENT} start
        until fusionpy health; do sleep 1; done
    """)


def test_a_user_finds_her_files_after_a_move_and_after_a_crash():
    with powered_nodes(3) as room:
        first, second, third = room.nodes
        room.make_volumes()
        take_over(first)
        first.run(f"fusionpy smb add alice --config {CONFIG} <<<'{PASSWORD}'")
        room.in_room(f"{SMBCLIENT} -c 'mkdir first'; {SMBCLIENT} --list={ADDRESSES['a']}")
        # A client that is still connected must not keep the volume busy, and is noted for a reset.
        room.in_room(f"{SMBCLIENT} -c 'notify first' >/dev/null 2>&1 &")
        first.run(f"""
            until fusionpy clients | grep alice; do sleep 1; done
            {CALL_AGENT} monitor; grep :445 /srv/a/state/connections
            {CALL_AGENT} stop; ip address delete {ADDRESSES["a"]}/24 dev clients; umount /srv/a
        """)
        assert not first.has_mounted("a")

        take_over(second)
        room.in_room(f"ip neigh flush all; {SMBCLIENT} -c 'mkdir first/second'")
        second.run("sync -f /srv/a")
        room.crash(second)

        take_over(third)
        room.in_room(f"ip neigh flush all; {SMBCLIENT} -c 'mkdir first/second/third'")
        assert third.run(f"stat -c %u {export_of('a')}/first/second/third").stdout == "1001\n"
