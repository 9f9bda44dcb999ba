"""The ways of turning an input into traffic. A call that gets neither a reply nor a hang-up is a finding."""

import contextlib
import ctypes
import socket
import ssl
import time
from collections.abc import Iterable, Iterator
from enum import IntEnum

from gssapi import raw

from fusionpy._native.transport import threads
from support.client import gss, ops
from support.client.compound import make_request
from support.client.constants import MIB, Op
from support.client.rdma_wire import Header, PrivateData
from support.client.rpc import ALICE, BOB, CALL, PATIENCE, ROOT, Call, Disconnected, Unauthenticated, make_call
from support.client.soft_fabric import Frame, SoftFabric, frame
from support.client.stream import Stream
from support.client.tcp import TcpConnection, record
from support.client.tls import TlsStream, ask_for_tls
from support.client.xdr import opaque, u32
from support.fuzzing.world import SOFT_ADDRESS, TCP_ADDRESS, World

# Separates the pieces of a stream, and a Send from the memory that its chunks refer to.
BREAK = b"<break>_"
USERS = (ALICE, ROOT, BOB, Unauthenticated(0, 0))
_MOST_PIECES = 8
_GLANCE_SECONDS = 0.002
_sodium = ctypes.CDLL("libsodium.so")


class Stage(IntEnum):
    """What a Kerberos input stands for. The rest of its call is valid."""

    OPERATIONS = 0
    CREDENTIAL = 1
    PROTECTED_BODY = 2
    CHANGES_TO_BODY = 3
    CHANGES_TO_TICKET = 4


class TlsStage(IntEnum):
    """What a TLS input stands for. All before it is valid."""

    HANDSHAKE = 0
    CHANGES_TO_HELLO = 1
    CHANGES_TO_CERTIFICATE = 2
    PLAINTEXT = 3
    CHANGES_TO_RECORDS = 4


def is_server_busy() -> bool:
    counters = threads.counters()
    return bool(counters["requests"] or counters["buffers"])


def _changed(valid: bytes, changes: bytes) -> bytes:
    """Each word flips bits in one byte, or cuts the end off."""
    result = bytearray(valid)
    for start in range(0, len(changes) - 3, 4):
        at = int.from_bytes(changes[start + 1 : start + 3]) % len(result)
        result[at] ^= changes[start + 3]
        if changes[start] == 1:
            del result[at + 1 :]
    return bytes(result)


class Targets:
    """A method for each target. Those that take options have them in the input's first word."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._fabric: SoftFabric | None = None

    def records(self, data: bytes) -> None:
        self._pour(TCP_ADDRESS, data)

    def frames(self, data: bytes) -> None:
        self._pour(SOFT_ADDRESS, data)

    def rpc(self, data: bytes) -> None:
        """A call from its RPC version on."""
        self._call(u32(1, CALL) + self._world.filled_in(data.ljust(4, b"\0")))

    def compound(self, data: bytes) -> None:
        """Options: the user; the minor version and caching; whether it is sent twice; the count of operations."""
        user, style, repeats, count = data[:4].ljust(4, b"\0")
        arguments = self._arguments(count, data[4:], 2 - style % 2, bool(style & 2))
        for _ in range(1 + repeats % 2):
            self._call(make_call(1, arguments, credential=USERS[user % len(USERS)].credential()).message)

    def handles(self, data: bytes) -> None:
        """Options: whether the handle gets a valid MAC. The rest is changes to a real handle, or else a whole one."""
        is_signed, is_whole, which, _ = data[:4].ljust(4, b"\0")
        real = list(self._world.places[0].handles.values())
        handle = data[4:] if is_whole % 2 else _changed(real[which % len(real)][:-16], data[4:])
        if is_signed % 2:
            mac = ctypes.create_string_buffer(16)
            _sodium.crypto_shorthash_siphashx24(mac, handle, ctypes.c_ulonglong(len(handle)), self._world.handle_key)
            handle += mac.raw
        uses = [ops.putfh(handle), ops.getattr("type", "filehandle"), ops.access(), ops.lookupp(), ops.getfh()]
        self.compound(bytes([1, 0, 0, len(uses)]) + encoded(uses))

    def gss(self, data: bytes) -> None:
        """Options: the stage, the service, how far the sequence number jumps, and the count of operations."""
        stage, service, jump, count = data[:4].ljust(4, b"\0")
        stage, rest, context = stage % len(Stage), data[4:], self._world.context
        if stage == Stage.CHANGES_TO_TICKET:
            self._call(gss.token_call(_changed(self._world.first_token(), rest)).message)
            return
        context.service = 1 + service % 3
        sequence = next(context.sequences) + (jump << 24 if jump > 250 else jump * 8)
        is_plain = stage == Stage.OPERATIONS
        arguments = self._arguments(count, rest) if is_plain else self._arguments(1, u32(Op.PUTROOTFH))
        body = context.protect(sequence, arguments)
        if stage == Stage.CREDENTIAL:
            credential = opaque(rest.replace(b"<context>".ljust(len(context.handle), b"_"), context.handle))
            header = make_call(count % 2).message[: gss.HEADER_BYTES] + u32(gss.RPCSEC_GSS) + credential
            self._call(header + u32(gss.RPCSEC_GSS) + opaque(raw.get_mic(context.gss, header)) + body)
            return
        if not is_plain:
            body = rest if stage == Stage.PROTECTED_BODY else _changed(body, rest)
        self._call(context.seal(make_call(1), sequence, body=body).message)

    def tls(self, data: bytes) -> None:
        """Options: the stage, and the size of the records, if not the largest."""
        stage, size, _, _ = data[:4].ljust(4, b"\0")
        stage, rest = stage % len(TlsStage), data[4:]
        context = self._tls_context(rest if stage == TlsStage.CHANGES_TO_CERTIFICATE else b"")
        with TcpConnection(TCP_ADDRESS) as connection, contextlib.suppress(Disconnected, ConnectionError):
            ask_for_tls(connection)
            stream = TlsStream(connection.stream, context)
            if stage == TlsStage.HANDSHAKE:
                pieces = rest.split(BREAK, _MOST_PIECES)
            elif stage == TlsStage.CHANGES_TO_HELLO:
                pieces = [_changed(stream.hello(), rest)]
            else:
                stream.shake_hands()
                calls = rest if stage == TlsStage.PLAINTEXT else record(make_call().message) * 3
                pieces = [stream.sealed(piece, size or 1 << 14) for piece in self._pieces(calls)]
            self._trickle(stream.wire, [_changed(pieces[0], rest)] if stage == TlsStage.CHANGES_TO_RECORDS else pieces)

    def rdma(self, data: bytes) -> None:
        """A Send, then the memory that any key reads. A valid call follows, since not every Send has an answer."""
        message, _, memory = self._world.filled_in(data).partition(BREAK)
        fabric = self._fabric = self._fabric or SoftFabric(SOFT_ADDRESS, PrivateData().encode())
        ping = make_call()
        try:
            fabric.stream.send(frame(Frame.SEND, message) + frame(Frame.SEND, Header(ping.xid).encode() + ping.message))
            while self._take_frame(memory, PATIENCE)[:4] != u32(ping.xid):
                pass
            for _ in self._while_busy():
                with contextlib.suppress(TimeoutError):
                    self._take_frame(memory, _GLANCE_SECONDS)
        except Disconnected:
            self.close()

    def settle(self) -> None:
        """No input may leave a request or a buffer in use."""
        for _ in self._while_busy():
            time.sleep(0.0001)

    def close(self) -> None:
        if self._fabric:
            self._fabric.close()
            self._fabric = None

    def _arguments(self, count: int, operations: bytes, minor_version: int = 2, cache: bool = False) -> bytes:
        start = encoded([ops.sequence(self._world.client.session.id, 1, 0, cache)])
        return self._world.filled_in(opaque(b"") + u32(minor_version, 1 + count) + start + operations)

    def _call(self, message: bytes) -> None:
        call, client = Call(int.from_bytes(message[:4]), message), self._world.client
        # A callback may be for any program that an input has named.
        client.connection.on_call = self._answer_callback
        try:
            client.connection.send(call)
            client.connection.wait(call.xid, unseal=lambda reply: reply)
        except Disconnected:
            client.reconnect()

    def _answer_callback(self, message: bytes) -> bytes | None:
        self._world.client.callbacks.program = int.from_bytes(message[12:16])
        try:
            return self._world.client.callbacks(message)
        finally:
            self._world.client.callbacks.program = ops.CALLBACK_PROGRAM

    def _tls_context(self, changes: bytes) -> ssl.SSLContext:
        """With the client's certificate so changed or, if the client itself cannot load that, with none."""
        own = self._world.certificate
        shown = own._replace(certificate=own.certificate.with_name("changed.pem"))
        valid = ssl.PEM_cert_to_DER_cert(own.certificate.read_text())
        shown.certificate.write_text(ssl.DER_cert_to_PEM_cert(_changed(valid, changes)))
        try:
            return self._world.authority.client(shown)
        except ssl.SSLError:
            return self._world.authority.client()

    def _pieces(self, data: bytes) -> list[bytes]:
        return self._world.filled_in(data).split(BREAK, _MOST_PIECES)

    def _pour(self, address: tuple[str, int], data: bytes) -> None:
        """On a new connection."""
        with contextlib.closing(Stream(address)) as stream, contextlib.suppress(Disconnected, ConnectionError):
            # The front end answers this, so it has accepted the connection by then.
            self._call(make_request([ops.destroy_clientid(0)], ROOT.credential(), 2).call.message)
            self._trickle(stream, self._pieces(data))

    def _trickle(self, stream: Stream, pieces: Iterable[bytes]) -> None:
        """The server reads each piece before the next comes. Raises Disconnected in the end."""
        for piece in pieces:
            stream.send(piece)
            # The one protocol thread takes a turn to read, and another to send.
            for _ in range(2):
                self._call(make_call().message)
        with contextlib.suppress(OSError):
            stream.socket.shutdown(socket.SHUT_WR)
        while True:
            stream.read(MIB)

    def _take_frame(self, memory: bytes, timeout: float) -> bytes:
        """Return it if it is a Send."""
        stream = self._fabric.stream
        stream.wait(timeout)
        kind, _, length, offset = self._fabric.read_frame_header()
        if kind == Frame.READ_REQUEST:
            stream.send(frame(Frame.READ_RESPONSE, memory[offset : offset + length].ljust(length, b"\0")))
            return b""
        payload = stream.read(length)
        return b"" if kind == Frame.WRITE else payload

    def _while_busy(self) -> Iterator[None]:
        deadline = time.monotonic() + PATIENCE
        while is_server_busy():
            assert time.monotonic() < deadline, f"the server still holds {threads.counters()}"
            yield


def encoded(operations: Iterable[ops.Operation]) -> bytes:
    return b"".join(u32(operation.code) + operation.arguments for operation in operations)
