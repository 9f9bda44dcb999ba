"""Sessions: SEQUENCE, the replay cache, lease times and connection bindings."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy

cimport wire
from fusionpy._native.nfs4.arguments cimport SequenceArguments, arguments_of, decode_sequence
from fusionpy._native.nfs4.context cimport native_operation
from fusionpy._native.nfs4.failed_volumes cimport PAUSE_SECONDS, SILENCE_SECONDS
from fusionpy._native.nfs4.machine_credential cimport Protection, SessionHead
from fusionpy._native.nfs4.policy cimport has_options_of, needs_more_tls
from fusionpy._native.nfs4.references cimport ClientRef
from fusionpy._native.nfs4.replays cimport begin_replay
from fusionpy._native.nfs4.slots cimport Slot, SlotTable, close_slots, find_slot, fit_slots, open_slots
from fusionpy._native.rpc.gss.contexts cimport fingerprint_of
from fusionpy._native.rpc.model cimport FAILURE_ROOM, LARGE_BUFFER, SMALL_BUFFER, Payload
from fusionpy._native.rpc.requests cimport open_reply
from fusionpy._native.state.clients cimport hold_client, release_client
from fusionpy._native.state.model cimport Client
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Bytes, put_raw, put32, remaining, rewind
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.jobs cimport PROTOCOL_THREAD, Queue, Worker, push, take_all
from fusionpy._native.support.linux cimport (
    NANOSECONDS, monotonic_now, pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)
from fusionpy._native.support.mailbox cimport post_home
from fusionpy._native.support.outcomes cimport REPLAYED, WAIT_FOR_ORIGINAL
from fusionpy._native.support.table cimport Table, find, insert, open_table, remove
from fusionpy._native.vfs.exports cimport Export, find_export
from fusionpy._native.vfs.replay_log cimport release_holds


cdef extern from * nogil:
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t* place, int64_t expected, int64_t value)

cdef enum:
    # Past this many, the connection that was bound first is forgotten until it is used again.
    MAX_BINDINGS = 64
    MAX_HELD_RETRIES = 4
    SEQUENCE_RESULT_BYTES = wire.NFS_SESSION_ID_BYTES + 20
    # How much of a call tells a retry from a different call in the same slot.
    COMPARED_BYTES = 512
    # The table's and the front end's. Each call that is running holds one more.
    REFERENCES_AT_REST = 2

MAX_REQUEST = LARGE_BUFFER
MAX_RESPONSE = LARGE_BUFFER - FAILURE_ROOM
MAX_CACHED_RESPONSE = SMALL_BUFFER - 2 * FAILURE_ROOM

cdef struct Session:
    SessionHead head
    uint8_t id[wire.NFS_SESSION_ID_BYTES]
    Client* client
    # The wire.XPRTSEC of all its connections.
    uint32_t xprtsec
    uint32_t max_request, max_response, max_cached_response, max_operations
    int64_t status_flags
    # Guards the rest.
    pthread_mutex_t lock
    uint64_t bindings[MAX_BINDINGS]
    size_t bindings_made
    # Those under which it has used an export: bit `flavor % 32` for each.
    uint32_t flavors
    SlotTable slots

cdef Table session_table
open_table(&session_table, 1 << 12)
cdef int64_t live_sessions = 0
cdef int64_t replays = 0


cdef void release_session(Session* session) noexcept nogil:
    if atomic_add(&session.head.entry.references, -1):
        return
    close_slots(&session.slots)
    release_client(session.client)
    free(session)
    atomic_add(&live_sessions, -1)


cdef inline void renew(Session* session, int64_t seconds_ahead) noexcept nogil:
    """The lease runs from the end of a call whose SEQUENCE succeeded (RFC 8881 sections 8.3 and 18.46.3).

    For a call in doubt it runs from when its next retry is due, since the client may be able to send nothing else.
    """
    cdef int64_t* renewed_at = &session.client.renewed_at
    cdef int64_t wanted = monotonic_now() + seconds_ahead * NANOSECONDS
    cdef int64_t found = atomic_get(renewed_at)
    while found < wanted and not compare_and_swap(renewed_at, found, wanted):
        found = atomic_get(renewed_at)


cdef bint is_bound(const Session* session, uint64_t connection_id) noexcept nogil:
    for index in range(min(session.bindings_made, <size_t>MAX_BINDINGS)):
        if session.bindings[index] == connection_id:
            return True
    return False


cdef void bind(Session* session, uint64_t connection_id) noexcept nogil:
    if not is_bound(session, connection_id):
        session.bindings[session.bindings_made % MAX_BINDINGS] = connection_id
        session.bindings_made += 1


cdef inline uint64_t hash_call(const Request* request) noexcept nogil:
    return xxhash(request.call.data + request.call.at, min(remaining(&request.call), <size_t>COMPARED_BYTES))


cdef inline uint64_t caller_of(const Request* request) noexcept nogil:
    return request.claimed.uid if request.security.context == NULL else request.security.fingerprint


cdef inline bint is_same_caller(const Request* request, const Slot* slot) noexcept nogil:
    """The flavour counts too, or a result could be had again with less protection."""
    return slot.flavor == request.flavor and slot.caller == caller_of(request)


cdef int answer_retry(Request* request, const Slot* slot) noexcept nogil:
    if not is_same_caller(request, slot) or (slot.reply_length and slot.call_hash != hash_call(request)):
        return wire.STATUS_SEQ_FALSE_RETRY
    # A cached reply passes no export's rules again.
    if slot.reply_length and not has_options_of(request, &slot.peer):
        return wire.STATUS_SEQ_FALSE_RETRY
    # A reload may since have required encryption.
    if slot.reply_length and needs_more_tls(request, find_export(slot.export_id)):
        return wire.STATUS_SEQ_FALSE_RETRY
    atomic_add(&replays, 1)
    if slot.reply_length == 0:
        request.compound.is_uncached_retry = True
        return wire.STATUS_OK
    rewind(&request.reply, request.compound.status_at)
    open_reply(request, False)
    put_raw(&request.reply, slot.reply, slot.reply_length)
    if slot.payload.at:
        request.payload = Payload(request.compound.status_at + slot.payload.at, slot.payload.length)
    return REPLAYED


cdef int claim_slot(Request* request, Slot* slot, uint32_t sequence) noexcept nogil:
    """RFC 8881 section 2.10.6.1. Call with the session locked."""
    cdef bint is_retry = slot.was_used and sequence == slot.sequence
    if not (is_retry or slot.takes_any_sequence or sequence == <uint32_t>(slot.sequence + 1)):
        return wire.STATUS_SEQ_MISORDERED
    if slot.is_running:
        # Linux answers DELAY on SEQUENCE with a pause of 15 s, so hold the call instead.
        if slot.held_retries.length >= MAX_HELD_RETRIES:
            return wire.STATUS_DELAY
        push(&slot.held_retries, &request.job)
        return WAIT_FOR_ORIGINAL
    if is_retry:
        return wire.STATUS_DELAY if slot.is_in_doubt else answer_retry(request, slot)
    slot.may_have_changed = slot.is_in_doubt = False
    slot.sequence = sequence
    slot.was_used, slot.is_running, slot.takes_any_sequence = True, True, False
    slot.flavor, slot.caller = request.flavor, caller_of(request)
    slot.reply_length = 0
    release_holds(&slot.holds)
    if request.compound.is_cached:
        slot.peer, slot.call_hash = request.connection.peer, hash_call(request)
    request.compound.slot = slot
    return wire.STATUS_OK


cdef bint admit_connection(
    const Request* request, Session* session, const Slot* slot, uint32_t sequence
) noexcept nogil:
    """RFC 8881 section 2.10.3.1. Call with the session locked."""
    if not session.head.protection.needs_binding:
        bind(session, request.connection.id)
        return True
    if is_bound(session, request.connection.id):
        return True
    # Linux resends on a new connection before it binds it, and if refused would have the call run a second time.
    return sequence == slot.sequence and is_same_caller(request, slot) and (
        request.security.context != NULL
        or memcmp(slot.peer.address, request.connection.peer.address, sizeof(slot.peer.address)) == 0
    )


cdef int check_limits(Request* request, const Session* session) noexcept nogil:
    cdef size_t reply_size = request.reply.at + SEQUENCE_RESULT_BYTES + request.security.trailer_room
    if request.compound.operation_count > session.max_operations:
        return wire.STATUS_TOO_MANY_OPS
    if request.call.end > session.max_request:
        return wire.STATUS_REQ_TOO_BIG
    if reply_size > session.max_response:
        return wire.STATUS_REP_TOO_BIG
    if request.compound.is_cached and reply_size > session.max_cached_response:
        return wire.STATUS_REP_TOO_BIG_TO_CACHE
    return wire.STATUS_OK


cdef int enter_session(Request* request, const Worker* worker, Session* session) noexcept nogil:
    """Call with the session locked."""
    cdef const SequenceArguments* arguments = &arguments_of(request).sequence
    cdef Slot* slot
    cdef int status = find_slot(&session.slots, arguments.slot, &slot)
    if status:
        return status
    if not admit_connection(request, session, slot, arguments.sequence):
        return wire.STATUS_CONN_NOT_BOUND_TO_SESSION
    status = claim_slot(request, slot, arguments.sequence)
    if status == wire.STATUS_DELAY and slot.is_in_doubt:
        renew(session, PAUSE_SECONDS)
    if request.compound.slot != NULL:
        session.slots.running += 1
        # Only that thread may read its connection's count.
        if worker.place == PROTOCOL_THREAD:
            fit_slots(&session.slots, arguments.slot, arguments.highest_slot, request.connection.requests)
    return status


cdef void put_result(Request* request, uint32_t highest_slot, uint32_t target_slot, uint32_t flags) noexcept nogil:
    cdef const SequenceArguments* arguments = &arguments_of(request).sequence
    put_raw(&request.reply, arguments.session_id, wire.NFS_SESSION_ID_BYTES)
    put32(&request.reply, arguments.sequence)
    put32(&request.reply, arguments.slot)
    put32(&request.reply, highest_slot)
    put32(&request.reply, target_slot)
    put32(&request.reply, flags)


cdef int enter_lost_session(Request* request) noexcept nogil:
    """The flag has Linux recover as after BADSESSION, once this reply has taken effect.

    At RESTART_RECLAIM_NEEDED it would choose what to reclaim at once, and so leave out what this call opens.
    """
    cdef uint32_t highest_slot = max(arguments_of(request).sequence.slot, arguments_of(request).sequence.highest_slot)
    if not begin_replay(request):
        return wire.STATUS_BADSESSION
    atomic_add(&replays, 1)
    put_result(request, highest_slot, highest_slot, wire.SEQUENCE_FLAG_BACKCHANNEL_FAULT)
    return wire.STATUS_OK


cdef int sequence(Request* request, Worker* worker) noexcept nogil:
    if request.compound.operations_done:
        return wire.STATUS_SEQUENCE_POS
    cdef const SequenceArguments* arguments = &arguments_of(request).sequence
    request.compound.is_cached, request.compound.after_sequence = arguments.is_cached, request.call.at
    cdef Session* session = <Session*>find(&session_table, arguments.session_id, wire.NFS_SESSION_ID_BYTES)
    if session == NULL:
        return enter_lost_session(request)

    cdef uint32_t size = 0, target = 0
    cdef int status = wire.STATUS_BADSESSION
    if session.xprtsec == request.connection.peer.xprtsec:
        status = check_limits(request, session)
    if status == wire.STATUS_OK:
        pthread_mutex_lock(&session.lock)
        status = enter_session(request, worker, session)
        size, target = session.slots.size, session.slots.target
        pthread_mutex_unlock(&session.lock)
    if status:
        if status == REPLAYED:
            renew(session, 0)
        release_session(session)
        return status

    request.compound.session = session
    request.compound.client, request.compound.client_id = session.client, session.client.id
    request.reply_limit = session.max_cached_response if request.compound.is_cached else session.max_response
    request.reply_limit -= request.security.trailer_room
    put_result(request, size - 1, target - 1, atomic_get(&session.status_flags))
    return wire.STATUS_OK


cdef SlotUse slot_use_of(const Request* request) noexcept nogil:
    """Only for a call that has a slot."""
    cdef const Session* session = <Session*>request.compound.session
    cdef const Slot* slot = <Slot*>request.compound.slot
    cdef SlotUse use
    memcpy(use.session_id, session.id, sizeof(use.session_id))
    use.sequence, use.slot = slot.sequence, slot.number
    return use


cdef void cache_reply(const Request* request, Slot* slot) noexcept nogil:
    cdef size_t length = request.reply.at - request.compound.status_at
    cdef uint8_t* copy = <uint8_t*>realloc(slot.reply, length)
    cdef const Export* export = request.compound.current.export
    slot.export_id = 0 if export == NULL or request.compound.has_wrong_flavor else export.id
    if copy != NULL:
        memcpy(copy, request.reply.data + request.compound.status_at, length)
        slot.reply = copy
        slot.reply_length = length
        slot.payload = request.payload
        if slot.payload.at:
            slot.payload.at -= request.compound.status_at


cdef void release_slot(Request* request) noexcept nogil:
    """Call once the reply is whole."""
    cdef Session* session = <Session*>request.compound.session
    cdef Slot* slot = <Slot*>request.compound.slot
    cdef Queue retries
    cdef bint is_in_doubt = slot != NULL and slot.is_in_doubt
    if slot != NULL:
        if request.compound.is_cached:
            cache_reply(request, slot)
        pthread_mutex_lock(&session.lock)
        slot.is_running = False
        session.slots.running -= 1
        if request.compound.current.export != NULL and not request.compound.has_wrong_flavor:
            session.flavors |= <uint32_t>1 << request.flavor % 32
        retries = take_all(&slot.held_retries)
        pthread_mutex_unlock(&session.lock)
        post_home(&retries)
    if session != NULL:
        renew(session, SILENCE_SECONDS + PAUSE_SECONDS if is_in_doubt else 0)
        release_session(session)


cdef class PublishedSession:
    """SEQUENCE finds the session from its creation until `withdraw`."""

    cdef Session* session

    def __cinit__(self, bytes id not None, ClientRef client not None, limits, uint32_t xprtsec):
        if len(id) != wire.NFS_SESSION_ID_BYTES:
            raise ValueError("wrong length of session id")
        cdef Session* session = <Session*>calloc(1, sizeof(Session))
        if session == NULL or not open_slots(&session.slots, limits.slots):
            free(session)
            raise MemoryError
        memcpy(session.id, <char*>id, wire.NFS_SESSION_ID_BYTES)
        session.client, session.xprtsec = hold_client(client.client), xprtsec
        session.max_request = min(limits.max_request, MAX_REQUEST)
        session.max_response = min(limits.max_response, MAX_RESPONSE)
        session.max_cached_response = min(limits.max_cached_response, session.max_response, MAX_CACHED_RESPONSE)
        session.max_operations = limits.max_operations
        pthread_mutex_init(&session.lock, NULL)
        atomic_add(&live_sessions, 1)
        self.session = <Session*>insert(&session_table, &session.head.entry, session.id, sizeof(session.id))

    def __dealloc__(self):
        if self.session != NULL:
            remove(&session_table, &self.session.head.entry)
            release_session(self.session)

    def protect(self, bytes machine not None, allowed_operations, bint needs_binding):
        """SP4_MACH_CRED. Call before the client learns the session's id."""
        self.session.head.protection = Protection(
            fingerprint_of(Bytes(<const uint8_t*>machine, len(machine))),
            sum(1 << opcode for opcode in allowed_operations),
            needs_binding,
        )

    def withdraw(self):
        remove(&session_table, &self.session.head.entry)

    @property
    def renewed_at(self):
        """Seconds on the monotonic clock. A lease does not run out under a call, however long the disk takes."""
        cdef bint has_calls = atomic_get(&self.session.head.entry.references) > REFERENCES_AT_REST
        cdef int64_t renewed_at = atomic_get(&self.session.client.renewed_at)
        return <double>(max(renewed_at, monotonic_now()) if has_calls else renewed_at) / NANOSECONDS

    def set_status_flags(self, uint32_t flags):
        atomic_set(&self.session.status_flags, flags)

    def bind(self, uint64_t connection_id):
        pthread_mutex_lock(&self.session.lock)
        bind(self.session, connection_id)
        pthread_mutex_unlock(&self.session.lock)

    def is_bound(self, uint64_t connection_id):
        pthread_mutex_lock(&self.session.lock)
        cdef bint bound = is_bound(self.session, connection_id)
        pthread_mutex_unlock(&self.session.lock)
        return bound

    def connection_ids(self):
        """Some may have closed since."""
        cdef uint64_t bindings[MAX_BINDINGS]
        pthread_mutex_lock(&self.session.lock)
        memcpy(bindings, self.session.bindings, sizeof(bindings))
        pthread_mutex_unlock(&self.session.lock)
        return set(bindings) - {0}

    def has_used(self, uint32_t flavor):
        pthread_mutex_lock(&self.session.lock)
        cdef bint has_used = self.session.flavors >> flavor % 32 & 1
        pthread_mutex_unlock(&self.session.lock)
        return has_used


def counters():
    return {"sessions": atomic_get(&live_sessions), "replays": atomic_get(&replays)}


SEQUENCE = native_operation(sequence, decode_sequence)
