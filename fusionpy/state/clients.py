"""Clients, their sessions and their leases (RFC 8881 sections 2.4, 2.10 and 8.3)."""

import secrets
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fusionpy._native.nfs4.references import ClientRef
from fusionpy._native.nfs4.sessions import PublishedSession
from fusionpy.logs import throttled_logger
from fusionpy.state.backchannel import Backchannel
from fusionpy.xdr.constants import Op, SequenceFlag, Status, Xprtsec
from fusionpy.xdr.sessions import ChannelLimits, CreateSessionResult
from fusionpy.xdr.status import NfsError

logger = throttled_logger(__name__)

MAX_CLIENTS = 4096
MAX_SESSIONS_PER_CLIENT = 16
MAX_SLOTS = 1 << 17
MAX_STATES_PER_CLIENT = 1 << 20
# How long a silent client keeps state that nobody else wants.
COURTESY_SECONDS = 24 * 3600

# A Kerberos name, or the uid that an AUTH_SYS call claims. None if any program could have made that claim.
Principal = bytes | int | None

_OWNER_PREFIXES = {xprtsec: f"{xprtsec.name.lower()}:".encode() for xprtsec in Xprtsec}


def qualified_owner(owner: bytes, xprtsec: Xprtsec) -> bytes:
    """A machine is a separate client under each transport security, and cannot name itself as under another.

    Linux would otherwise take its mounts for one client's, and carry them all on the first one's connection.
    """
    is_plain = xprtsec is Xprtsec.NONE and not owner.startswith(tuple(_OWNER_PREFIXES.values()))
    return owner if is_plain else _OWNER_PREFIXES[xprtsec] + owner


@dataclass(frozen=True, slots=True)
class Protection:
    """SP4_MACH_CRED: the operations that only the machine may send, and those that it may send for any user."""

    enforced: frozenset[int]
    allowed: frozenset[int]


class Addressed(Protocol):
    @property
    def address(self) -> str: ...


@dataclass(eq=False, slots=True, weakref_slot=True)
class Session:
    id: bytes
    client: "Client"
    published: PublishedSession
    backchannel: Backchannel
    slots: int


@dataclass(eq=False, slots=True)
class Client:
    id: int
    owner: bytes
    verifier: bytes
    principal: Principal
    heard_at: float
    address: str = ""
    # That of all its connections. To any other it does not exist.
    xprtsec: Xprtsec = Xprtsec.NONE
    protection: Protection | None = None
    is_confirmed: bool = False
    # CREATE_SESSION's own replay cache of one slot.
    next_sequence: int = 1
    has_asked_for_session: bool = False
    last_session_result: CreateSessionResult | None = None
    sessions: dict[bytes, Session] = field(default_factory=dict)
    queued_recalls_due_at: float = 0.0
    # Its opens, delegations and lock stateids are there.
    native: ClientRef = field(init=False)

    def __post_init__(self) -> None:
        self.native = ClientRef(self.id, self.owner)

    @property
    def has_state(self) -> bool:
        return self.native.counts.stateids > 0

    @property
    def has_revoked_state(self) -> bool:
        """Until it frees that, it may believe that it still holds it."""
        counts = self.native.counts
        return bool(counts.revoked_delegations or counts.revoked_by_administrator)

    @property
    def renewed_at(self) -> float:
        return max([self.heard_at, *(session.published.renewed_at for session in self.sessions.values())])

    @property
    def kerberos_name(self) -> bytes:
        return self.principal if isinstance(self.principal, bytes) else b""

    @property
    def is_spare(self) -> bool:
        """Whether it gives way in a full table, which any user's program could otherwise keep full."""
        return not self.is_confirmed or (self.principal is None and not self.has_state)

    def connection_ids(self) -> set[int]:
        return {number for session in self.sessions.values() for number in session.published.connection_ids()}

    def addresses(self, peers: Mapping[int, Addressed]) -> set[str]:
        """`peers` is by connection id."""
        return {self.address, *(peers[number].address for number in self.connection_ids() if number in peers)}

    def refusal(self, limit: int, things: str, remedy: str) -> NfsError:
        """Its users see "No space left on device", so the log must say what ran out."""
        logger.warning("%s has reached its limit of %d %s; %s", self.address, limit, things, remedy)
        return NfsError(Status.NOSPC)

    def publish_flags(self) -> None:
        """Call after any change to what SEQUENCE reports. Linux reacts to every reply that has a flag."""
        has_path = any(session.backchannel.is_up for session in self.sessions.values())
        self.native.set_backchannel(has_path)
        counts = self.native.counts
        for session in self.sessions.values():
            flags = SequenceFlag.RECALLABLE_STATE_REVOKED if counts.revoked_delegations else 0
            flags |= SequenceFlag.ADMIN_STATE_REVOKED if counts.revoked_by_administrator else 0
            if session.backchannel.is_down:
                flags |= SequenceFlag.SESSION_CALLBACK_PATH_DOWN | (0 if has_path else SequenceFlag.CALLBACK_PATH_DOWN)
            if session.backchannel.is_faulty:
                flags |= SequenceFlag.BACKCHANNEL_FAULT
            session.published.set_status_flags(flags)


class ClientTable:
    def __init__(self, lease_seconds: int, boot_count: int) -> None:
        self.lease_seconds = lease_seconds
        self.on_confirmed: Callable[[Client], None] = lambda client: None
        # The first releases the client's state.
        self.on_removing_confirmed: Callable[[Client], None] = lambda client: None
        self.on_confirmed_removed: Callable[[Client], None] = lambda client: None
        self._boot_count = boot_count % 2**32
        self._slots_granted = 0
        self._by_id: dict[int, Client] = {}
        self._confirmed: dict[bytes, Client] = {}
        self._unconfirmed: dict[bytes, Client] = {}
        self._sessions: dict[bytes, Session] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Client]:
        return iter(list(self._by_id.values()))

    def find(self, client_id: int, missing: Status = Status.STALE_CLIENTID) -> Client:
        client = self._by_id.get(client_id)
        if client is None:
            raise NfsError(missing)
        return client

    def confirmed_with(self, owner: bytes) -> Client | None:
        return self._confirmed.get(owner)

    def find_session(self, session_id: bytes) -> Session:
        session = self._sessions.get(session_id)
        if session is None:
            raise NfsError(Status.BADSESSION)
        return session

    @property
    def slots_on_offer(self) -> int:
        """Fewer as the total nears its bound, which bounds the replay cache's memory."""
        return max(1, (MAX_SLOTS - self._slots_granted) // 64)

    def has_expired(self, client: Client, now: float) -> bool:
        return now - client.renewed_at > self.lease_seconds

    def find_for_update(self, owner: bytes, verifier: bytes, principal: Principal) -> Client:
        client = self._confirmed.get(owner)
        if client is None:
            raise NfsError(Status.NOENT)
        if client.principal != principal:
            raise NfsError(Status.PERM)
        if client.verifier != verifier:
            raise NfsError(Status.NOT_SAME)
        return client

    def register(self, owner: bytes, verifier: bytes, principal: Principal, now: float) -> Client:
        """The cases of RFC 8881 section 18.35.4. A rebooted client's old state lasts until it confirms."""
        known = self._confirmed.get(owner)
        # A name that was taken with no proof is not kept from a machine that has some.
        if known and known.principal not in (principal, None):
            if (known.has_state or known.sessions) and not self.has_expired(known, now):
                raise NfsError(Status.CLID_INUSE)
            self.remove(known)
        elif known and known.verifier == verifier:
            return known
        if waiting := self._unconfirmed.get(owner):
            if principal is None and isinstance(waiting.principal, int):
                raise NfsError(Status.CLID_INUSE)
            self.remove(waiting)
        self._make_room(now)
        client = Client(self._new_id(), owner, verifier, principal, heard_at=now)
        self._by_id[client.id] = self._unconfirmed[owner] = client
        return client

    def add_session(self, client: Client, limits: ChannelLimits, backchannel: Backchannel, now: float) -> Session:
        """The first session confirms the client."""
        if len(client.sessions) >= MAX_SESSIONS_PER_CLIENT:
            raise client.refusal(MAX_SESSIONS_PER_CLIENT, "sessions", "restart its NFS client")
        if not client.is_confirmed:
            if client.owner in self._confirmed:
                self.remove(self._confirmed[client.owner])
            self._confirmed[client.owner] = self._unconfirmed.pop(client.owner)
            client.is_confirmed = True
            self.on_confirmed(client)
        client.heard_at = now
        session_id = struct.pack(">Q", client.id) + secrets.token_bytes(8)
        published = PublishedSession(session_id, client.native, limits, client.xprtsec)
        session = Session(session_id, client, published, backchannel, limits.slots)
        if protection := client.protection:
            needs_binding = Op.BIND_CONN_TO_SESSION in protection.enforced
            session.published.protect(client.kerberos_name, protection.allowed, needs_binding)
        self._slots_granted += session.slots
        self._sessions[session_id] = client.sessions[session_id] = session
        return session

    def remove_session(self, session: Session) -> None:
        session.client.heard_at = session.client.renewed_at
        session.published.withdraw()
        self._slots_granted -= session.slots
        del self._sessions[session.id], session.client.sessions[session.id]
        session.client.publish_flags()

    def remove(self, client: Client) -> None:
        client.native.end()
        if client.is_confirmed:
            self.on_removing_confirmed(client)
        for session in list(client.sessions.values()):
            self.remove_session(session)
        del self._by_id[client.id]
        del (self._confirmed if client.is_confirmed else self._unconfirmed)[client.owner]
        if client.is_confirmed:
            self.on_confirmed_removed(client)

    def remove_expired(self, rivals: set[Client], now: float) -> bool:
        """Settle a conflict with these clients' state. Return whether none of them is left."""
        expired = {client for client in rivals if self.has_expired(client, now)}
        if expired != rivals:
            return False
        for client in expired:
            self.remove(client)
        return True

    def sweep(self, now: float) -> None:
        for client in self:
            timeout = self.lease_seconds + (COURTESY_SECONDS if client.has_state else 0)
            if now - client.renewed_at > timeout:
                self.remove(client)

    def _new_id(self) -> int:
        """The boot count keeps ids from repeating. The rest is random: an id is enough to join a client."""
        while (client_id := self._boot_count << 32 | secrets.randbits(32)) in self._by_id:
            pass
        return client_id

    def _make_room(self, now: float) -> None:
        if len(self._by_id) < MAX_CLIENTS:
            return
        spare = [client for client in self if client.is_spare or self.has_expired(client, now)]
        if not spare:
            logger.warning("new clients must wait: the server has reached its limit of %d", MAX_CLIENTS)
            raise NfsError(Status.DELAY)
        self.remove(min(spare, key=lambda client: (client.is_confirmed, client.renewed_at)))
