"""RPC over TCP, with record marking (RFC 5531 section 11), in the clear or under TLS (RFC 9289)."""

from libc cimport errno
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memmove
from posix.ioctl cimport ioctl
from posix.uio cimport iovec
from posix.unistd cimport close

from fusionpy._native.rpc.messages cimport accept_call, is_call, take_callback_reply
from fusionpy._native.rpc.model cimport (
    ANY_NODE, LARGE_BUFFER, SMALL_BUFFER, Connection, Peer, Request, Transport, Watch,
)
from fusionpy._native.rpc.requests cimport (
    begin_batch, end_batch, free_request, new_request, reserve_call, spill_call, spill_reply,
)
from fusionpy._native.support.cursor cimport Cursor, cursor_over, get32, padded, put_raw, put32, remaining, take
from fusionpy._native.support.jobs cimport Job, pop
from fusionpy._native.support.linux cimport (
    EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, MSG_DONTWAIT, MSG_MORE, MSG_NOSIGNAL, msghdr, recv, sendmsg,
)
from fusionpy._native.transport.closures cimport DATA_BEFORE_HANDSHAKE, RECORD_TOO_LONG, turn_out
from fusionpy._native.transport.connections cimport close_connection, end_watch, set_watch, starve
from fusionpy._native.transport.threads cimport assign, new_connection, peer_at
from fusionpy._native.transport.tls cimport (
    ESTABLISHED, FAILED, WANTS_TO_WRITE, Handshake, Tls, close_tls, open_tls, receive_plaintext, send_plaintext,
    shake_hands,
)
from fusionpy._native.vfs.pipes cimport send_from_pipe


cdef extern from "<linux/sockios.h>":
    enum:
        SIOCOUTQ

cdef enum:
    MARK_BYTES = 4
    STAGING_BYTES = 128 << 10
    # After a large record, expect another: what is read ahead has to be copied, and the rest does not.
    READ_AHEAD_AFTER_LARGE = 512
    LARGE_RECORD = 32 << 10
    READS_PER_TURN = 8
    MAX_PARTS = 192
    # Encrypting more in one go would keep the thread's other connections waiting.
    ENCRYPTED_PER_TURN = 1 << 20

cdef uint32_t LAST_FRAGMENT = 0x80000000U
cdef uint8_t zeros[4]

cdef enum Phase:
    CLEAR
    # Nothing is received, and only the reply that says STARTTLS is sent.
    PROBED
    SHAKING_HANDS
    ENCRYPTED

cdef struct TcpConnection:
    Connection connection
    Watch socket
    Phase phase
    Tls tls
    # The record being received, and what is left of its current fragment.
    Request* partial
    size_t fragment_left
    bint in_last_fragment
    bint expects_large
    # How much of the first reply in the queue has gone.
    size_t sent
    bint is_blocked
    # Since it was last asked to give way.
    bint has_received
    bint has_sent
    # The bytes of `staging` that were received and not yet used.
    Cursor staged
    uint8_t staging[STAGING_BYTES]

# A reply on the wire: the mark, the reply's buffer, its pipe's contents and their padding.
cdef struct Record:
    uint8_t mark[MARK_BYTES]
    bint is_marked
    size_t spliced


cdef void update_watch(TcpConnection* tcp) noexcept nogil:
    cdef bint can_receive = not (tcp.connection.is_starved or tcp.phase == PROBED)
    # No event announces what OpenSSL has read ahead, but a socket is nearly always ready for writing.
    cdef bint wants_turn = tcp.is_blocked or (can_receive and tcp.tls.has_unread)
    cdef uint32_t events = (EPOLLIN if can_receive else 0) | (EPOLLOUT if wants_turn else 0)
    if not tcp.connection.is_closed and not set_watch(&tcp.socket, events):
        close_connection(&tcp.connection)


cdef bint begin_fragment(TcpConnection* tcp) noexcept nogil:
    """Return whether there may be more to do."""
    cdef Connection* connection = &tcp.connection
    cdef Cursor ahead = tcp.staged
    cdef uint32_t mark = get32(&ahead)
    cdef size_t length = mark & ~LAST_FRAGMENT
    if ahead.failed:
        return False
    cdef size_t total = length + (0 if tcp.partial == NULL else tcp.partial.call.at)
    if total > LARGE_BUFFER:
        turn_out(connection, RECORD_TOO_LONG)
        return False
    if tcp.partial == NULL and mark & LAST_FRAGMENT and length <= SMALL_BUFFER:
        # A small record takes no request until all of it is here.
        if length > remaining(&ahead):
            return False
        if take_callback_reply(connection, ahead.data + ahead.at, length):
            take(&tcp.staged, MARK_BYTES + length)
            return True
    if tcp.partial == NULL:
        tcp.partial = new_request(connection)
    if tcp.partial == NULL or not reserve_call(tcp.partial, total):
        starve(connection)
        return False
    tcp.staged = ahead
    tcp.fragment_left = length
    tcp.in_last_fragment = (mark & LAST_FRAGMENT) != 0
    return True


cdef void end_record(TcpConnection* tcp) noexcept nogil:
    cdef Request* request = tcp.partial
    tcp.partial = NULL
    tcp.in_last_fragment = False
    tcp.expects_large = request.call.at > LARGE_RECORD
    # Further calls do not make up for replies that are not taken.
    if not tcp.is_blocked:
        tcp.connection.idle_seconds = 0
    if is_call(request.call.data, request.call.at):
        (<Record*>request.transport_space).is_marked = False
        accept_call(request)
        return
    if not take_callback_reply(&tcp.connection, request.call.data, request.call.at):
        close_connection(&tcp.connection)
    free_request(request)


cdef void use_staged(TcpConnection* tcp) noexcept nogil:
    cdef size_t length
    begin_batch(&tcp.connection.thread.batch)
    while not tcp.connection.is_closed:
        if tcp.fragment_left:
            length = min(tcp.fragment_left, remaining(&tcp.staged))
            if length == 0:
                break
            put_raw(&tcp.partial.call, take(&tcp.staged, length), length)
            tcp.fragment_left -= length
        elif tcp.in_last_fragment:
            end_record(tcp)
        elif tcp.phase == PROBED and remaining(&tcp.staged):
            # It would pass for what came under TLS (RFC 9289 section 5.1.1).
            turn_out(&tcp.connection, DATA_BEFORE_HANDSHAKE)
        elif not begin_fragment(tcp):
            break
    end_batch(&tcp.connection.thread.batch)


cdef bint read_socket(TcpConnection* tcp) noexcept nogil:
    """Return whether the socket may hold more."""
    cdef size_t kept = remaining(&tcp.staged)
    cdef size_t wanted = tcp.fragment_left
    cdef uint8_t* target
    cdef ssize_t got
    if wanted:
        target = tcp.partial.call.data + tcp.partial.call.at
    else:
        memmove(tcp.staging, tcp.staged.data + tcp.staged.at, kept)
        tcp.staged = cursor_over(tcp.staging, kept)
        target = tcp.staging + kept
        wanted = READ_AHEAD_AFTER_LARGE if tcp.expects_large and kept == 0 else STAGING_BYTES - kept
    if tcp.phase == ENCRYPTED:
        got = receive_plaintext(&tcp.tls, target, wanted)
    else:
        got = recv(tcp.socket.descriptor, target, wanted, MSG_DONTWAIT)
    if got <= 0:
        if got == 0 or errno.errno not in (errno.EAGAIN, errno.EINTR):
            close_connection(&tcp.connection)
        return False
    if tcp.fragment_left:
        take(&tcp.partial.call, got)
        tcp.fragment_left -= got
        tcp.has_received = True
    else:
        tcp.staged.end += got
    return <size_t>got == wanted


cdef void receive(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    cdef bint has_more = True
    use_staged(tcp)
    for _ in range(READS_PER_TURN):
        if not has_more or connection.is_closed or connection.is_starved or tcp.phase in (PROBED, SHAKING_HANDS):
            break
        has_more = read_socket(tcp)
        use_staged(tcp)
    update_watch(tcp)


cdef Record* record_of(Request* request) noexcept nogil:
    cdef Record* record = <Record*>request.transport_space
    cdef Cursor mark = cursor_over(record.mark, MARK_BYTES)
    if request.is_callback or not record.is_marked:
        record.is_marked = True
        record.spliced = 0 if request.pipe == NULL else request.pipe.held
        put32(&mark, LAST_FRAGMENT | (request.reply.at + padded(record.spliced)))
    return record


cdef inline void add_part(msghdr* message, size_t* skip, uint8_t* data, size_t length) noexcept nogil:
    if length > skip[0]:
        message.msg_iov[message.msg_iovlen] = iovec(data + skip[0], length - skip[0])
        message.msg_iovlen += 1
    skip[0] -= min(skip[0], length)


cdef ssize_t send_some(TcpConnection* tcp) noexcept nogil:
    """Send queued replies as far as the first bytes that are in a pipe, or else send those."""
    cdef iovec parts[MAX_PARTS]
    cdef msghdr message = no_message
    cdef size_t skip = tcp.sent
    cdef Job* job = tcp.connection.replies.first
    cdef Request* request
    cdef Record* record
    cdef int flags = MSG_DONTWAIT | MSG_NOSIGNAL
    message.msg_iov = parts
    while job != NULL and message.msg_iovlen + 3 <= MAX_PARTS:
        request = <Request*>job
        record = record_of(request)
        add_part(&message, &skip, record.mark, MARK_BYTES)
        add_part(&message, &skip, request.reply.data, request.reply.at)
        if skip < record.spliced:
            if message.msg_iovlen == 0:
                return send_from_pipe(request.pipe, tcp.socket.descriptor, job.next != NULL or record.spliced % 4)
            flags |= MSG_MORE
            break
        skip -= record.spliced
        add_part(&message, &skip, zeros, padded(record.spliced) - record.spliced)
        job = NULL if tcp.phase == PROBED else job.next
    if tcp.phase == ENCRYPTED and not tcp.tls.is_offloaded:
        return send_plaintext(&tcp.tls, parts, message.msg_iovlen)
    return sendmsg(tcp.socket.descriptor, &message, flags)


cdef void free_sent(TcpConnection* tcp) noexcept nogil:
    cdef Request* request
    cdef size_t length
    while tcp.sent:
        request = <Request*>tcp.connection.replies.first
        length = MARK_BYTES + request.reply.at + padded(record_of(request).spliced)
        if tcp.sent < length:
            return
        tcp.sent -= length
        tcp.connection.idle_seconds = 0
        free_request(<Request*>pop(&tcp.connection.replies))
        if tcp.phase == PROBED:
            tcp.phase = SHAKING_HANDS


cdef void flush(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    cdef ssize_t sent
    while connection.replies.first != NULL and not tcp.is_blocked and tcp.phase != SHAKING_HANDS:
        sent = send_some(tcp)
        if sent > 0:
            tcp.sent += sent
            tcp.has_sent = True
            free_sent(tcp)
            tcp.is_blocked = tcp.phase == ENCRYPTED and sent >= ENCRYPTED_PER_TURN and connection.replies.first != NULL
        elif sent < 0 and errno.errno == errno.EAGAIN:
            tcp.is_blocked = True
        else:
            close_connection(connection)
    update_watch(tcp)


cdef bint start_tls(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    if not open_tls(&tcp.tls, connection, tcp.socket.descriptor):
        return False
    tcp.phase, connection.handshake_seconds = PROBED, 1
    return True


cdef void go_on_with_handshake(TcpConnection* tcp) noexcept nogil:
    cdef Handshake progress = shake_hands(&tcp.tls)
    tcp.is_blocked = progress == WANTS_TO_WRITE
    if progress == ESTABLISHED:
        tcp.phase, tcp.connection.handshake_seconds = ENCRYPTED, 0
        flush(&tcp.connection)
    elif progress == FAILED or not set_watch(&tcp.socket, EPOLLOUT if tcp.is_blocked else EPOLLIN):
        close_connection(&tcp.connection)


cdef void on_ready(Connection* connection, uint32_t events) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    # Even after an error, since a client that gives up may have said why.
    if tcp.phase == SHAKING_HANDS:
        go_on_with_handshake(tcp)
        return
    if events & (EPOLLERR | EPOLLHUP):
        close_connection(connection)
        return
    if events & EPOLLOUT:
        tcp.is_blocked = False
        flush(connection)
    if events & EPOLLIN or tcp.tls.has_unread:
        receive(connection)


cdef bint start(Connection* connection) noexcept nogil:
    return set_watch(&(<TcpConnection*>connection).socket, EPOLLIN)


cdef bint awaits_peer(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    cdef int unacknowledged = 0
    # Closing with calls unread resets the connection, which would discard replies that are still on their way.
    if connection.thread.is_draining and ioctl(tcp.socket.descriptor, SIOCOUTQ, &unacknowledged) == 0:
        if unacknowledged:
            return True
    return tcp.is_blocked or (tcp.partial != NULL and not connection.is_starved)


cdef void give_way(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    cdef Job* job = connection.replies.first if tcp.is_blocked and not tcp.has_sent else NULL
    while job != NULL:
        spill_reply(<Request*>job)
        job = job.next
    if tcp.fragment_left and not tcp.has_received:
        spill_call(tcp.partial)
    tcp.has_received = tcp.has_sent = False


cdef void stop(Connection* connection) noexcept nogil:
    cdef TcpConnection* tcp = <TcpConnection*>connection
    end_watch(&tcp.socket)
    close_tls(&tcp.tls)
    close(tcp.socket.descriptor)
    if tcp.partial != NULL:
        free_request(tcp.partial)
        tcp.partial = NULL


cdef msghdr no_message
cdef Transport transport = Transport(start, receive, flush, awaits_peer, give_way, stop, start_tls, True)


def adopt(int descriptor, str address, int port):
    """Take over a connected, non-blocking socket, and return the connection's id."""
    cdef Peer peer = peer_at(address, port, False)
    cdef TcpConnection* tcp = <TcpConnection*>new_connection(sizeof(TcpConnection), &transport)
    tcp.socket = Watch(on_ready, &tcp.connection, descriptor, 0)
    tcp.connection.watches[0] = &tcp.socket
    tcp.staged = cursor_over(tcp.staging, 0)
    return assign(&tcp.connection, peer, ANY_NODE)
