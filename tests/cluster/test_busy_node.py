"""Corosync's timers are most of a failover's pause, and must yet spare a node that is only slow."""

import pytest
from support.cluster.pacemaker import ADDRESSES, running_cluster

# The margin is a second, which a host that runs other tests beside these does not always leave.
pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# At real-time priority, so that a busy host does not make it longer.
STALL = "chrt --rr 99 bash -c 'kill -STOP $0; sleep 2.5; kill -CONT $0' $(</run/corosync.main)"
OVERLOAD = "for _ in $(seq $((20 * $(nproc)))); do timeout 30 sh -c 'while :; do :; done' & done; wait"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.mark.parametrize("trouble", [STALL, OVERLOAD], ids=["stall", "overload"])
def test_slow_node_keeps_its_volume(cluster, trouble):
    with cluster.for_one_test():
        mounts = len(cluster.mounts)
        for volume in ADDRESSES:
            cluster.owner(volume).run(trouble)
            cluster.settle()
        assert (cluster.fenced, cluster.mounts[mounts:], cluster.failures()) == ([], [], [])
