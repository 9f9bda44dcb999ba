"""The real programs accept what `fusionpy cluster write` gives."""

import re
import shlex
from xml.etree import ElementTree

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


def test_replicated_volumes_follow_the_clients_network_but_never_to_a_stale_replica(node):
    """By Pacemaker's own scheduler, given what the agents would report."""

    def owners_after(script):
        node.run(f"""
            cd /run/placing
            export CIB_file=whole.xml
            tell() {{ crm_attribute --node $1 --name $2 --update $3; }}
            {script}
            for round in 1 2; do crm_simulate --quiet --simulate --in-place --xml-file $CIB_file; done
        """)
        status = ElementTree.fromstring(node.run("CIB_file=/run/placing/whole.xml crm_mon --output-as xml").stdout)
        return [
            [each.get("name") for each in status.iterfind(f".//resource[@id='{name}-server']/node")] for name in "ab"
        ]

    node.run(f"fusionpy cluster write {DEPLOY}/two-hosts.toml /run/placing")
    apart, together = [["node1"], ["node2"]], [["node1"], ["node1"]]
    start = """
        cibadmin --empty >$CIB_file
        cibadmin --replace --scope configuration --xml-file cib.xml
        for n in 1 2; do
            cibadmin --create --scope nodes --xml-text "<node id='$n' uname='node$n'/>"
            for volume in a b; do tell node$n master-$volume-replica 10000; done
        done
        crm_simulate --quiet --quorum true --node-up node1 --node-up node2 --simulate --in-place --xml-file $CIB_file
    """
    assert owners_after(start) == apart
    assert owners_after("tell node1 client-network 0; tell node2 client-network 0") == apart
    assert owners_after("tell node1 client-network 1") == together
    assert owners_after("tell node2 client-network 1") == together
    bar = """<rsc_location id="stale" rsc="a-replicas"><rule id="r" role="Promoted" score="-INFINITY">
        <expression id="e" attribute="#uname" operation="ne" value="node1"/></rule></rsc_location>"""
    script = f"cibadmin --create --scope constraints --xml-text '{bar}'; tell node1 client-network 0"
    assert owners_after(script) == [["node1"], ["node2"]]
