"""The soft fabric: a reliable connection's verbs as frames over TCP, for tests on machines with no RDMA.

It refuses what a card would: a Send with no receive posted or too long for it, more work than the send
queue holds, and local memory that is not registered. The client's end checks remote keys and bounds.
The frames are described in docs/architecture.md.
"""

from libc cimport errno
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy
from posix.uio cimport iovec
from posix.unistd cimport close

from fusionpy._native.protocol.model cimport ANY_NODE, Connection, Watch
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, get32, put32, put64, remaining, take
from fusionpy._native.support.linux cimport (
    EPOLLIN, EPOLLOUT, MSG_DONTWAIT, MSG_NOSIGNAL, msghdr, recv, sendmsg,
)
cimport fusionpy._native.transport.chunks as chunks
cimport fusionpy._native.transport.memory as memory
cimport fusionpy._native.transport.threads as threads
from fusionpy._native.transport.chunks cimport MAX_INLINE, MAX_WORK, Work, WorkList
from fusionpy._native.transport.connections cimport close_connection, end_watch, set_watch
from fusionpy._native.transport.rdma cimport (
    MAX_RECEIVES, Fabric, RdmaConnection, establish, new_rdma_connection, on_completed, on_received,
)

cdef enum FrameKind:
    NO_FRAME
    CONNECT
    ACCEPT
    SEND
    SEND_INVALIDATE
    WRITE
    READ_REQUEST
    READ_RESPONSE

cdef enum:
    HEADER_BYTES = 20
    MAX_PRIVATE_DATA = 56
    # The least that the protocol can work with, so that tests meet a full queue.
    SEND_DEPTH = MAX_WORK
    # One more, for the ACCEPT frame.
    RING_SIZE = SEND_DEPTH + 1
    FRAMES_PER_TURN = 64

cdef struct Posted:
    FrameKind kind
    Work work
    bint is_signalled
    bint is_answered

cdef struct SoftConnection:
    RdmaConnection rdma
    Watch socket
    bint is_established
    uint8_t private_data[MAX_PRIVATE_DATA]

    # Counts that index the ring: completed <= transmitted <= posted.
    Posted ring[RING_SIZE]
    size_t completed, transmitted, posted
    size_t bytes_transmitted

    uint32_t receive_ring[MAX_RECEIVES]
    size_t receives_used, receives_posted

    # The part of the incoming frame that is being filled: its header until `kind` is known.
    Cursor incoming
    FrameKind kind
    uint8_t header[HEADER_BYTES]


cdef void enqueue(SoftConnection* soft, FrameKind kind, Work work, bint is_signalled) noexcept nogil:
    soft.ring[soft.posted % RING_SIZE] = Posted(kind, work, is_signalled, False)
    soft.posted += 1


cdef bint transmit(SoftConnection* soft) noexcept nogil:
    cdef uint8_t header[HEADER_BYTES]
    cdef iovec parts[2]
    cdef msghdr message = no_message
    cdef Cursor fields
    cdef Posted* item
    cdef size_t payload, in_header
    cdef ssize_t sent
    message.msg_iov = parts
    message.msg_iovlen = 2
    while soft.transmitted < soft.posted:
        item = &soft.ring[soft.transmitted % RING_SIZE]
        fields = cursor_over(header, HEADER_BYTES)
        put32(&fields, item.kind)
        put32(&fields, item.work.key)
        put32(&fields, item.work.length)
        put64(&fields, item.work.offset)
        payload = 0 if item.kind == READ_REQUEST else item.work.length
        in_header = min(soft.bytes_transmitted, <size_t>HEADER_BYTES)
        parts[0] = iovec(&header[in_header], HEADER_BYTES - in_header)
        parts[1] = iovec(
            item.work.local + soft.bytes_transmitted - in_header, payload + in_header - soft.bytes_transmitted
        )
        sent = sendmsg(soft.socket.descriptor, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
        if sent < 0:
            return errno.errno == errno.EAGAIN
        soft.bytes_transmitted += sent
        if soft.bytes_transmitted == HEADER_BYTES + payload:
            soft.bytes_transmitted = 0
            soft.transmitted += 1
    return True


cdef void complete(SoftConnection* soft) noexcept nogil:
    cdef Posted* item
    while soft.completed < soft.transmitted and not soft.rdma.connection.is_closed:
        item = &soft.ring[soft.completed % RING_SIZE]
        if item.kind == READ_REQUEST and not item.is_answered:
            return
        soft.completed += 1
        if item.is_signalled:
            on_completed(&soft.rdma)


cdef Posted* oldest_read(SoftConnection* soft) noexcept nogil:
    cdef Posted* item
    cdef size_t count
    for count in range(soft.completed, soft.transmitted):
        item = &soft.ring[count % RING_SIZE]
        if item.kind == READ_REQUEST and not item.is_answered:
            return item
    return NULL


cdef bint begin_frame(SoftConnection* soft) noexcept nogil:
    """Choose where the payload goes. Return whether the frame is allowed."""
    cdef Cursor fields = cursor_over(soft.header, HEADER_BYTES)
    cdef uint32_t kind = get32(&fields)
    get32(&fields)  # the key
    cdef uint32_t length = get32(&fields)
    cdef Posted* read = oldest_read(soft) if kind == READ_RESPONSE else NULL
    cdef uint8_t* target
    if kind == CONNECT and not soft.is_established and length <= MAX_PRIVATE_DATA:
        target = soft.private_data
    elif kind == SEND and soft.receives_used < soft.receives_posted and length <= MAX_INLINE:
        target = soft.rdma.receives[soft.receive_ring[soft.receives_used % MAX_RECEIVES]]
    elif read != NULL and length == read.work.length:
        target = read.work.local
    else:
        return False
    soft.kind = <FrameKind>kind
    soft.incoming = cursor_over(target, length)
    return True


cdef bint end_frame(SoftConnection* soft) noexcept nogil:
    cdef FrameKind kind = soft.kind
    cdef uint32_t length = soft.incoming.end
    soft.kind = NO_FRAME
    soft.incoming = cursor_over(soft.header, HEADER_BYTES)
    if kind == CONNECT:
        soft.is_established = True
        return establish(&soft.rdma, Bytes(&soft.private_data[0], length), SEND_DEPTH, MAX_RECEIVES)
    if kind == SEND:
        soft.receives_used += 1
        on_received(&soft.rdma, soft.receive_ring[(soft.receives_used - 1) % MAX_RECEIVES], length)
    else:
        oldest_read(soft).is_answered = True
    return not soft.rdma.connection.is_closed


cdef bint take_frames(SoftConnection* soft) noexcept nogil:
    cdef int frames = 0
    cdef ssize_t got
    while frames < FRAMES_PER_TURN:
        if remaining(&soft.incoming):
            got = recv(
                soft.socket.descriptor, soft.incoming.data + soft.incoming.at, remaining(&soft.incoming), MSG_DONTWAIT
            )
            if got <= 0:
                return got < 0 and errno.errno == errno.EAGAIN
            take(&soft.incoming, got)
        elif soft.kind == NO_FRAME:
            if not begin_frame(soft):
                return False
        elif end_frame(soft):
            frames += 1
        else:
            return False
    return True


cdef bint update_watch(SoftConnection* soft) noexcept nogil:
    return set_watch(&soft.socket, EPOLLIN | (EPOLLOUT if soft.transmitted < soft.posted else 0))


cdef void on_ready(Connection* connection, uint32_t events) noexcept nogil:
    cdef SoftConnection* soft = <SoftConnection*>connection
    if take_frames(soft) and transmit(soft) and update_watch(soft):
        complete(soft)
    else:
        close_connection(connection)


cdef bint open_soft(RdmaConnection* rdma) noexcept nogil:
    return update_watch(<SoftConnection*>rdma)


cdef bint post_receive(RdmaConnection* rdma, uint32_t index) noexcept nogil:
    cdef SoftConnection* soft = <SoftConnection*>rdma
    if soft.receives_posted - soft.receives_used == MAX_RECEIVES:
        return False
    soft.receive_ring[soft.receives_posted % MAX_RECEIVES] = index
    soft.receives_posted += 1
    return True


cdef bint accept(RdmaConnection* rdma, Bytes private_data) noexcept nogil:
    cdef SoftConnection* soft = <SoftConnection*>rdma
    memcpy(soft.private_data, private_data.data, private_data.length)
    enqueue(soft, ACCEPT, Work(chunks.SEND, &soft.private_data[0], private_data.length, 0, 0), False)
    return True


cdef FrameKind frame_for(chunks.WorkKind kind) noexcept nogil:
    if kind == chunks.READ:
        return READ_REQUEST
    if kind == chunks.WRITE:
        return WRITE
    return SEND if kind == chunks.SEND else SEND_INVALIDATE


cdef bint post(RdmaConnection* rdma, const WorkList* work) noexcept nogil:
    """Like a card, it reads the buffers later, not during the call."""
    cdef SoftConnection* soft = <SoftConnection*>rdma
    cdef uint8_t* registered_end = memory.buffer_memory + memory.buffer_memory_size
    cdef Work item
    cdef size_t index
    if soft.posted - max(soft.completed, <size_t>1) + work.count > SEND_DEPTH:
        return False
    for index in range(work.count):
        item = work.items[index]
        if item.local < memory.buffer_memory or item.local + item.length > registered_end:
            return False
        enqueue(soft, frame_for(item.kind), item, index + 1 == work.count)
    return update_watch(soft)


cdef void close_soft(RdmaConnection* rdma) noexcept nogil:
    cdef SoftConnection* soft = <SoftConnection*>rdma
    end_watch(&soft.socket)
    close(soft.socket.descriptor)


cdef msghdr no_message
cdef Fabric fabric = Fabric(open_soft, post_receive, accept, post, close_soft)


def adopt(int descriptor, str address, int port):
    """Take over a connected, non-blocking socket, and return the connection's id."""
    peer = threads.peer_at(address, port, True)
    cdef SoftConnection* soft = <SoftConnection*>new_rdma_connection(sizeof(SoftConnection), &fabric)
    soft.socket = Watch(on_ready, &soft.rdma.connection, descriptor, 0)
    soft.rdma.connection.watches[0] = &soft.socket
    soft.incoming = cursor_over(soft.header, HEADER_BYTES)
    return threads.assign(&soft.rdma.connection, peer, ANY_NODE)
