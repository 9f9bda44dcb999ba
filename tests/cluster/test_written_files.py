"""The real programs accept what `fusionpy cluster write` gives."""

import re
import shlex

import pytest
from support.cluster.node import DEPLOY
from support.cluster.pacemaker import powered_nodes

TWO_HOSTS = (DEPLOY / "two-hosts.toml").read_text()
DESCRIPTIONS = {
    "two-hosts": TWO_HOSTS,
    "shared-disks": (DEPLOY / "shared-disks.toml").read_text(),
    "every-key": 'name = "lab"\nheartbeat_timeout = 30\n'
    + re.sub(r"10\.10\.3\.", "fd00::", TWO_HOSTS)
    .replace('"10.10.0.1"', '"10.10.0.1", "fd00::1"')
    .replace('"10.10.0.2"', '"10.10.0.2", "fd00::2"')
    .replace('"node2"\ninterface = "clients"', '"2.lab.test"\ninterface = "bond0.7"')
    .replace('username = "fence"', "password = '<&\">'")
    .replace(
        'disk = "/dev/mapper/volume-a"',
        """disk = { node1 = "/dev/disk/by-path/pci-0000:01:00.0-nvme-1", "2.lab.test" = "/dev/sdb" }
        metadata_disk = "/dev/sdc"
        state_disk = "/dev/sdd"
        minor = 7""",
    ),
}


@pytest.fixture(scope="module")
def node():
    with powered_nodes(1) as room:
        yield room.nodes[0]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_real_programs_accept_the_files(node, name):
    node.run(f"""
        cd /run
        fusionpy cluster write <(echo {shlex.quote(DESCRIPTIONS[name])}) {name}
        cd {name}
        corosync -t -c $PWD/corosync.conf
        export CIB_file=whole.xml
        cibadmin --empty >$CIB_file
        cibadmin --replace --scope configuration --xml-file cib.xml
        crm_verify --xml-file $CIB_file
        shopt -s nullglob
        for file in *.res; do
            /lib/drbd/drbdadm-84 --config-file $file --dry-run up all | grep "connect ${{file%.res}}"
        done
    """)
