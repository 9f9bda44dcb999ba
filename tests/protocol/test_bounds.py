"""What one client may take of the descriptors, buffers, slots and connections that all of them share."""

import contextlib

import pytest
from support import ops
from support.constants import MIB, Status
from support.rpc import Disconnected
from support.tcp import LAST_FRAGMENT
from support.xdr import u32

pytestmark = pytest.mark.transports("tcp")

DESCRIPTORS = 512


@pytest.fixture
def cramped(start_server, folder):
    for number in range(DESCRIPTORS):
        (folder / f"{number}").write_bytes(b"%d" % number)
    return start_server(folder, descriptor_limit=DESCRIPTORS)


def open_until_refused(client, here):
    opened = []
    while (reply := client.on(here, ops.open(f"{len(opened)}"))).status == Status.OK:
        opened.append(client.open(here, f"{len(opened)}"))
    assert reply.status == Status.NOSPC
    return opened


def test_more_files_are_read_than_there_are_descriptors(cramped, new_client, folder):
    client = new_client(cramped)
    here = client.handle(folder)
    for number in range(DESCRIPTORS):
        assert client.on(here, ops.lookup(f"{number}"), ops.read(0, 9)).value.data == b"%d" % number


def test_a_client_that_opens_all_it_can_leaves_room_for_others(cramped, new_client, folder):
    greedy, other = new_client(cramped), new_client(cramped)
    here = greedy.handle(folder)
    opened = open_until_refused(greedy, here)
    for handle, stateid in opened * 2:
        assert greedy.on(handle, ops.write(0, b"new", stateid), ops.read(0, 3, stateid)).value.data == b"new"
    handle, stateid = other.create(here, "mine")
    assert other.on(handle, ops.write(0, b"mine", stateid), ops.read(0, 9, stateid)).value.data == b"mine"


def test_connections_that_stall_on_every_large_buffer_are_closed_for_one_that_waits(start_server, new_client, folder):
    server = start_server(folder, threads={"protocol": 1, "data": 4, "metadata": 4})
    client = new_client(server)
    handle, stateid = client.create(client.handle(folder), "file")
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(server.connect("tcp")).stream.send(u32(LAST_FRAGMENT | MIB) + b"start")
        server.wait_for(buffers=32)
        assert client.on(handle, ops.write(0, bytes(MIB), stateid)).value.count == MIB


def test_one_address_gets_half_of_the_connections(cramped):
    most = DESCRIPTORS // 8
    with contextlib.ExitStack() as stack:
        for _ in range(most // 2):
            stack.enter_context(cramped.connect("tcp"))
        with pytest.raises(Disconnected):
            stack.enter_context(cramped.connect("tcp")).receive()
        stack.enter_context(cramped.connect("tcp", source="127.0.0.2"))
        cramped.wait_for(connections=most // 2 + 1)


def test_client_ids_cannot_be_told_from_one_another(new_client):
    ids = sorted(new_client().clientid for _ in range(4))
    assert ids[-1] - ids[0] > 1000


def test_replies_on_their_way_outlast_a_stop(start_server, new_client, folder):
    (folder / "file").write_bytes(b"x" * MIB)
    server = start_server(folder)
    client = new_client(server)
    handle = client.handle(folder / "file")
    calls = [client.send(client.prepare(ops.putfh(handle), ops.read(0, MIB), slot=slot)) for slot in range(8)]
    server.wait_until(lambda counters: counters["op.READ"] == len(calls))
    server.terminate()
    assert all(call.wait().value.data == b"x" * MIB for call in calls)
    assert server.wait() == 0
