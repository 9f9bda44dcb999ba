"""Asks busy connections for work instead of sleeping until they report some, which costs an interrupt."""

from libc.stdint cimport int64_t

from fusionpy._native.support.linux cimport CLOCK_MONOTONIC, read_clock, sched_yield

cdef enum:
    # Nanoseconds without work, after which a connection is waited for again. Longer than a round trip.
    LINGER = 50000


cdef void keep_polling(Connection* connection, PollFunction poll) noexcept nogil:
    connection.polled_until = read_clock(CLOCK_MONOTONIC) + LINGER
    if connection.poll == NULL:
        connection.poll = poll
        connection.next_polled = connection.thread.polled
        connection.thread.polled = connection


cdef void poll_connections(ProtocolThread* thread) noexcept nogil:
    if thread.polled == NULL:
        return
    cdef int64_t now = read_clock(CLOCK_MONOTONIC)
    cdef Connection** link = &thread.polled
    cdef Connection* connection
    cdef bint any_had_work = False
    while link[0] != NULL:
        connection = link[0]
        if not connection.is_closed and connection.poll(connection, False):
            connection.polled_until = now + LINGER
            any_had_work = True
        elif connection.is_closed or now > connection.polled_until:
            if not connection.is_closed:
                connection.poll(connection, True)
            connection.poll = NULL
            link[0] = connection.next_polled
            continue
        link = &connection.next_polled
    if not any_had_work:
        # Whoever would make the work may be waiting for this core.
        sched_yield()
