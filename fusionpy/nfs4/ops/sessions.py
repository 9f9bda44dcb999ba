"""The operations that set up and end clients and sessions."""

import time

from fusionpy._native.nfs4 import sessions as native
from fusionpy._native.nfs4.calls import Call
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger
from fusionpy.nfs4 import protection
from fusionpy.nfs4.refusals import PORT_REMEDY
from fusionpy.nfs4.service import Service
from fusionpy.state.backchannel import Backchannel
from fusionpy.state.clients import Client, Session, qualified_owner
from fusionpy.xdr import sessions as wire
from fusionpy.xdr.constants import Channel, ExchangeFlag, SessionFlag, Status, Xprtsec
from fusionpy.xdr.status import NfsError

logger = throttled_logger(__name__)

MAX_SLOTS = 128
MAX_OPERATIONS = 64
# An RPC header with an empty credential, a COMPOUND header and SEQUENCE.
_SMALLEST_REQUEST = 40 + 12 + 36
_SMALLEST_RESPONSE = 24 + 12 + 44
_SEQUENCE_RANGE = 1 << 32


async def exchange_id(service: Service, call: Call, arguments: wire.ExchangeId) -> wire.ExchangeIdResult:
    # RFC 7862 section 14.1 adds a flag.
    valid_flags = ExchangeFlag.VALID_IN_CALL | (ExchangeFlag.FENCE_OPS if call.minor_version >= 2 else 0)
    if arguments.flags & ~valid_flags:
        raise NfsError(Status.INVAL)
    agreed = protection.agree(call, arguments.protection)
    xprtsec = Xprtsec(call.xprtsec)
    owner = qualified_owner(arguments.owner, xprtsec)
    identity = (owner, arguments.verifier, protection.principal_of(call))
    if arguments.flags & ExchangeFlag.UPDATE_CONFIRMED:
        client = service.clients.find_for_update(*identity)
        if not protection.speaks_for(client, call):
            raise NfsError(Status.PERM)
    else:
        address = service.address_of(call)
        _guard_name_by_port(service, call, owner)
        _warn_of_clone(service, owner, arguments.verifier, address)
        _guard_name(service, call, owner)
        client = service.clients.register(*identity, time.monotonic())
        client.address, client.xprtsec = address, xprtsec
        if not client.is_confirmed:
            client.protection = agreed
    return wire.ExchangeIdResult(
        client.id,
        client.next_sequence,
        ExchangeFlag.USE_NON_PNFS
        | ExchangeFlag.SUPPORTS_REFERRALS
        | (ExchangeFlag.CONFIRMED if client.is_confirmed else 0),
        protection.describe(client.protection),
        server_minor_id=0,
        server_major_id=service.identity,
        server_scope=service.identity,
        implementation=None,
    )


def _guard_name(service: Service, call: Call, owner: bytes) -> None:
    """Keep a Kerberos client's name for it: from others while it may reclaim, and from calls without integrity."""
    awaited = service.records.kerberos_name_of(owner) if owner in service.grace.awaited else b""
    if awaited and awaited != call.principal:
        logger.warning(
            '%s may not call itself "%s" until the grace period is over: %s may still reclaim under that name',
            service.address_of(call),
            printable(owner),
            printable(awaited),
        )
        raise NfsError(Status.CLID_INUSE)
    known = service.clients.confirmed_with(owner)
    # RFC 8881 section 2.4.3.
    if known and known.principal == call.principal and not protection.speaks_for(known, call):
        raise NfsError(Status.CLID_INUSE)


def _guard_name_by_port(service: Service, call: Call, owner: bytes) -> None:
    """Names are easy to guess, and whoever takes one ends its client's locks, or its chance to reclaim them."""
    if protection.principal_of(call) is not None:
        return
    known = service.clients.confirmed_with(owner)
    if known and isinstance(known.principal, int) and not service.clients.has_expired(known, time.monotonic()):
        status = Status.CLID_INUSE
    elif owner in service.grace.awaited and call.is_shut_out:
        # It may be the client itself, which Linux would give up for good at CLID_INUSE.
        status = Status.DELAY
    else:
        return
    logger.warning(
        '%s may not call itself "%s", since its port is not below 1024; %s',
        *(service.address_of(call), printable(owner), PORT_REMEDY),
    )
    raise NfsError(status)


def _warn_of_clone(service: Service, owner: bytes, verifier: bytes, address: str) -> None:
    """To the protocol a clone is the same machine after a reboot, so each wipes the other's state."""
    known = service.clients.confirmed_with(owner)
    if known is None or known.verifier == verifier or known.address == address:
        return
    if known.sessions and not service.clients.has_expired(known, time.monotonic()):
        logger.warning(
            '%s and %s both call themselves "%s", and will take away each other\'s opens and locks;'
            " give each machine its own host name, or its own nfs.nfs4_unique_id",
            known.address,
            address,
            printable(owner),
        )


def _find_client(service: Service, call: Call, client_id: int) -> Client:
    client = service.clients.find(client_id)
    if client.xprtsec != call.xprtsec:
        raise NfsError(Status.STALE_CLIENTID)
    return client


def _find_session(service: Service, call: Call, session_id: bytes) -> Session:
    session = service.clients.find_session(session_id)
    if session.client.xprtsec != call.xprtsec:
        raise NfsError(Status.BADSESSION)
    return session


async def create_session(service: Service, call: Call, arguments: wire.CreateSession) -> wire.CreateSessionResult:
    client = _find_client(service, call, arguments.client_id)
    if not client.is_confirmed and client.principal != protection.principal_of(call):
        raise NfsError(Status.CLID_INUSE)
    protection.require_own_credential(client, call)
    protection.require_own_port(client, call)
    if arguments.sequence == client.next_sequence:
        client.next_sequence = (client.next_sequence + 1) % _SEQUENCE_RANGE
        client.has_asked_for_session, client.last_session_result = True, None
    elif (arguments.sequence + 1) % _SEQUENCE_RANGE != client.next_sequence or not client.has_asked_for_session:
        raise NfsError(Status.SEQ_MISORDERED)
    # A failure changes nothing, so it is not cached: clients differ on whether it uses up the sequence number.
    if client.last_session_result is None:
        client.last_session_result = _add_session(service, call, client, arguments)
    result = client.last_session_result
    await service.records.written(client.owner)
    return result


def _add_session(
    service: Service, call: Call, client: Client, arguments: wire.CreateSession
) -> wire.CreateSessionResult:
    if arguments.flags & ~sum(SessionFlag):
        raise NfsError(Status.INVAL)
    fore, back = _grant(arguments.fore, service.clients.slots_on_offer), _grant(arguments.back, MAX_SLOTS)
    if fore.slots == 0:
        raise NfsError(Status.INVAL)
    backchannel = Backchannel(call.minor_version, back)
    backchannel.configure(arguments.callback_program, arguments.callback_security)
    session = service.clients.add_session(client, fore, backchannel, time.monotonic())
    session.published.bind(call.connection_id)
    # Never PERSIST: only changes of names are replayed after a restart, and Linux would give up its verifiers.
    flags = arguments.flags & SessionFlag.BACKCHANNEL
    if flags:
        service.callbacks.bind(session, call.connection_id)
    client.publish_flags()
    return wire.CreateSessionResult(session.id, arguments.sequence, flags, fore, back)


def _grant(asked: wire.ChannelLimits, slots_on_offer: int) -> wire.ChannelLimits:
    if asked.max_request < _SMALLEST_REQUEST or asked.max_response < _SMALLEST_RESPONSE:
        raise NfsError(Status.TOOSMALL)
    return wire.ChannelLimits(
        header_padding=0,
        max_request=min(asked.max_request, native.MAX_REQUEST),
        max_response=min(asked.max_response, native.MAX_RESPONSE),
        max_cached_response=min(asked.max_cached_response, native.MAX_CACHED_RESPONSE),
        max_operations=min(asked.max_operations, MAX_OPERATIONS),
        slots=min(asked.slots, MAX_SLOTS, slots_on_offer),
        rdma_read_depth=None,
    )


async def bind_connection(service: Service, call: Call, arguments: wire.Binding) -> wire.Binding:
    if not call.is_first:
        raise NfsError(Status.NOT_ONLY_OP)
    session = _find_session(service, call, arguments.session_id)
    protection.require_own_credential(session.client, call)
    if arguments.direction not in tuple(Channel):
        raise NfsError(Status.INVAL)
    session.published.bind(call.connection_id)
    if arguments.direction & Channel.BACK:
        service.callbacks.bind(session, call.connection_id)
    elif session.backchannel.unbind(call.connection_id):
        session.client.publish_flags()
    return wire.Binding(session.id, arguments.direction & Channel.BOTH, arguments.rdma_mode)


async def backchannel_control(service: Service, call: Call, arguments: wire.BackchannelControl) -> None:
    # Callbacks never use RPCSEC_GSS, so no handle names a context for them (RFC 8881 section 18.33.3).
    if any(isinstance(security, wire.GssAuth) for security in arguments.callback_security):
        raise NfsError(Status.NOENT)
    session = service.clients.find_session(call.slot[0] if call.slot else b"")
    session.backchannel.configure(arguments.callback_program, arguments.callback_security)
    session.client.publish_flags()


async def destroy_session(service: Service, call: Call, arguments: wire.DestroySession) -> None:
    session = _find_session(service, call, arguments.session_id)
    protection.require_own_credential(session.client, call)
    if call.slot and call.slot[0] == session.id and not call.is_last:
        raise NfsError(Status.NOT_ONLY_OP)
    if not session.published.is_bound(call.connection_id):
        raise NfsError(Status.CONN_NOT_BOUND_TO_SESSION)
    service.clients.remove_session(session)


async def destroy_client_id(service: Service, call: Call, arguments: wire.DestroyClientId) -> None:
    client = _find_client(service, call, arguments.client_id)
    protection.require_own_credential(client, call)
    protection.require_own_port(client, call)
    if client.sessions or client.has_state:
        raise NfsError(Status.CLIENTID_BUSY)
    service.clients.remove(client)
    await service.records.written(client.owner)


async def reclaim_complete(service: Service, call: Call, arguments: wire.ReclaimComplete) -> None:
    if arguments.one_file_system:
        # Only a file system that has migrated has a reclaim of its own.
        if not call.current.identity:
            raise NfsError(Status.NOFILEHANDLE)
        return
    client = service.client_of(call)
    if client.native.has_reclaimed:
        raise NfsError(Status.COMPLETE_ALREADY)
    client.native.finish_reclaim()
    service.records.add(client)
    service.grace.stop_waiting_for(client)
    await service.records.written(client.owner)
