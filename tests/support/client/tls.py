"""RPC over TLS (RFC 9289)."""

import contextlib
import ctypes
import ssl

from support.client.rpc import NO_AUTHENTICATION, PATIENCE, Call, Connection, Disconnected, make_call, read_reply_header
from support.client.stream import Stream
from support.client.tcp import TcpConnection
from support.client.xdr import Reader, u32

AUTH_TLS = u32(7, 0)
_RECORD_BYTES = 1 << 14
_UPDATE_REQUESTED = 1


def probe(**options: object) -> Call:
    return make_call(**{"credential": AUTH_TLS, "verifier": NO_AUTHENTICATION} | options)


def ask_for_tls(connection: Connection) -> None:
    """Raises RpcError."""

    def check_verifier(flavor: int, body: bytes) -> None:
        assert (flavor, body) == (0, b"STARTTLS")

    def unseal(reply: Reader) -> None:
        read_reply_header(reply, check_verifier)
        reply.finish()

    call = probe()
    connection.send(call)
    connection.wait(call.xid, unseal=unseal)


class TlsStream:
    """Takes the place of a Stream, once the server has said STARTTLS. An alert is raised as Disconnected."""

    def __init__(self, wire: Stream, context: ssl.SSLContext) -> None:
        self.wire, self.socket, self.close, self.reset = wire, wire.socket, wire.close, wire.reset
        self._arrived, self._to_send, self._incoming = ssl.MemoryBIO(), ssl.MemoryBIO(), bytearray()
        self.session = context.wrap_bio(self._arrived, self._to_send, server_hostname=wire.socket.getpeername()[0])

    def hello(self) -> bytes:
        """The first message, which is then the caller's to send."""
        with contextlib.suppress(ssl.SSLWantReadError):
            self.session.do_handshake()
        return self._to_send.read()

    def shake_hands(self) -> None:
        while True:
            try:
                return self.session.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self.wire.send(self._to_send.read())
            self._arrived.write(self.wire.read_some())

    def sealed(self, data: bytes, record_size: int = _RECORD_BYTES) -> bytes:
        for start in range(0, len(data), record_size):
            self.session.write(data[start : start + record_size])
        return self._to_send.read()

    def send(self, data: bytes) -> None:
        self.wire.send(self.sealed(data))

    def update_keys(self) -> None:
        """Both ends', with the next data. Python has no call for this, so it goes to the library."""
        # In CPython's _SSLSocket the SSL pointer follows the object's header and one member.
        address = id(self.session._sslobj) + object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p)
        assert ctypes.CDLL("libssl.so.3").SSL_key_update(ctypes.c_void_p.from_address(address), _UPDATE_REQUESTED) == 1
        self.session.do_handshake()

    def wait(self, timeout: float = PATIENCE) -> None:
        if not self._incoming and not self._decrypt():
            self.wire.wait(timeout)

    def read(self, length: int) -> bytes:
        while len(self._incoming) < length:
            if not self._decrypt():
                self._arrived.write(self.wire.read_some())
        data = bytes(memoryview(self._incoming)[:length])
        del self._incoming[:length]
        return data

    def _decrypt(self) -> bool:
        """One record, if all of it is here."""
        try:
            data = self.session.read(_RECORD_BYTES)
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise Disconnected(error.reason) from error
        if not data:
            raise Disconnected("CLOSE_NOTIFY")
        self._incoming += data
        return True


def start_tls(connection: TcpConnection, context: ssl.SSLContext) -> TcpConnection:
    """If that fails, the connection is closed."""
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(connection)
        ask_for_tls(connection)
        connection.stream = TlsStream(connection.stream, context)
        connection.stream.shake_hands()
        on_failure.pop_all()
    return connection
