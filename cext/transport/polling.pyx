"""Asks busy connections for work instead of sleeping until they report some, which costs an interrupt."""

from libc.stdint cimport int64_t

from fusionpy._native.support.linux cimport CLOCK_MONOTONIC, epoll_wait, read_clock, sched_yield

cdef enum:
    # Nanoseconds without work, after which a connection is waited for again. Longer than a round trip.
    LINGER = 50000


cdef int wait_for_events(ProtocolThread* thread, epoll_event* events, int capacity, int milliseconds) noexcept nogil:
    """A client that makes one call at a time, promptly, would spend much of its time on this thread's waking."""
    cdef int64_t until = read_clock(CLOCK_MONOTONIC) + LINGER
    cdef int count = 0
    if milliseconds and thread.was_woken_promptly and thread.replies_in_turn == 1 and thread.requests.in_use == 0:
        while count == 0 and read_clock(CLOCK_MONOTONIC) < until:
            sched_yield()
            count = epoll_wait(thread.poller, events, capacity, 0)
    if count == 0:
        count = epoll_wait(thread.poller, events, capacity, milliseconds)
    thread.was_woken_promptly = read_clock(CLOCK_MONOTONIC) < until
    thread.replies_in_turn = 0
    return count


cdef void keep_polling(Connection* connection, PollFunction poll) noexcept nogil:
    connection.polled_until = read_clock(CLOCK_MONOTONIC) + LINGER
    if connection.poll == NULL:
        connection.poll = poll
        connection.next_polled = connection.thread.polled
        connection.thread.polled = connection


cdef void suspend_polling(Connection* connection) noexcept nogil:
    """Its `poll` stays set, since its descriptor reports nothing until another thread has polled it."""
    cdef Connection** link = &connection.thread.polled
    if connection.poll != NULL:
        while link[0] != connection:
            link = &link[0].next_polled
        link[0] = connection.next_polled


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
