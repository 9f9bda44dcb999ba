"""Calls, replies and callbacks under TLS, however they are cut into records and however slowly they are taken."""

import os
import socket

import pytest
from support.client import ops
from support.client.constants import KIB, MIB
from support.client.delegations import delegate, give_back
from support.client.rpc import make_call
from support.client.tcp import record

pytestmark = pytest.mark.transports("tcp")

SIZES = [0, 1, 4 * KIB, 16 * KIB - 112, 16 * KIB, 16 * KIB + 1, 33 * KIB, 128 * KIB + 3, MIB - 1, MIB]


@pytest.fixture
def large(client, directory, here):
    (directory / "large").write_bytes(content := os.urandom(8 * MIB))
    return client.lookup(here, "large"), content


def test_what_is_written_is_read(client, directory, file):
    for size in SIZES:
        data = os.urandom(size)
        assert client.on(file, ops.write(0, data)).value.count == size
        assert (directory / "file").read_bytes()[:size] == data == client.on(file, ops.read(0, size)).value.data


def test_replies_of_all_sizes_wait_for_a_client_that_does_not_read(server, client, large):
    handle, content = large
    client.connection.stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    asked = [(slot * 4099, SIZES[slot % len(SIZES)]) for slot in range(60)]
    sent = [
        client.send(client.prepare(ops.putfh(handle), ops.read(*place), slot=slot)) for slot, place in enumerate(asked)
    ]
    server.wait_until(lambda counters: counters["buffers"] >= 8)
    assert [each.wait().value.data for each in sent] == [content[at : at + size] for at, size in asked]


def test_no_page_is_sent_that_a_later_write_could_change(server, client, directory, large):
    """A spliced reply holds a pipe instead of a buffer, and would show the new bytes."""
    handle, content = large
    before = server.counters()["op.READ"]
    sent = [client.send(client.prepare(ops.putfh(handle), ops.read(0, MIB), slot=slot)) for slot in range(12)]
    server.wait_until(lambda counters: counters["op.READ"] == before + len(sent))
    with (directory / "large").open("r+b") as file:
        file.write(bytes(MIB))
    assert [each.wait().value.data == content[:MIB] for each in sent] == [True] * len(sent)


def test_a_deep_pipeline_of_writes_and_reads(client, directory, large):
    handle, _ = large
    blocks = [os.urandom(MIB // 4) for _ in range(128)]
    steps = (
        [ops.putfh(handle), ops.write(n * MIB // 4, block), ops.read(n * MIB // 4, MIB // 4)]
        for n, block in enumerate(blocks)
    )
    assert [reply.value.data for reply in client.pipeline(steps, 48)] == blocks
    assert (directory / "large").read_bytes() == b"".join(blocks)


@pytest.mark.parametrize("record_size", [1, 7, 44, 16 * KIB])
def test_calls_that_arrive_together_are_all_answered(client, record_size):
    """The library then holds calls of which the socket knows nothing."""
    calls, stream = [make_call() for _ in range(min(100 * record_size, 5000))], client.connection.stream
    stream.wire.send(stream.sealed(b"".join(record(call.message) for call in calls), record_size))
    for call in calls:
        client.connection.wait(call.xid).finish()


def test_a_record_may_arrive_byte_by_byte(client, new_client):
    call, stream, other = make_call(), client.connection.stream, new_client()
    for byte in stream.sealed(record(call.message)):
        stream.wire.send(bytes([byte]))
        other.connection.ping()
    client.connection.wait(call.xid).finish()


def test_a_callback_comes_under_tls(client, new_client, modes, file):
    stateid, writer = delegate(client, file), new_client(tls=modes["mtls"])
    writing = writer.send(writer.prepare(ops.putfh(file), ops.write(0, b"new")))
    give_back(client, file, stateid)
    writing.wait()


def test_connections_keep_their_sessions_as_they_move_between_threads(server, new_client, modes, file):
    clients, before = [new_client(tls=modes["tls"]) for _ in range(5)], server.counters()["connection_moves"]

    def have_moved(counters):
        requests = [
            (each, each.prepare(ops.putfh(file), ops.read(0, 10), slot=n)) for each in clients for n in range(8)
        ]
        for pending in [each.send(request) for each, request in requests]:
            assert pending.wait().value.data == b"0123456789"
        return counters["connection_moves"] > before + 2

    server.wait_until(have_moved)
