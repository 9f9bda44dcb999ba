"""What every transport does with a connection: wait on it, pause it and close it."""

cimport wire
from fusionpy._native.rpc.messages cimport tell_front_end
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.rpc.requests cimport free_request
from fusionpy._native.support.atomics cimport add_to_own
from fusionpy._native.support.jobs cimport Job, Worker, pop, push
from fusionpy._native.support.linux cimport (
    EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLERR, epoll_ctl, epoll_event,
)


cdef bint set_watch(Watch* watch, uint32_t events) noexcept nogil:
    cdef epoll_event event
    cdef int action = EPOLL_CTL_MOD if watch.events else EPOLL_CTL_ADD
    # Errors are always reported, so asking for them marks the watch as added.
    event.events = events | EPOLLERR
    event.data.ptr = watch
    if event.events == watch.events:
        return True
    watch.events = event.events
    return epoll_ctl(watch.connection.thread.poller, action, watch.descriptor, &event) == 0


cdef void end_watch(Watch* watch) noexcept nogil:
    if watch.events:
        epoll_ctl(watch.connection.thread.poller, EPOLL_CTL_DEL, watch.descriptor, NULL)
        watch.events = 0


cdef void suspend_watch(Watch* watch) noexcept nogil:
    """Take the watch, if there is one, from its thread, for `resume_watch` on another."""
    cdef uint32_t events
    if watch != NULL:
        events = watch.events
        end_watch(watch)
        watch.events = events


cdef bint resume_watch(Watch* watch) noexcept nogil:
    if watch == NULL or not watch.events:
        return True
    cdef uint32_t events = watch.events
    watch.events = 0
    return set_watch(watch, events)


cdef void resume_receiving(Job* job, Worker* worker) noexcept nogil:
    cdef Connection* connection = <Connection*>job
    connection.is_starved = False
    if not connection.is_closed:
        connection.transport.receive(connection)


cdef void starve(Connection* connection) noexcept nogil:
    """Have the transport receive again once a request or a buffer has been freed."""
    if not connection.is_starved:
        connection.is_starved = True
        connection.job.run = resume_receiving
        add_to_own(&connection.thread.waits, 1)
        push(&connection.thread.starved, &connection.job)


cdef void close_connection(Connection* connection) noexcept nogil:
    """Requests that are running go on, and their replies stay in the replay cache."""
    if connection.is_closed:
        return
    connection.is_closed = True
    connection.transport.stop(connection)
    while connection.replies.first != NULL:
        free_request(<Request*>pop(&connection.replies))
    connection.thread.closed_count += 1
    # Brings it off the starved queue.
    connection.thread.has_freed = True
    tell_front_end(connection, wire.CONNECTION_EVENT_CLOSED, NULL, 0)
