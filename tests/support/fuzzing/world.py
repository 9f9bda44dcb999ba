"""What an input needs to get past the server's checks: a session, handles, stateids, a ticket and a certificate.

They differ from run to run, so inputs hold placeholders of the same length, which are filled in on the way out.
"""

import contextlib
import shutil
from pathlib import Path

from support.attempts import Place
from support.certificates import Authority
from support.client.gss import Context, Principal
from support.client.nfs import Client
from support.client.rpc import ALICE, Disconnected, RpcError
from support.client.tcp import TcpConnection
from support.client.tls import start_tls
from support.client.xdr import u32, u64

TCP_ADDRESS, SOFT_ADDRESS = ("127.0.0.1", 2049), ("127.0.0.1", 20050)
# Each has a slot of its own, so no input has to know what came before it.
INPUTS_PER_RENEWAL = 60


class World:
    def __init__(
        self, export: Path, handle_key: bytes, principal: Principal, authority: Authority, has_tls: bool
    ) -> None:
        self.export, self.handle_key = export, handle_key
        self.authority, self.certificate = authority, authority.issue("ws1", "ws1.test", usages=["1.3.6.1.5.5.7.3.33"])
        self._principal = principal
        # A session serves only connections of its own kind.
        self._tls = authority.client(self.certificate) if has_tls else None
        self.client = Client(self._connect, ALICE)
        self._context: Context | None = None
        self.renew()

    def renew(self) -> None:
        """Undo what inputs have done. The client reboots, which drops its state."""
        client = self.client
        self._end_context()
        client.reconnect()
        client.verifier = u64(int.from_bytes(client.verifier) + 1 & 2**64 - 1)
        client.establish(backchannel=True)
        client.callbacks.received.clear()
        self.export.chmod(0o777)
        for entry in self.export.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        self.places = [Place(client, self.export / str(index), False, bool(index)) for index in range(2)]
        self._slot = 0
        values = {"session": client.session.id, "client": u64(client.clientid)}
        for number, place in enumerate(self.places):
            values |= {f"{number}{name}": handle for name, handle in place.handles.items()}
            values |= {f"{number}state{index}": stateid.other for index, stateid in enumerate(place.stateids)}
        self._values = {f"<{name}>".encode().ljust(len(value), b"_"): value for name, value in values.items()}

    def begin_input(self, must_be_fresh: bool) -> None:
        if self._slot == INPUTS_PER_RENEWAL or (must_be_fresh and self._slot):
            self.renew()
        self._slot += 1

    @property
    def context(self) -> Context:
        if self._context is None:
            with TcpConnection(TCP_ADDRESS) as connection:
                self._context = self._principal.new_context(connection)
        return self._context

    def first_token(self) -> bytes:
        return Context(self._principal).step()

    def with_placeholders(self, data: bytes) -> bytes:
        for placeholder, value in self._values.items():
            data = data.replace(value, placeholder)
        return data

    def filled_in(self, data: bytes) -> bytes:
        for placeholder, value in self._values.items():
            data = data.replace(placeholder, value)
        session = self.client.session.id
        for number in (1, 2):
            data = data.replace(session + u32(number, 0), session + u32(number, self._slot))
        return data

    def leave(self) -> None:
        self._end_context()
        with self._connect() as connection:
            self.client.leave(connection)

    def _connect(self) -> TcpConnection:
        connection = TcpConnection(TCP_ADDRESS)
        return start_tls(connection, self._tls) if self._tls else connection

    def _end_context(self) -> None:
        """An input may have ended it already, or moved its window."""
        context, self._context = self._context, None
        if context:
            with TcpConnection(TCP_ADDRESS) as connection, contextlib.suppress(Disconnected, RpcError):
                context.destroy(connection)
