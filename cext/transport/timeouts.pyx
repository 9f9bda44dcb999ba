"""Takes buffers back from clients that hold up a request, and closes the connections of those that stay silent."""

from fusionpy._native.rpc.model cimport BUFFER_POOLS, Connection, Request
from fusionpy._native.support.jobs cimport Job
from fusionpy._native.support.slabs cimport Slab
from fusionpy._native.transport.closures cimport STALLED, STALLED_IN_HANDSHAKE, STALLED_WHILE_OTHERS_WAITED, turn_out
from fusionpy._native.transport.connections cimport close_connection
from fusionpy._native.vfs.exports cimport served

cdef enum:
    # A client that holds up a request for this long has its connection closed. Linux gives up after 60 s too.
    STALL_SECONDS = 60
    # The same, while another connection waits for what it holds.
    CONTESTED_STALL_SECONDS = 5
    # For a whole TLS handshake. Linux gives up after 10 s too.
    HANDSHAKE_SECONDS = 10
    # An RDMA client that loses power sends no disconnect. A live client connects again when it needs to.
    SILENT_SECONDS = 360
    # With more than this part of a pool left, whoever waits for it has a share already.
    SCARCE_PART = 8


cdef inline bint is_scarce(const Slab* slab) noexcept nogil:
    return slab.count - slab.in_use <= slab.count // SCARCE_PART


cdef bint holds_what_is_scarce(const Connection* connection) noexcept nogil:
    for pool in range(<int>BUFFER_POOLS):
        if connection.buffers[pool] and is_scarce(&connection.thread.buffers[pool]):
            return True
    return is_scarce(&connection.thread.requests)


cdef bint others_are_starved(const Connection* connection) noexcept nogil:
    cdef const Connection* other = connection.thread.connections
    cdef Job* job = connection.thread.starved.first
    while job != NULL:
        # Of the jobs that wait here, only requests have a home.
        if job.home != NULL and (<Request*>job).connection != connection:
            return True
        job = job.next
    while other != NULL and (other == connection or not other.is_starved):
        other = other.next
    return other != NULL


cdef void check_connection(Connection* connection) noexcept nogil:
    cdef int silence = max(<int>SILENT_SECONDS, 2 * <int>served.lease_seconds)
    connection.idle_seconds += 1
    if connection.handshake_seconds > HANDSHAKE_SECONDS:
        turn_out(connection, STALLED_IN_HANDSHAKE)
    elif connection.handshake_seconds:
        connection.handshake_seconds += 1
    elif connection.transport.awaits_peer(connection):
        if connection.idle_seconds > STALL_SECONDS:
            turn_out(connection, STALLED)
        elif connection.idle_seconds > CONTESTED_STALL_SECONDS and holds_what_is_scarce(connection):
            if others_are_starved(connection):
                turn_out(connection, STALLED_WHILE_OTHERS_WAITED)
    elif connection.requests:
        # It is the server that takes its time.
        connection.idle_seconds = 0
    elif connection.idle_seconds > silence:
        close_connection(connection)


cdef void close_stalled_connections(ProtocolThread* thread) noexcept nogil:
    """Runs once a second. The transports reset `idle_seconds` when the client has done what was awaited."""
    cdef Connection* connection = thread.connections
    while connection != NULL:
        if not connection.is_closed:
            check_connection(connection)
        connection = connection.next


cdef void take_back_buffers(ProtocolThread* thread) noexcept nogil:
    """Runs every GIVE_WAY_MILLISECONDS while anything waits for a buffer."""
    cdef Connection* connection = thread.connections
    while connection != NULL:
        if not connection.is_closed and connection.transport.give_way != NULL and holds_what_is_scarce(connection):
            connection.transport.give_way(connection)
        connection = connection.next
