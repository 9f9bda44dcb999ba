"""The example cluster as its administrator and the test client see it. tests/kernel/cluster has the Linux client."""

import functools
import json
import time

import pytest
from support.client.constants import Share, Status
from support.client.nfs import Client
from support.client.ops import guarded, write
from support.client.ops import open as open_file
from support.client.rpc import ALICE, Disconnected
from support.cluster.node import PATIENCE
from support.cluster.pacemaker import ADDRESSES, PROBE_ADDRESS, ROOM_ADDRESS, export_of, running_cluster
from support.guest.clients import wait_until

AUDIT_HAS_GAP = 4
ADDRESS_MONITOR_SECONDS = 31
ROLE_OF_FENCE_2 = "crm_resource --resource fence-node2 --meta --set-parameter target-role"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def shared_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    with shared_cluster.for_one_test():
        yield shared_cluster


@pytest.fixture
def client_of(cluster):
    clients = []

    def make(volume):
        clients.append((volume, Client(functools.partial(cluster.connect, volume), ALICE).establish()))
        return clients[-1][1]

    yield make
    for volume, client in clients:
        with cluster.connect(volume) as connection:
            client.leave(connection)


def test_nothing_moves_until_fencing_works_and_then_idle_clients_are_told(cluster, client_of):
    idle, victim = client_of("a"), cluster.owner("a")
    directory, identity = idle.handle(export_of("a")), idle.exchange
    file = idle.create(directory, "held")
    fsid = idle.attribute(file.handle, "fsid")
    noted = f"grep -q {ROOM_ADDRESS} /srv/a/state/connections"
    wait_until(lambda: victim.run(noted, check=False).returncode == 0, "the monitor notes the client", PATIENCE)

    cluster.is_fencing_working = False
    cluster.crash(victim)
    wait_until(lambda: cluster.status().find(".//fence_event[@status='failed']") is not None, "fencing fails", PATIENCE)
    assert not any(node.has_mounted("a") for node in cluster.nodes)
    cluster.is_fencing_working = True
    cluster.run(f"stonith_admin --fence {victim}")
    cluster.wait_for_takeover("a", victim)

    # It has sent nothing since the crash.
    with pytest.raises(Disconnected):
        idle.connection.receive()
    # An open that denies others waits for any grace period, whichever files were held.
    denying = open_file("new", deny=Share.WRITE, how=guarded())
    for volume, status in (("a", Status.GRACE), ("b", Status.OK)):
        newcomer = client_of(volume)
        assert newcomer.on(newcomer.handle(export_of(volume)), denying).status == status
    idle.come_back()
    assert (idle.exchange.server_owner, idle.exchange.scope) == (identity.server_owner, identity.scope)
    assert idle.attribute(file.handle, "fsid") == fsid

    audit = cluster.owner("a").run("fusionpy audit --directory /srv/a/audit --json").stdout
    records = [json.loads(line) for line in audit.splitlines()]
    assert [record["host"] for record in records if record["event"] == "start"][-2:] == [
        victim.name,
        cluster.owner("a").name,
    ]
    verdict = cluster.owner("a").run("fusionpy audit --verify --directory /srv/a/audit", check=False)
    assert verdict.returncode == AUDIT_HAS_GAP
    assert "did not stop cleanly" in verdict.stdout


def test_dead_server_is_restarted_in_place(cluster):
    node = cluster.owner("b")
    node.run("fuser --kill /run/fusionpy/agent/b.json")
    wait_until(cluster.failures, "Pacemaker notices", PATIENCE)
    cluster.settle()
    assert cluster.failures() == [("b-server_monitor_5000", "the server has died; see its log")]
    assert (cluster.owner("b"), cluster.fenced) == (node, [])
    cluster.run("crm_resource --cleanup")


@pytest.mark.long
def test_volume_leaves_a_node_on_which_it_has_failed(cluster):
    node = cluster.owner("b")
    node.run("xfs_io -x -c shutdown /srv/b")
    cluster.wait_for_takeover("b", node)
    assert cluster.fenced == []
    cluster.run("crm_resource --cleanup")


@pytest.mark.long
def test_last_node_stops_serving_until_there_is_a_majority(cluster):
    survivor = cluster.owner("a")
    cluster.is_fencing_working = False
    for node in cluster.nodes:
        if node is not survivor:
            cluster.crash(node)
    wait_until(lambda: not any(map(survivor.has_mounted, ADDRESSES)), "the last node lets go", PATIENCE)
    cluster.is_fencing_working = True
    cluster.repair()


def test_commands_cover_all_volumes_of_a_node(cluster, client_of):
    node = cluster.owner("a")
    cluster.move("b", node)
    for volume in ADDRESSES:
        client = client_of(volume)
        client.create(client.handle(export_of(volume)), f"open-in-{volume}")
    for command in ("status", "top --interval 0.1", "health"):
        servers = json.loads(node.run(f"fusionpy {command} --json").stdout)["servers"]
        assert [(server["volume"], server["error"]) for server in servers] == [("a", None), ("b", None)]
    opens = node.run("fusionpy opens").stdout
    assert all(f"{export_of(volume)}/open-in-{volume}" in opens for volume in ADDRESSES), opens
    assert [line[:18] for line in node.run("fusionpy reload").stdout.splitlines()] == [
        "Volume a: Reloaded",
        "Volume b: Reloaded",
    ]
    node.run("fusionpy config check /srv/a/fusionpy.toml")


def test_node_that_loses_only_the_clients_network_gives_up_its_volume(cluster, client_of):
    client, node, other = client_of("a"), cluster.owner("a"), cluster.owner("b")
    file = client.create(client.handle(export_of("a")), "before-the-cut")
    cluster.unplug(node, "clients")
    try:
        cluster.wait_for_takeover("a", node)
    finally:
        cluster.plug(node, "clients")
    client.come_back()
    assert client.attribute(file.handle, "size") == 0
    assert (cluster.owner("b"), cluster.fenced, cluster.failures()) == (other, [], [])


@pytest.mark.long
@pytest.mark.parametrize("loss", ["probe", "links"])
def test_nothing_stops_or_moves_when_all_nodes_lose_the_probe(cluster, loss):
    def wait_until_all_reach(count):
        wait_until(lambda: cluster.reach() == [str(count)] * len(cluster.nodes), "Pacemaker knows", PATIENCE)
        cluster.settle()

    def switch(is_on):
        if loss == "probe":
            cluster.in_room(f"ip address {'add' if is_on else 'delete'} {PROBE_ADDRESS}/24 dev clients")
        else:
            for node in cluster.nodes:
                node.run(f"ip link set clients {'up' if is_on else 'down'}")

    def servers():
        return [cluster.owner(name).run(f"hostname; cat /run/fusionpy/agent/{name}.json").stdout for name in ADDRESSES]

    wait_until_all_reach(1)
    before = servers()
    switch(is_on=False)
    wait_until_all_reach(0)
    time.sleep(ADDRESS_MONITOR_SECONDS)
    switch(is_on=True)
    wait_until_all_reach(1)
    assert (servers(), cluster.fenced, cluster.failures()) == (before, [], [])


def test_rules_limits_snapshots_and_usage_are_each_volumes_own_and_move_with_it(cluster, client_of):
    node, user = cluster.owner("a"), client_of("a")
    user.on(user.create(user.handle(export_of("a")), "saved").handle, write(0, b"12345")).checked()
    # The lock keeps a scheduled snapshot and a command's from ending before the move.
    node.run("""
        fusionpy snapshot create /srv/a/data --name kept
        rm /srv/a/data/saved
        flock /srv/a/data/.fusionpy-snapshots/directories sleep infinity &>/dev/null &
        fusionpy snapshot create /srv/a/data &>/run/snapshot.log &
        cp /srv/a/fusionpy.toml /srv/a/original.toml
        sed -i 's/^audit = .*/&\\nread_only = true\\nsnapshots = {hourly = 1}/' /srv/a/fusionpy.toml
        printf '[[limit]]\\nuser = "*"\\noperations = 5000\\n' >>/srv/a/fusionpy.toml
        fusionpy reload --state-dir /srv/a/state
        fusionpy limit set --group 5000 --operations 6000 --state-dir /srv/a/state
    """)
    are_running = "grep -q waiting /run/snapshot.log && pgrep -f 'fusionpy.snapshots.job[s]'"
    wait_until(lambda: node.run(are_running, check=False).returncode == 0, "both snapshots have begun", PATIENCE)
    cluster.move("a", cluster.spare())
    assert (cluster.fenced, cluster.failures()) == ([], [])
    cluster.owner("a").run("fusionpy snapshot restore /srv/a/data kept saved")
    assert cluster.owner("a").run("cat /srv/a/data/saved").stdout == "12345"
    (usage,) = json.loads(cluster.owner("a").run("fusionpy usage --json").stdout)["servers"]
    assert usage["total"]["written_bytes"] == 5
    for volume, status, rates in (("a", Status.ROFS, [5000, 6000]), ("b", Status.OK, [])):
        client = client_of(volume)
        assert client.on(client.handle(export_of(volume)), open_file("ruled", how=guarded())).status == status
        limits = cluster.owner(volume).run(f"fusionpy limit list --json --state-dir /srv/{volume}/state").stdout
        assert [limit["operations"] for limit in json.loads(limits)] == rates
    cluster.owner("a").run("""
        mv /srv/a/original.toml /srv/a/fusionpy.toml
        fusionpy limit reset --all --state-dir /srv/a/state
        fusionpy reload --state-dir /srv/a/state
    """)


def test_doctor_reports_a_cluster_without_fencing(cluster):
    node = cluster.owner("a")

    def fencing():
        findings = json.loads(node.run("fusionpy doctor --json", check=False).stdout)["findings"]
        assert any(finding["subject"] == "server of volume a" for finding in findings)
        (finding,) = (finding for finding in findings if finding["check"] == "cluster.fencing")
        return finding["verdict"], finding["text"]

    assert fencing()[0] == "ok"
    for change, undoing, text in (
        ("crm_attribute -n stonith-enabled -v false", "crm_attribute -n stonith-enabled -v true", "no fencing ("),
        (f"{ROLE_OF_FENCE_2} -v Stopped", f"{ROLE_OF_FENCE_2} -v Started", "no fencing of node2"),
    ):
        node.run(change)
        try:
            verdict, found = fencing()
        finally:
            node.run(undoing)
        assert verdict == "problem"
        assert text in found
