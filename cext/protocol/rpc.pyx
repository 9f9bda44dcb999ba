"""ONC RPC (RFC 5531): checks a call's header and credential, and starts its reply."""

from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc
from libc.string cimport memcpy

cimport wire
from fusionpy._native.protocol.compound cimport advance, begin_compound
from fusionpy._native.protocol.model cimport Message
from fusionpy._native.protocol.requests cimport queue_reply
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, get32, get_opaque, patch32, put32
from fusionpy._native.support.jobs cimport FRONT_END, push
from fusionpy._native.vfs.credentials cimport ANONYMOUS, Credential


cdef void tell_front_end(Connection* connection, const uint8_t* data, size_t length) noexcept nogil:
    cdef Message* message = <Message*>calloc(1, sizeof(Message) + length)
    if message != NULL:
        message.connection_id = connection.id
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
        tell_front_end(connection, data, length)
    return True


cdef bint read_credential(uint32_t flavor, Bytes body, Credential* claimed) noexcept nogil:
    cdef Cursor fields = cursor_over(body.data, body.length)
    cdef uint32_t index
    if flavor != wire.FLAVOR_SYS:
        claimed.uid = claimed.gid = ANONYMOUS
        claimed.group_count = 0
        return flavor == wire.FLAVOR_NONE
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


cdef void put_denial(Cursor* reply, uint32_t reason, uint32_t detail) noexcept nogil:
    put32(reply, wire.RPC_DENIED)
    put32(reply, reason)
    put32(reply, detail)


cdef bint authenticate(Request* request) noexcept nogil:
    """The one place for a security flavour: it reads the credential and writes the reply's verifier."""
    cdef uint32_t flavor = get32(&request.call)
    cdef Bytes body = get_opaque(&request.call, wire.RPC_MAX_AUTH_BYTES)
    if request.call.failed or not read_credential(flavor, body, &request.claimed):
        put_denial(&request.reply, wire.REJECT_AUTH_ERROR, wire.AUTH_ERROR_BAD_CREDENTIAL)
        return False
    request.flavor = flavor
    get32(&request.call)
    get_opaque(&request.call, wire.RPC_MAX_AUTH_BYTES)
    if request.call.failed:
        put_denial(&request.reply, wire.REJECT_AUTH_ERROR, wire.AUTH_ERROR_BAD_VERIFIER)
        return False
    put32(&request.reply, wire.RPC_ACCEPTED)
    put32(&request.reply, wire.FLAVOR_NONE)
    put32(&request.reply, 0)
    return True


cdef bint begin_call(Request* request) noexcept nogil:
    """Return whether a COMPOUND is now to be run. If not, the reply is whole."""
    cdef Cursor* reply = &request.reply
    cdef uint32_t rpc_version = get32(&request.call)
    cdef uint32_t program = get32(&request.call)
    cdef uint32_t version = get32(&request.call)
    cdef uint32_t procedure = get32(&request.call)
    put32(reply, request.xid)
    put32(reply, wire.RPC_REPLY)
    if rpc_version != wire.RPC_VERSION:
        put_denial(reply, wire.REJECT_RPC_MISMATCH, wire.RPC_VERSION)
        put32(reply, wire.RPC_VERSION)
    elif not authenticate(request):
        pass
    elif program != wire.NFS_PROGRAM:
        put32(reply, wire.ACCEPT_PROGRAM_UNAVAILABLE)
    elif version != wire.NFS_VERSION:
        put32(reply, wire.ACCEPT_PROGRAM_MISMATCH)
        put32(reply, wire.NFS_VERSION)
        put32(reply, wire.NFS_VERSION)
    elif procedure > wire.NFS_COMPOUND:
        put32(reply, wire.ACCEPT_PROCEDURE_UNAVAILABLE)
    else:
        put32(reply, wire.ACCEPT_SUCCESS)
        if procedure == wire.NFS_COMPOUND:
            if begin_compound(request):
                return True
            patch32(reply, reply.at - 4, wire.ACCEPT_GARBAGE_ARGUMENTS)
    return False


cdef bint is_call(const uint8_t* data, size_t length) noexcept nogil:
    cdef Cursor message = cursor_over(data, length)
    get32(&message)  # the xid
    cdef uint32_t type = get32(&message)
    get32(&message)  # the RPC version, without which not even a refusal can be chosen
    return type == wire.RPC_CALL and not message.failed


cdef void accept_call(Request* request) noexcept nogil:
    """The transport has put a message that `is_call` before `call.at`."""
    request.call = cursor_over(request.call.data, request.call.at)
    request.xid = get32(&request.call)
    get32(&request.call)  # the message type
    if request.connection.thread.batch.is_open:
        request.compound.batch = &request.connection.thread.batch
    if begin_call(request):
        advance(&request.job, &request.connection.thread.worker)
    else:
        queue_reply(request)
