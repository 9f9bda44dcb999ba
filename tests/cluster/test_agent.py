"""The resource agent, called as Pacemaker would call it, on one node."""

import functools
import os
import socket
from xml.etree import ElementTree

import pytest
from support.client.nfs import Client
from support.client.tcp import TcpConnection
from support.cluster.node import AGENT, EXAMPLE
from support.cluster.pacemaker import ADDRESSES, export_of, powered_nodes

SUCCESS, FAILED, UNIMPLEMENTED, NOT_INSTALLED, MISCONFIGURED, NOT_RUNNING = 0, 1, 3, 5, 6, 7
CONFIG = "/srv/a/fusionpy.toml"
RECORD = "/run/fusionpy/agent/a.json"  # Only the server holds it open.

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def room():
    with powered_nodes(2) as room:
        room.make_volumes()
        room.nodes[0].run(f"ip address add {ADDRESSES['a']}/24 dev clients")
        yield room


@pytest.fixture
def node(room):
    node = room.nodes[0]
    node.run(f"mount /dev/mapper/volume-a /srv/a; cp {EXAMPLE}/volume-a.toml {CONFIG}")
    yield node
    try:
        assert call(node, "stop") == (SUCCESS, "")
    finally:
        node.run("umount /srv/a")


def call(node, action, **parameters):
    """The exit status, and the reason that Pacemaker would show."""
    settings = {"config": CONFIG, "CRM_meta_timeout": 240_000} | parameters
    environment = " ".join(f"OCF_RESKEY_{name}='{value}'" for name, value in settings.items())
    result = node.run(f"OCF_RESOURCE_INSTANCE=a {environment} {AGENT} {action}", check=False)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr.partition("ocf-exit-reason:")[2].strip()


def test_node_has_no_means_to_harm_the_host(node):
    sys_boot = 22
    for process in ("1", "self"):
        for capabilities in node.run(f"grep -E 'Cap(Bnd|Eff|Prm)' /proc/{process}/status").stdout.split()[1::2]:
            assert not int(capabilities, 16) >> sys_boot & 1
    assert node.run("find /proc/sys /sys/kernel /sys/power -type f -writable || true").stdout == ""
    node.run("[[ ! -e /proc/sysrq-trigger || /proc/sysrq-trigger -ef /dev/null ]]")
    devices = node.run("find /dev -type b,c -printf '%f\\n'").stdout.split()
    assert set(devices) == {"null", "zero", "random", "urandom", *(disk.name for disk in node.disks.values())}
    assert os.readlink(f"/proc/{node.pid}/ns/pid") != os.readlink("/proc/self/ns/pid")


def test_room_notices_a_second_mount(room, node):
    assert room.double_mounts() == []
    room.nodes[1].run("mkdir -p /srv/a; mount -o ro,norecovery /dev/mapper/volume-a /srv/a; umount /srv/a")
    assert room.double_mounts() == [("a", room.nodes)]
    room.mounts.clear()


def test_pacemaker_reads_the_meta_data_and_accepts_the_example(node):
    described = ElementTree.fromstring(node.run("crm_resource --show-metadata ocf:fusionpy:server").stdout)
    assert {each.get("name") for each in described.iter("parameter")} == {"config", "name", "binary", "log"}
    node.run(f"""
        export CIB_file=/run/example.xml
        cibadmin --empty >$CIB_file
        cibadmin --replace --scope configuration --xml-file {EXAMPLE}/cib.xml
        crm_verify --xml-file $CIB_file
    """)
    assert call(node, "promote")[0] == UNIMPLEMENTED


def test_start_and_stop_may_be_repeated(room, node):
    assert call(node, "validate-all") == (SUCCESS, "")
    assert call(node, "monitor") == (NOT_RUNNING, "")
    assert [call(node, action) for action in ("start", "start", "monitor")] == [(SUCCESS, "")] * 3
    assert node.run("readlink /run/fusionpy/volumes/a").stdout == "/srv/a/state\n"
    client = Client(functools.partial(room.connect, "a")).establish()
    assert client.handle(export_of("a"))
    client.disconnect()
    assert [call(node, action)[0] for action in ("stop", "stop", "monitor")] == [SUCCESS, SUCCESS, NOT_RUNNING]
    assert node.run("ls /run/fusionpy/volumes").stdout == ""
    events = node.run("fusionpy audit --directory /srv/a/audit | cut -d ' ' -f 2").stdout.split()
    assert events[-2:] == ["start", "stop"], "the monitor leaves no record, and the stop is clean"


def test_node_without_the_volume_reports_it_stopped(room):
    other = room.nodes[1]
    assert [call(other, action)[0] for action in ("validate-all", "monitor", "stop")] == [SUCCESS, NOT_RUNNING, SUCCESS]
    assert call(other, "start") == (
        NOT_INSTALLED,
        f"cannot read {CONFIG}: No such file or directory; is the volume mounted?",
    )


@pytest.mark.parametrize(
    ("edit", "parameters", "status", "reason"),
    [
        ("", {"config": "fusionpy.toml"}, MISCONFIGURED, "absolute path"),
        ("", {"name": "../a"}, MISCONFIGURED, "may have only letters"),
        ("", {"binary": "/absent/fusionpy"}, NOT_INSTALLED, "/absent/fusionpy is not installed"),
        ("/^state_dir/d", {}, MISCONFIGURED, "state_dir must be on the shared volume"),
        ("s,/srv/a/state,/var/lib/fusionpy,", {}, MISCONFIGURED, "state_dir must be on the shared volume"),
        ('s/^bind.*/bind = ["0.0.0.0"]/', {}, MISCONFIGURED, "bind must name"),
        ("s/^bind.*/bind = 1/", {}, MISCONFIGURED, "bad bind"),
        ("s/^lease =/lease/", {}, MISCONFIGURED, "line 5"),
        ("s/^lease/leese/", {}, FAILED, "did you mean lease?"),
        ('s,^allow.*,allow = ["10.10.1.0/28"],', {}, FAILED, "does allow admit the volume's own address?"),
    ],
)
def test_bad_settings_fail_the_start_with_a_reason_and_never_the_stop(node, edit, parameters, status, reason):
    node.run(f"sed -i '{edit}' {CONFIG}")
    outcome = call(node, "start", **parameters)
    assert outcome[0] == status
    assert reason in outcome[1]
    assert call(node, "stop", **parameters) == (SUCCESS, "")


def test_monitor_fails_for_a_hung_server_and_stop_kills_it(node):
    assert call(node, "start") == (SUCCESS, "")
    node.run(f"fuser --kill -STOP {RECORD}")
    timed_out = f"the NFS call to {ADDRESSES['a']} failed: timed out"
    assert call(node, "monitor", CRM_meta_timeout=1000) == (FAILED, timed_out)
    assert call(node, "stop", CRM_meta_timeout=1000) == (SUCCESS, "")
    assert node.run("fuser --mount /srv/a || true").stdout == ""


def test_monitor_fails_for_a_dead_server(node):
    assert call(node, "start") == (SUCCESS, "")
    node.run(f"fuser --kill {RECORD}; flock {RECORD} true")
    assert call(node, "monitor") == (FAILED, "the server has died; see its log")


def test_monitor_passes_what_a_restart_cannot_mend_but_not_a_failed_volume(node):
    assert call(node, "start") == (SUCCESS, "")
    node.run(f"""
        sed -i 's,^allow.*,allow = ["10.10.1.0/28"],' {CONFIG}
        fusionpy reload --state-dir /srv/a/state
        echo nonsense >{CONFIG}
        rm /srv/a/state/connections
        for size in 1G 64M 1M 4K; do
            while fallocate -l $size /srv/a/data/filler-$((++count)); do :; done
        done
    """)
    assert call(node, "monitor") == (SUCCESS, "")
    node.run("rm /srv/a/data/filler-*; xfs_io -x -c 'shutdown -f' /srv/a")
    assert call(node, "monitor") == (FAILED, "cannot write to /srv/a/state: Input/output error")


def test_nfs_port_without_a_server_stays_silent(room, node):
    def knock(address, is_privileged):
        return socket.create_connection(address, 0.5)

    with pytest.raises(TimeoutError):
        room.connect("a", knock)
    with pytest.raises(ConnectionRefusedError):
        room.connect("a", TcpConnection, port=2050)
