"""A node crashes under a Linux client on soft-RoCE. The writer must keep its lock, and lose nothing."""

import re

import pytest
from support.cluster.node import PATIENCE
from support.cluster.rdma import moving_volume
from support.guest.clients import wait_until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def volume(guest, guest_image):
    with moving_volume(guest, guest_image) as volume:
        volume.mount()
        yield volume


def connections(client):
    """The ids of the client's connections and of its attempts to make one."""
    return set(re.findall(r"cm-idn (\d+) .*state CONNECT", client.run("rdma resource show cm_id").stdout))


def test_announcement_ends_the_attempt_to_reach_the_dead_node(volume):
    """A card would repeat its request to the old hardware address for 70 s. Soft-RoCE follows ARP, so see it end."""
    with volume.under_load():
        lost = connections(volume.client)
        volume.unplug()
        volume.cut_power()
        wait_until(lambda: connections(volume.client) - lost, "the client asks for another connection", PATIENCE)
        attempt = connections(volume.client) - lost
        volume.announce()
        wait_until(lambda: not attempt & connections(volume.client), "the client gives its attempt up", PATIENCE)
        volume.start()


def test_client_that_only_waits_for_replies_follows_too(volume):
    with volume.under_load():
        volume.hang()
        volume.unplug()
        volume.cut_power()
        volume.announce()
        volume.start()
