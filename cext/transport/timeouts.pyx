"""Closes connections whose clients hold up a request, or have gone silent."""

from fusionpy._native.protocol.model cimport Connection, Request
from fusionpy._native.support.jobs cimport Job
from fusionpy._native.transport.connections cimport close_connection
from fusionpy._native.vfs.exports cimport served

cdef enum:
    # A client that holds up a request for this long has its connection closed. Linux gives up after 60 s too.
    STALL_SECONDS = 60
    # The same, while another connection waits for what it holds.
    CONTESTED_STALL_SECONDS = 5
    # An RDMA client that loses power sends no disconnect. A live client connects again when it needs to.
    SILENT_SECONDS = 360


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


cdef bint has_overstayed(Connection* connection) noexcept nogil:
    if connection.idle_seconds <= CONTESTED_STALL_SECONDS:
        return False
    if connection.transport.awaits_peer(connection):
        return connection.idle_seconds > STALL_SECONDS or others_are_starved(connection)
    cdef int silence = max(<int>SILENT_SECONDS, 2 * <int>served.lease_seconds)
    return connection.requests == 0 and connection.idle_seconds > silence


cdef void close_stalled_connections(ProtocolThread* thread) noexcept nogil:
    """Runs once a second. `idle_seconds` is reset whenever one of the connection's requests moves on."""
    cdef Connection* connection = thread.connections
    while connection != NULL:
        connection.idle_seconds += 1
        if not connection.is_closed and has_overstayed(connection):
            close_connection(connection)
        connection = connection.next
