"""A TCP socket that keeps reading while it sends, so that a deep pipeline cannot deadlock."""

import contextlib
import random
import select
import socket
import struct

from support.client.constants import MIB
from support.client.rpc import PATIENCE, Disconnected


def _free_privileged_port(source: str) -> int:
    # In any order, so that tests side by side pick different ones.
    for port in random.sample(range(665, 1024), 1024 - 665):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((source, port))
            return port
    raise OSError(f"no privileged port is free on {source or 'this host'}")


class Stream:
    def __init__(self, address: tuple[str, int], source: str | None = None, is_privileged: bool = False) -> None:
        port = _free_privileged_port(source or "") if is_privileged else 0
        self.socket = socket.create_connection(address, PATIENCE, (source or "", port) if source or port else None)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self._incoming = bytearray()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                if self._poll(select.POLLIN | select.POLLOUT, PATIENCE) & select.POLLIN:
                    self._fill()
            except ConnectionError as error:
                raise Disconnected from error

    def wait(self, timeout: float) -> None:
        """Return once there is something to read; a time-out here loses nothing."""
        if not self._incoming:
            self._poll(select.POLLIN, timeout)

    def read(self, length: int) -> bytes:
        while len(self._incoming) < length:
            self._poll(select.POLLIN, PATIENCE)
            self._fill()
        data = bytes(memoryview(self._incoming)[:length])
        del self._incoming[:length]
        return data

    def read_some(self) -> bytes:
        return self.read(1) + self.read(len(self._incoming))

    def close(self) -> None:
        self.socket.close()

    def reset(self) -> None:
        """Close with a TCP reset, as a crashed peer would."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def _poll(self, events: int, timeout: float) -> int:
        poller = select.poll()
        poller.register(self.socket, events)
        if not (ready := poller.poll(timeout * 1000)):
            raise TimeoutError(f"the server was silent for {timeout} s")
        return ready[0][1]

    def _fill(self) -> None:
        try:
            data = self.socket.recv(MIB // 4)
        except ConnectionError as error:
            raise Disconnected from error
        if not data:
            raise Disconnected
        self._incoming += data
