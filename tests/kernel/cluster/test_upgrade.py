"""A cluster as the first release's docs set it up, from the hand-edited files in `data`, is upgraded under load."""

import os
from pathlib import Path

import pytest
from support.cluster.load import mounted_by, under_load
from support.cluster.node import DEPLOY
from support.cluster.pacemaker import ADDRESSES, powered_nodes

from guest import CHECKOUT


def releases_serving(cluster):
    script = (
        "grep -om1 '/.*/fusionpy/_native/' /proc/$(tail -1 /run/fusionpy/agent/{}.json | tr -d [ | cut -d, -f1)/maps"
    )
    return {Path(cluster.owner(name).run(script.format(name)).stdout.strip()).parents[1] for name in ADDRESSES}


@pytest.mark.long
def test_cluster_upgrades_node_by_node_and_then_takes_the_written_files(guest):
    """With FUSIONPY_UPGRADE_FROM, the nodes begin with the server and agent that were built in that checkout."""
    earlier = Path(os.environ.get("FUSIONPY_UPGRADE_FROM") or CHECKOUT)
    with powered_nodes(release=earlier, hand_edited=Path(__file__).with_name("data")) as cluster:
        cluster.install()
        with mounted_by(guest, cluster), under_load(guest, cluster) as loads:
            assert releases_serving(cluster) == {earlier}
            for node in cluster.nodes:
                node.release = CHECKOUT
                cluster.restart(node)
                for load in loads.values():
                    load.wait_for_progress()
            assert releases_serving(cluster) == {CHECKOUT}
            cluster.run(f"""
                fusionpy cluster write {DEPLOY}/shared-disks.toml /run/new
                cibadmin --replace --scope configuration --xml-file /run/new/cib.xml
                crm_resource --wait
            """)
            cluster.settle()
        assert (cluster.fenced, cluster.failures()) == ([], [])
        print("Emulated pauses in seconds:", {name: load.pause_seconds() for name, load in loads.items()})
