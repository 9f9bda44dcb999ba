"""Accepts connections on the front end and hands those it admits to the protocol threads."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from fusionpy._native.transport import soft, tcp, verbs_devices
from fusionpy._native.transport.verbs_devices import OpenDevice, QueuePairError
from fusionpy._native.transport.verbs_listener import VerbsListener
from fusionpy.logs import throttled_logger
from fusionpy.rpc.admission import parse_address
from fusionpy.rpc.arrivals import Arrival
from fusionpy.rpc.certificates import Identity
from fusionpy.xdr.constants import Xprtsec

logger = throttled_logger(__name__)

NO_DEVICE = (errno.ENODEV, errno.ENOENT, errno.EADDRNOTAVAIL)
_BACKLOG = 1024
_ACCEPTS_PER_TURN = 32
_PAUSE_SECONDS = 0.1
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_SOCKET_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # A workstation that is switched off sends no FIN.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 20),
)


class Transport(Enum):
    TCP = "TCP"
    RDMA = "RDMA"
    SOFT = "Soft fabric"


@dataclass(frozen=True)
class Endpoint:
    transport: Transport
    address: str
    port: int
    devices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{bracketed(self.address)}:{self.port}"


@dataclass(frozen=True)
class Peer:
    transport: Transport
    address: str
    # The server's end, and the name of its RDMA device.
    local_address: str
    device: str | None = None
    xprtsec: Xprtsec = Xprtsec.NONE
    certificate: Identity | None = None


class RdmaPath(NamedTuple):
    """The server's end of an RDMA connection."""

    local_address: str
    device: OpenDevice


def locate(address: str) -> tuple[OpenDevice, int] | None:
    """The RDMA device and port that have one of the host's addresses."""
    try:
        with contextlib.closing(VerbsListener(address, 0)) as probe:
            return probe.place
    except OSError as error:
        if error.errno in NO_DEVICE:
            return None
        raise


def bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


class Listeners:
    def __init__(self, peers: dict[int, Peer], receive: Callable[[Arrival], None]) -> None:
        self._receive = receive
        self._accepters: dict[socket.socket | VerbsListener, Callable[[], bool]] = {}
        # What listens now. It is changed in place as RDMA devices and their addresses come and go.
        self.endpoints: list[Endpoint] = []
        # By bound address, why a device that has it cannot serve it.
        self.rdma_problems: dict[str, list[str]] = {}
        # By bound address.
        self.verbs: dict[str, VerbsListener] = {}
        # Set when the RDMA devices are worth a look.
        self.rdma_news = asyncio.Event()
        # By connection id.
        self.peers = peers
        self.rdma_paths: dict[int, RdmaPath] = {}

    def listen(self, transport: Transport, address: str, port: int) -> Endpoint:
        """Waits. Raises OSError. Nothing is accepted before `start`."""
        if transport is Transport.RDMA:
            endpoint = self._add_verbs(address, *_open_verbs(address, port))
        else:
            family, *_, where = socket.getaddrinfo(address, port, flags=socket.AI_NUMERICHOST)[0]
            stream = socket.create_server(where, family=family, backlog=_BACKLOG)
            stream.setblocking(False)
            self._accepters[stream] = lambda: self._accept_stream(stream, transport)
            endpoint = Endpoint(transport, address, stream.getsockname()[1])
        self.endpoints.append(endpoint)
        return endpoint

    def offer_rdma(self, address: str, verbs: VerbsListener, devices: Sequence[OpenDevice]) -> None:
        """After `start`: take up a new listener, or note the devices that a wildcard has now."""
        endpoint = self._add_verbs(address, verbs, devices)
        if endpoint not in self.endpoints:
            self._drop_rdma_endpoint(address)
            self.endpoints.append(endpoint)
            self._resume(verbs)
            logger.info("RDMA: listening on %s (%s)", endpoint, ", ".join(endpoint.devices))

    def withdraw_rdma(self, address: str, cause: str) -> None:
        self._close(self.verbs.pop(address))
        self._drop_rdma_endpoint(address)
        logger.warning("RDMA: not listening on %s for now: %s", address, cause)

    def start(self) -> None:
        for listener in self._accepters:
            self._resume(listener)

    def close(self) -> None:
        for listener in list(self._accepters):
            self._close(listener)
        self.verbs.clear()

    def forget(self, connection_id: int) -> None:
        self.peers.pop(connection_id, None)
        self.rdma_paths.pop(connection_id, None)

    def _add_verbs(self, address: str, verbs: VerbsListener, devices: Sequence[OpenDevice]) -> Endpoint:
        self.verbs[address] = verbs
        self._accepters[verbs] = lambda: self._accept_verbs(verbs, address)
        return Endpoint(Transport.RDMA, address, verbs.port, tuple(device.name for device in devices))

    def _drop_rdma_endpoint(self, address: str) -> None:
        self.endpoints[:] = [
            each for each in self.endpoints if each.transport is not Transport.RDMA or each.address != address
        ]

    def _close(self, listener: socket.socket | VerbsListener) -> None:
        asyncio.get_running_loop().remove_reader(listener.fileno())
        del self._accepters[listener]
        listener.close()

    def _resume(self, listener: socket.socket | VerbsListener) -> None:
        if listener in self._accepters:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept_some, listener)

    def _pause(self, listener: socket.socket | VerbsListener, cause: str) -> None:
        logger.warning("new connections must wait: %s", cause)
        loop = asyncio.get_running_loop()
        loop.remove_reader(listener.fileno())
        loop.call_later(_PAUSE_SECONDS, self._resume, listener)

    def _accept_some(self, listener: socket.socket | VerbsListener) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                if not self._accepters[listener]():
                    return
            except OSError as error:
                cause = os.strerror(error.errno or errno.EIO)
                if error.errno in _OUT_OF_RESOURCES:
                    self._pause(listener, cause)
                else:
                    logger.warning("a connection failed as it arrived: %s", cause)
                return

    def _accept_stream(self, listener: socket.socket, transport: Transport) -> bool:
        try:
            stream, (address, port, *_) = listener.accept()
        except BlockingIOError:
            return False

        def let_in() -> None:
            stream.setblocking(False)
            for option in _SOCKET_OPTIONS:
                stream.setsockopt(*option)
            adopt = tcp.adopt if transport is Transport.TCP else soft.adopt
            peer = Peer(transport, address, stream.getsockname()[0])
            self.peers[adopt(stream.fileno(), address, port)] = peer
            stream.detach()

        self._receive(Arrival(address, let_in, stream.close))
        return True

    def _accept_verbs(self, listener: VerbsListener, bound: str) -> bool:
        try:
            request = listener.accept()
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            self.withdraw_rdma(bound, str(error.strerror))
            self.rdma_news.set()
            return False
        if request is None:
            return False

        def let_in() -> None:
            connection_id = request.adopt()
            self.peers[connection_id] = Peer(
                Transport.RDMA, request.address, request.local_address, request.device.name
            )
            self.rdma_paths[connection_id] = RdmaPath(request.local_address, request.device)

        self._receive(Arrival(request.address, let_in, request.close))
        return True


def _open_verbs(address: str, port: int) -> tuple[VerbsListener, list[OpenDevice]]:
    with contextlib.ExitStack() as on_failure:
        verbs = on_failure.enter_context(contextlib.closing(VerbsListener(address, port)))
        own = [verbs.place[0]] if verbs.place else []
        devices = verbs_devices.present() if parse_address(address).is_unspecified else own
        if not devices:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        refusals = []
        for device in devices:
            try:
                device.register()
            except QueuePairError as refusal:
                refusals.append(refusal)
        # A wildcard serves on the others. The keeper logs those that it lacks.
        if not (devices := [device for device in devices if device.is_registered]):
            raise refusals[0]
        verbs.listen()
        on_failure.pop_all()
    return verbs, devices
