"""Two hosts with real DRBD and Pacemaker, and the Linux client in a third guest. Set up as docs/cluster.md says."""

import contextlib
import json

import pytest
import tomlkit
from support.cluster.load import MOUNT_POINT, mounted_by, under_load
from support.cluster.node import DEPLOY, EXAMPLE
from support.cluster.pacemaker import ADDRESSES
from support.cluster.replicated import powered_hosts
from support.guest.clients import wait_until

pytestmark = pytest.mark.long
# Whichever comes first also sets up the cluster.
slow = pytest.mark.timeout(3600)

SINGLE_SERVER = f'bind = ["{ADDRESSES["a"]}"]\nallow = ["10.10.1.0/24"]\n[[export]]\npath = "/srv/a"\n'


def description():
    """The example. Volume a is what a single server had: an XFS that fills its disk, and is exported whole."""
    example = tomlkit.parse((DEPLOY / "two-hosts.toml").read_text()).unwrap()
    example["heartbeat_timeout"] = 15  # Emulated hosts are slow.
    example["volume"][0] |= {
        "metadata_disk": "/dev/mapper/metadata-a",
        "state_disk": "/dev/mapper/state-a",
        "export": [{"path": "/srv/a"}],
    }
    return tomlkit.dumps(example)


def start_single_server(node):
    node.run(f"""
        mkfs.xfs -q /dev/mapper/volume-a
        mkdir -p /srv/a
        mount -i /dev/mapper/volume-a /srv/a
        mkdir -m 1777 /srv/a/data
        ip address add {ADDRESSES["a"]}/24 dev clients
        echo '{SINGLE_SERVER}' >/run/single.toml
    """)
    server = node.guest.start("exec fusionpy serve --config /run/single.toml")
    server.wait_for_output("Ready.\n")
    return server


def go_from_one_host_to_two(old, new):
    old.run(f"umount -i /srv/a; ip address delete {ADDRESSES['a']}/24 dev clients")
    for node in (old, new):
        node.run("drbdadm create-md fusionpy-a </dev/null; drbdadm up fusionpy-a")
    old.run(f"""
        drbdadm wait-connect fusionpy-a
        drbdadm primary --force fusionpy-a
        mkfs.xfs -q /dev/drbd100
        mount /dev/drbd100 /mnt
        fusionpy state move /var/lib/fusionpy /mnt/state
        cp {EXAMPLE}/volume-a.toml /mnt/fusionpy.toml
        umount /mnt
        drbdadm secondary fusionpy-a
    """)


def make_new_volume(first, second):
    for node in (first, second):
        node.run("drbdadm create-md fusionpy-b </dev/null; drbdadm up fusionpy-b")
    first.run(f"""
        drbdadm wait-connect fusionpy-b
        drbdadm new-current-uuid --clear-bitmap fusionpy-b/0
        drbdadm primary fusionpy-b
        mkfs.xfs -q /dev/drbd1
        mount /dev/drbd1 /mnt
        mkdir -m 1777 /mnt/data
        cp {EXAMPLE}/volume-b.toml /mnt/fusionpy.toml
        umount /mnt
        drbdadm secondary fusionpy-b
    """)


@pytest.fixture(scope="module")
def grown(guest):
    """The cluster, and a program that locked a file on the single server and has waited since."""
    with powered_hosts(description()) as cluster, contextlib.ExitStack() as stack:
        server = start_single_server(cluster.nodes[0])
        stack.enter_context(mounted_by(guest, cluster))
        # Linux fails a write under a lock that it has lost.
        script = f"exec 3>>{MOUNT_POINT}/srv/a/data/kept; flock 3; echo before >&3; sync /dev/fd/3; echo open; read"
        holder = guest.start(f"{script}; echo after >&3; sync /dev/fd/3", user=1001)
        holder.wait_for_output("open\n")
        server.signal(15)
        server.wait()
        go_from_one_host_to_two(*cluster.nodes)
        make_new_volume(*cluster.nodes)
        cluster.wait_until_equal()  # Only because the copy would starve an emulated Pacemaker.
        cluster.start()
        holder.write("\n")
        holder.wait(cluster.patience)
        yield cluster


@pytest.fixture
def cluster(grown):
    grown.repair()
    grown.wait_until_caught_up()
    for volume, home in zip(ADDRESSES, grown.nodes, strict=True):
        if grown.owner(volume) is not home:
            grown.move(volume, home)
    grown.fenced.clear()
    yield grown
    print(grown.new_log_lines())
    assert grown.double_mounts() == []


def replica_states(node):
    replicas = json.loads(node.run("fusionpy status --json").stdout)["replicas"]
    return {(replica["volume"], replica["state"]) for replica in replicas}


def cut_replication(cluster):
    cluster.unplug(cluster.nodes[1], "replication")
    wait_until(lambda: len(cluster.barred_replicas()) == 2, "DRBD bars the stale replicas", cluster.patience)


@slow
def test_single_server_has_become_two_hosts_with_its_data_handles_and_locks(cluster):
    assert cluster.owner("a").run("cat /srv/a/data/kept").stdout == "before\nafter\n"
    assert cluster.failures() == []
    assert cluster.owner("b").run("findmnt -n -o OPTIONS /srv/b").stdout.endswith(",usrquota,prjquota\n")
    cluster.owner("b").run("fusionpy config check /srv/b/fusionpy.toml")
    assert replica_states(cluster.nodes[0]) == {("a", "ok"), ("b", "ok")}


@slow
def test_serving_host_loses_power_and_catches_up_when_it_returns(guest, cluster):
    victim, survivor = cluster.nodes
    with under_load(guest, cluster) as loads:
        cluster.crash(victim)
        cluster.wait_for_takeover("a", victim)
        for load in loads.values():
            load.wait_for_progress()
        assert replica_states(survivor) == {("a", "cut_off"), ("b", "cut_off")}
        cluster.repair()
        cluster.wait_until_caught_up()
        assert replica_states(victim) == {("a", "ok"), ("b", "ok")}
        # So that the data are checked on the disk that was behind.
        cluster.move("a", victim)
    assert cluster.fenced == [victim]
    print("Emulated pauses in seconds:", {name: load.pause_seconds() for name, load in loads.items()})


@slow
def test_cut_replication_link_never_gives_two_writers(guest, cluster):
    first, second = cluster.nodes
    mounts = len(cluster.mounts)
    with under_load(guest, cluster) as loads:
        cut_replication(cluster)
        cluster.run(f"crm_resource --resource volume-a --move --node {second}")
        cluster.settle()
        assert second.run("drbdadm primary fusionpy-a", check=False).status != 0
        for load in loads.values():
            load.wait_for_progress()
        assert len(cluster.mounts) == mounts
        assert first.run("drbdadm role fusionpy-a/0").stdout.startswith("Primary")
        assert second.run("drbdadm role fusionpy-a/0").stdout.startswith("Secondary")
        # The move that was asked for happens once the replica has caught up.
        cluster.plug(second, "replication")
        cluster.wait_for_takeover("a", first)
        cluster.run("crm_resource --resource volume-a --clear")
    assert cluster.fenced == []


@slow
def test_stale_replica_is_not_served_when_the_good_one_dies(guest, cluster):
    first, second = cluster.nodes
    with under_load(guest, cluster) as loads:
        cut_replication(cluster)
        loads["a"].wait_for_progress()
        # A path from the mount point leads through the server of a, which will be down.
        inside_b = guest.start(f"cd {MOUNT_POINT}/srv/b/data; echo in; read; echo text >alone; sync alone", user=1001)
        inside_b.wait_for_output("in\n")
        cluster.crash(first)
        wait_until(lambda: cluster.fenced, "the dead host is fenced", cluster.patience)
        second.run("crm_resource --wait")
        assert not second.has_mounted("a")
        inside_b.write("\n")
        inside_b.wait(cluster.patience)
        assert second.run("cat /srv/b/data/alone").stdout == "text\n"
        cluster.plug(second, "replication")
        cluster.repair()


@slow
def test_host_that_loses_the_clients_network_gives_up_its_volume(guest, cluster):
    first, second = cluster.nodes
    with under_load(guest, cluster):
        cluster.unplug(second, "clients")
        cluster.wait_for_takeover("b", second)
    assert cluster.fenced == []
    assert first.has_mounted("a")
    assert replica_states(second) == {("a", "ok"), ("b", "ok")}
    cluster.plug(second, "clients")
