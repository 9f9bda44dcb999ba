"""ONC RPC (RFC 5531): checks a call's header and credential, and starts its reply."""

from libc.stdint cimport UINT32_MAX
from libc.stdlib cimport calloc
from libc.string cimport memcpy

cimport wire
from fusionpy._native.observe.refusals cimport note_refused
from fusionpy._native.rpc.gss.contexts cimport is_offered
from fusionpy._native.rpc.model cimport Message, ProtocolThread
from fusionpy._native.rpc.requests cimport hang_up, queue_reply
from fusionpy._native.rpc.security cimport (
    AUTHENTIC, DENIED, DISCARDED, PROTECTED, REPLY_STATUS_AT, WANTS_CONTEXT, Verdict, authenticate_gss, begin_results,
    deny, is_for_copy_pool, protect_results, unprotect_arguments,
)
from fusionpy._native.support.cursor cimport (
    Bytes, Cursor, cursor_over, get_opaque, get32, put_opaque, put32, remaining, rewind,
)
from fusionpy._native.support.jobs cimport COPY_POOL, FRONT_END, PROTOCOL_THREAD, Job, push
from fusionpy._native.support.poison cimport poison
from fusionpy._native.vfs.credentials cimport ANONYMOUS, Credential

cdef enum:
    PROCEDURE_AT = 20

cdef Procedure run_compound = NULL


cdef void serve_compound_with(Procedure procedure) noexcept:
    global run_compound
    run_compound = procedure


cdef void tell_front_end(Connection* connection, uint32_t event, const uint8_t* data, size_t length) noexcept nogil:
    cdef Message* message = <Message*>calloc(1, sizeof(Message) + length)
    if message != NULL:
        message.connection_id, message.event = connection.id, event
        message.length = length
        if length:
            memcpy(message + 1, data, length)
        push(&connection.thread.worker.outbound[<int>FRONT_END], &message.job)


cdef bint take_callback_reply(Connection* connection, const uint8_t* data, size_t length) noexcept nogil:
    """Return whether the message is a reply. It needs no request, so it gets through when none is free."""
    cdef Cursor message = cursor_over(data, length)
    get32(&message)  # the xid
    if get32(&message) != wire.RPC_REPLY:
        return False
    if connection.callbacks_unanswered:
        connection.callbacks_unanswered -= 1
        tell_front_end(connection, wire.CONNECTION_EVENT_CALLBACK_REPLY, data, length)
    return True


cdef bint read_credential(uint32_t flavor, Bytes body, Credential* claimed) noexcept nogil:
    cdef Cursor fields = cursor_over(body.data, body.length)
    cdef uint32_t index
    if flavor != wire.FLAVOR_SYS:
        claimed.uid = claimed.gid = ANONYMOUS
        claimed.group_count = 0
        return flavor == wire.FLAVOR_NONE or (flavor == wire.FLAVOR_GSS and is_offered())
    get32(&fields)  # the stamp
    get_opaque(&fields, wire.RPC_MAX_MACHINE_NAME)
    claimed.uid = get32(&fields)
    claimed.gid = get32(&fields)
    claimed.group_count = get32(&fields)
    if claimed.group_count > wire.RPC_MAX_GROUPS:
        return False
    for index in range(claimed.group_count):
        claimed.groups[index] = get32(&fields)
    return not fields.failed


cdef Verdict answer_tls_probe(Request* request, uint32_t procedure, Bytes credential) noexcept nogil:
    """RFC 9289 section 4.1. No call that came in the clear may still be running when TLS begins."""
    cdef Connection* connection = request.connection
    cdef uint32_t verifier_flavor = get32(&request.call)
    get_opaque(&request.call, 0)
    if procedure != wire.NFS_NULL or credential.length or connection.peer.xprtsec or connection.requests > 1:
        return deny(request, wire.AUTH_ERROR_BAD_CREDENTIAL)
    if request.call.failed or verifier_flavor != wire.FLAVOR_NONE:
        return deny(request, wire.AUTH_ERROR_BAD_VERIFIER)
    if connection.transport.start_tls == NULL or not connection.transport.start_tls(connection):
        note_refused(connection.peer.address, wire.REFUSAL_CAUSE_NO_TLS, 0, connection.peer.is_rdma, Bytes(NULL, 0))
        return deny(request, wire.AUTH_ERROR_BAD_CREDENTIAL)
    put32(&request.reply, wire.RPC_ACCEPTED)
    put32(&request.reply, wire.FLAVOR_NONE)
    put_opaque(&request.reply, <const char*>b"STARTTLS", 8)
    return AUTHENTIC


cdef Verdict authenticate(Request* request, uint32_t procedure) noexcept nogil:
    """The one place for a security flavour: it reads the credential and writes the reply's verifier."""
    cdef uint32_t flavor = get32(&request.call)
    cdef Bytes body = get_opaque(&request.call, wire.RPC_MAX_AUTH_BYTES)
    if flavor == wire.FLAVOR_TLS and not request.call.failed:
        return answer_tls_probe(request, procedure, body)
    if request.call.failed or not read_credential(flavor, body, &request.claimed):
        return deny(request, wire.AUTH_ERROR_BAD_CREDENTIAL)
    if flavor == wire.FLAVOR_GSS:
        return authenticate_gss(request, procedure, body)
    request.flavor = flavor
    get32(&request.call)
    get_opaque(&request.call, wire.RPC_MAX_AUTH_BYTES)
    if request.call.failed:
        return deny(request, wire.AUTH_ERROR_BAD_VERIFIER)
    put32(&request.reply, wire.RPC_ACCEPTED)
    put32(&request.reply, wire.FLAVOR_NONE)
    put32(&request.reply, 0)
    return AUTHENTIC


cdef bint is_served(Request* request, uint32_t program, uint32_t version, uint32_t procedure) noexcept nogil:
    """If not, the reply is whole."""
    cdef Cursor* reply = &request.reply
    if program == wire.NFS_MOUNT_PROGRAM or (program == wire.NFS_PROGRAM and version != wire.NFS_VERSION):
        note_refused(request.connection.peer.address, wire.REFUSAL_CAUSE_VERSION, 0, version, Bytes(NULL, 0))
    if program != wire.NFS_PROGRAM:
        put32(reply, wire.ACCEPT_PROGRAM_UNAVAILABLE)
    elif version != wire.NFS_VERSION:
        put32(reply, wire.ACCEPT_PROGRAM_MISMATCH)
        put32(reply, wire.NFS_VERSION)
        put32(reply, wire.NFS_VERSION)
    elif procedure > wire.NFS_COMPOUND:
        put32(reply, wire.ACCEPT_PROCEDURE_UNAVAILABLE)
    else:
        return True
    return False


cdef void reject_arguments(Request* request, size_t acceptance_at) noexcept nogil:
    rewind(&request.reply, acceptance_at)
    put32(&request.reply, wire.ACCEPT_GARBAGE_ARGUMENTS)
    queue_reply(request)


cdef void run_procedure(Job* job, Worker* worker) noexcept nogil:
    """On the protocol thread, with the arguments plain."""
    cdef Request* request = <Request*>job
    cdef Cursor header = Cursor(request.call.data, PROCEDURE_AT, request.call.end, False)
    cdef size_t acceptance_at = request.reply.at
    put32(&request.reply, wire.ACCEPT_SUCCESS)
    if request.security.context != NULL:
        begin_results(request)
    if request.call.failed:
        reject_arguments(request, acceptance_at)
    elif get32(&header) == wire.NFS_NULL:
        if request.security.results_at:
            protect_results(request, worker)
        queue_reply(request)
    elif not run_compound(request, worker):
        reject_arguments(request, acceptance_at)


cdef void unprotect_and_return(Job* job, Worker* worker) noexcept nogil:
    """In the copy pool. SEQUENCE must run on the request's own protocol thread."""
    unprotect_arguments(<Request*>job, worker)
    job.run = run_procedure
    push(&worker.outbound[<int>PROTOCOL_THREAD], job)


cdef void ask_for_context(Request* request, Worker* worker) noexcept nogil:
    get_opaque(&request.call, UINT32_MAX)
    if request.call.failed:
        reject_arguments(request, request.reply.at)
        return
    rewind(&request.reply, REPLY_STATUS_AT)
    request.compound.upcall.reason = wire.UPCALL_GSS_CONTROL
    # Never run, but a job without a function would pass for a Message.
    request.job.run = run_procedure
    push(&worker.outbound[<int>FRONT_END], &request.job)


cdef void begin_call(Request* request, ProtocolThread* thread) noexcept nogil:
    cdef uint32_t program = get32(&request.call)
    cdef uint32_t version = get32(&request.call)
    cdef uint32_t procedure = get32(&request.call)
    cdef Verdict verdict = authenticate(request, procedure)
    if verdict == DISCARDED:
        hang_up(request)
    elif verdict == DENIED or not is_served(request, program, version, procedure):
        queue_reply(request)
    elif verdict == WANTS_CONTEXT:
        ask_for_context(request, &thread.worker)
    elif verdict == PROTECTED and is_for_copy_pool(remaining(&request.call), &thread.worker):
        request.job.run = unprotect_and_return
        push(&thread.worker.outbound[<int>COPY_POOL], &request.job)
    else:
        if verdict == PROTECTED:
            unprotect_arguments(request, &thread.worker)
        if thread.batch.is_open:
            request.compound.batch = &thread.batch
        run_procedure(&request.job, &thread.worker)


cdef bint is_call(const uint8_t* data, size_t length) noexcept nogil:
    cdef Cursor message = cursor_over(data, length)
    get32(&message)  # the xid
    cdef uint32_t type = get32(&message)
    get32(&message)  # the RPC version, without which not even a refusal can be chosen
    return type == wire.RPC_CALL and not message.failed


cdef void accept_call(Request* request) noexcept nogil:
    """The transport has put a message that `is_call` before `call.at`."""
    # The rest of the buffer holds earlier calls, perhaps another user's.
    poison(request.call.data + request.call.at, remaining(&request.call))
    request.call = cursor_over(request.call.data, request.call.at)
    request.xid = get32(&request.call)
    get32(&request.call)  # the message type
    put32(&request.reply, request.xid)
    put32(&request.reply, wire.RPC_REPLY)
    if get32(&request.call) == wire.RPC_VERSION:
        begin_call(request, request.connection.thread)
        return
    put32(&request.reply, wire.RPC_DENIED)
    put32(&request.reply, wire.REJECT_RPC_MISMATCH)
    put32(&request.reply, wire.RPC_VERSION)
    put32(&request.reply, wire.RPC_VERSION)
    queue_reply(request)
