"""Valid inputs for each target, made by the test client."""

from collections.abc import Iterator, Sequence

from support.attempts import fileless_attempts, sessionless_attempts
from support.client import attributes, extent_ops, gss, lock_ops, ops, xattr_ops
from support.client.compound import make_request
from support.client.constants import KIB, MIB, FileType, Share, Stable
from support.client.ops import Operation
from support.client.rdma_wire import ERROR, NOMSG, Header, PrivateData, Segment
from support.client.results import CURRENT
from support.client.rpc import ALICE, Call, accepted_reply, make_call
from support.client.soft_fabric import Frame, frame
from support.client.tcp import record
from support.client.tls import probe
from support.client.xdr import opaque, u32
from support.fuzzing.targets import BREAK, Stage, TlsStage, encoded
from support.fuzzing.world import World

LONGEST = 12 * KIB


def _operation_lists(world: World) -> Iterator[Sequence[Operation]]:
    plain, delegated = world.places
    seen = set()
    # Those that differ only in a stateid or a name add little.
    for place in world.places:
        for _, operations in place.attempts():
            shape = tuple((operation.code, len(operation.arguments)) for operation in operations)
            if shape not in seen:
                seen.add(shape)
                yield operations
    yield from ([operation] for operation, _ in sessionless_attempts(world.client) + fileless_attempts(plain))
    yield delegated.on("file", ops.write(0, b"recalled"))
    yield delegated.on("file", ops.delegreturn(delegated.delegation))
    yield plain.on("file", ops.getattr(*attributes.READABLE))
    yield plain.on("file", ops.write(1, b"stable", plain.open, Stable.FILE_SYNC), ops.commit(), ops.read(0, MIB))
    yield plain.on("file", ops.setattr(size=8 * MIB), ops.read(0, 64 * KIB), ops.read(64 * KIB, MIB))
    yield plain.on("file", lock_ops.locku(plain.lock), ops.free_stateid(plain.lock))
    yield plain.on("file", ops.open(claim=ops.claim_previous()))
    yield plain.on("file", extent_ops.read_plus(), ops.layoutget())
    yield plain.on("file", xattr_ops.setxattr("more", bytes(9 * KIB)), xattr_ops.getxattr("more"))
    listed = [name for name in attributes.READABLE if name != "acl"]
    yield plain.on(".", ops.readdir(*listed))
    yield plain.on(".", ops.readdir(maxcount=100), ops.readdir("rdattr_error", "acl"))
    yield [ops.putrootfh(), ops.getfh(), ops.getattr(*attributes.READABLE), ops.readdir(*listed), ops.secinfo("dev")]
    yield [ops.putrootfh(), *map(ops.lookup, world.export.parent.parts[1:]), ops.readdir(*listed), ops.lookupp()]
    yield plain.on(".", ops.open("new", how=ops.exclusive_4_1(bytes(8), mode=0o600)), ops.write(0, b"x", CURRENT))
    yield plain.on(".", ops.open("new", how=ops.exclusive(bytes(8)), deny=Share.BOTH), ops.close(CURRENT))
    yield plain.on(".", ops.create("new", FileType.BLOCK, (0, 0), owner="alice@lab.test", owner_group="52001"))
    yield plain.on("public", ops.setattr(acl=["A:fd:OWNER@:rwx", "D::51002:w", "A:g:52002:r"]), ops.getattr("acl"))


def _call(world: World, *operations: Operation, number: int = 1) -> Call:
    sequence = ops.sequence(world.client.session.id, number)
    return make_request([sequence, *operations], ALICE.credential(), 2).call


def _reading(world: World, count: int = 64 * KIB, number: int = 1) -> Call:
    return _call(world, *world.places[0].on("file", ops.setattr(size=MIB), ops.read(0, count)), number=number)


def _writing(world: World, length: int = 101) -> Call:
    return _call(world, *world.places[0].on("file", ops.write(0, bytes(length)), ops.getattr("size")))


def compound(world: World) -> Iterator[bytes]:
    for index, operations in enumerate(_operation_lists(world)):
        is_cached_and_repeated = index % 8 == 0
        yield bytes([0, 2 * is_cached_and_repeated, is_cached_and_repeated, len(operations)]) + encoded(operations)


def rpc(world: World) -> Iterator[bytes]:
    calls = [make_call(), probe(), _reading(world), _writing(world), gss.token_call(world.first_token())]
    calls += [gss.token_call(b"token", bytes(16)), make_call(credential=gss.credential(gss.DATA, handle=bytes(16)))]
    calls += [make_request([step], ALICE.credential(), 1).call for step, _ in sessionless_attempts(world.client)]
    return (call.message[8:] for call in calls)


def records(world: World) -> Iterator[bytes]:
    write, second = _writing(world).message, _reading(world, number=2).message
    yield record(make_call().message) * 3
    yield record(probe().message) + BREAK + record(write)
    yield record(write, 40) + BREAK + record(second)
    yield record(write) * 3
    yield record(write)[:50] + BREAK + record(write)[50:]
    yield record(_writing(world, 9 * KIB).message, 5 * KIB)
    yield record(accepted_reply(1)) + record(accepted_reply(2), 8) + u32(0) + record(_reading(world, MIB).message)


def handles(world: World) -> Iterator[bytes]:
    yield from (bytes([1, 0, which, 0]) + u32(0) for which in range(len(world.places[0].handles)))
    yield bytes([0, 1, 0, 0]) + world.places[0].handles["file"]
    yield bytes([1, 1, 0, 0]) + world.client.handle(world.export.parent)[:-16]


def kerberos(world: World) -> Iterator[bytes]:
    place = world.places[0]
    work = [
        place.on("file", ops.read(0, 10), ops.getattr("owner")),
        place.on("file", ops.write(0, bytes(9 * KIB)), ops.read(0, MIB)),
        place.on(".", ops.open("new", how=ops.guarded(mode=0o600)), ops.close(CURRENT)),
        [ops.exchange_id("machine", bytes(8), protection=u32(1, 2, 0, 0x1F00, 1, 0x10))],
    ]
    handle = b"<context>".ljust(len(world.context.handle), b"_")
    for service in range(3):
        yield from (bytes([Stage.OPERATIONS, service, 0, len(steps)]) + encoded(steps) for steps in work)
        yield bytes([Stage.PROTECTED_BODY, service, 0, 0]) + opaque(b"\5\4\6\xff" + bytes(60)) + opaque(bytes(28))
        yield bytes([Stage.CHANGES_TO_BODY, service, 0, 0]) + u32(0, 0)
    for control in (gss.DATA, gss.DESTROY):
        yield bytes([Stage.CREDENTIAL, 0, 0, 0]) + gss.credential(control, 900, 1, handle)[8:]
    yield bytes([Stage.CHANGES_TO_TICKET, 0, 0, 0]) + u32(0, 0)


def tls(world: World) -> Iterator[bytes]:
    yield bytes([TlsStage.HANDSHAKE, 0, 0, 0]) + b"\x16\3\1\0\x2d\1\0\0\x29\3\3" + BREAK + bytes(33) + b"\0\2\x13\1\1\0"
    for stage in (TlsStage.CHANGES_TO_HELLO, TlsStage.CHANGES_TO_CERTIFICATE, TlsStage.CHANGES_TO_RECORDS):
        yield from (bytes([stage, 30, 0, 0]) + u32(change, 0) for change in (0, 0x8001))
    for number, stream in enumerate(records(world)):
        yield bytes([TlsStage.PLAINTEXT, (0, 50)[number % 2], 0, 0]) + stream


def _sends(world: World) -> Iterator[tuple[bytes, bytes]]:
    """With the memory that each refers to."""
    read, write = _reading(world), _writing(world)
    room = [Segment(1, 40 * KIB, 0), Segment(2, 40 * KIB, 0)]
    yield Header(write.xid).encode() + write.message, b""
    yield Header(read.xid, writes=[room]).encode() + read.message, b""
    yield Header(read.xid, reply=[Segment(1, MIB, 0)]).encode() + read.message, b""
    ((at, length),) = write.placeable
    rest = write.message[:at] + write.message[at + length + -length % 4 :]
    data = [(at, Segment(3, length, len(rest)))]
    yield Header(write.xid, reads=data).encode() + rest, rest + bytes(length)
    yield Header(write.xid, NOMSG, [(0, Segment(4, len(rest), 0)), *data], [room], room).encode(), rest + bytes(length)
    yield Header(write.xid, NOMSG, [(0, Segment(4, len(write.message), 0))]).encode(), write.message
    yield Header(1).encode() + accepted_reply(1), b""
    yield Header(1, ERROR).encode(), b""


def rdma(world: World) -> Iterator[bytes]:
    return (message + BREAK + memory for message, memory in _sends(world))


def frames(world: World) -> Iterator[bytes]:
    connect = frame(Frame.CONNECT, PrivateData().encode())
    for message, memory in _sends(world):
        yield BREAK.join([connect, frame(Frame.SEND, message), *[frame(Frame.READ_RESPONSE, memory)] * bool(memory)])


SEEDS = {
    "records": records,
    "rpc": rpc,
    "gss": kerberos,
    "compound": compound,
    "handles": handles,
    "rdma": rdma,
    "frames": frames,
    "tls": tls,
}
