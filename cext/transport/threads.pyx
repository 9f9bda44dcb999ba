"""The protocol threads. Each takes everything that is ready, runs it, and sends the replies together."""

import ipaddress
from collections import Counter

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy
from posix.unistd cimport close

cimport wire
from fusionpy._native.rpc.model cimport (
    ANY_NODE, BUFFER_POOLS, MAX_IO, SMALL_BUFFER, Message, ProtocolThread, Request, Watch,
)
from fusionpy._native.rpc.pacing cimport milliseconds_until_due, run_due
from fusionpy._native.rpc.requests cimport (
    advance_epoch, carve_thread_memory, new_request, queue_reply, thread_memory_size,
)
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_get_size, read_counts
from fusionpy._native.support.cursor cimport put_raw
from fusionpy._native.support.jobs cimport (
    COPY_POOL, OPCODE_LIMIT, PROTOCOL_THREAD, Job, JobFunction, Worker, pop, push, run_all, take_all,
)
from fusionpy._native.support.linux cimport (
    EPOLL_CLOEXEC, EPOLL_CTL_ADD, EPOLLIN, NANOSECONDS, epoll_create1, epoll_ctl, epoll_event, monotonic_now,
    pthread_join,
)
from fusionpy._native.support.mailbox cimport collect, open_mailbox, post
from fusionpy._native.transport.balance cimport even_out, put_least_served_first
from fusionpy._native.transport.connections cimport close_connection
cimport fusionpy._native.transport.memory as memory
from fusionpy._native.transport.polling cimport poll_connections, wait_for_events
from fusionpy._native.transport.registry cimport allow_transfers, enrol, post_to_holder, strike_off
from fusionpy._native.transport.timeouts cimport GIVE_WAY_MILLISECONDS, close_stalled_connections, take_back_buffers
from fusionpy._native.vfs.credentials cimport pin_identity
from fusionpy._native.vfs.pipes cimport close_pipes, open_pipes
from fusionpy._native.vfs.pools cimport hand_over
from fusionpy._native.vfs.thread_pool cimport add_gauges, create_thread, operation_counts_of, start_pool, stop_pool

from fusionpy._native.vfs.rules import widened


cdef extern from "<signal.h>" nogil:
    ctypedef struct sigset_t:
        pass
    enum:
        SIG_BLOCK
    int sigfillset(sigset_t*)
    int pthread_sigmask(int, const sigset_t*, sigset_t*)

cdef enum:
    EVENTS_PER_BATCH = 64
    # A second on the coarse clock too, or an idle thread would miss every other check.
    IDLE_MILLISECONDS = 1010

cdef ProtocolThread* threads = NULL
cdef size_t thread_count = 0
cdef uint64_t connections_made = 0
cdef int64_t yet_to_answer = 0


cdef void flush_connections(ProtocolThread* thread) noexcept nogil:
    cdef Connection* connection
    while thread.to_flush != NULL:
        connection = thread.to_flush
        thread.to_flush = connection.next_to_flush
        connection.needs_flush = False
        if not connection.is_closed:
            connection.transport.flush(connection)
        if connection.must_close:
            close_connection(connection)


cdef void retry_starved(ProtocolThread* thread) noexcept nogil:
    thread.has_freed = False
    run_all(take_all(&thread.starved), &thread.worker)
    # Whoever is first may take all that was freed, so take turns at being first.
    if thread.starved.length > 1:
        push(&thread.starved, pop(&thread.starved))


cdef void free_closed_connections(ProtocolThread* thread) noexcept nogil:
    cdef Connection** link = &thread.connections
    cdef Connection* connection
    cdef bint is_listed
    while thread.closed_count and link[0] != NULL:
        connection = link[0]
        is_listed = connection.is_starved or connection.needs_flush or connection.poll != NULL
        if connection.is_closed and not connection.requests and not is_listed:
            link[0] = connection.next
            strike_off(connection)
            free(connection)
            thread.closed_count -= 1
        else:
            link = &connection.next


cdef void close_drained_connections(ProtocolThread* thread) noexcept nogil:
    cdef Connection* connection = thread.connections
    while connection != NULL:
        if not connection.is_closed and not connection.requests and not connection.transport.awaits_peer(connection):
            close_connection(connection)
        connection = connection.next


cdef inline int milliseconds_to_wait(const ProtocolThread* thread) noexcept nogil:
    if thread.polled != NULL or (thread.has_freed and thread.starved.length):
        return 0
    if thread.balance.leaving != NULL:
        return 1
    if thread.is_draining:
        return 10
    cdef int longest = GIVE_WAY_MILLISECONDS if thread.starved.length else IDLE_MILLISECONDS
    return min(milliseconds_until_due(thread), longest) if thread.paced.length else longest


cdef void* serve(void* argument) noexcept nogil:
    cdef ProtocolThread* thread = <ProtocolThread*>argument
    cdef epoll_event events[EVENTS_PER_BATCH]
    cdef sigset_t signals
    cdef Watch* watch
    cdef int index, count
    cdef long long next_check = 0, next_give_way = 0
    pin_identity()
    # Among them SIGPIPE, which splice cannot be told to hold back.
    sigfillset(&signals)
    pthread_sigmask(SIG_BLOCK, &signals, NULL)
    while not thread.is_stopping or thread.connections != NULL:
        count = wait_for_events(thread, events, EVENTS_PER_BATCH, milliseconds_to_wait(thread))
        put_least_served_first(events, count)
        for index in range(count):
            watch = <Watch*>events[index].data.ptr
            if watch == NULL:
                run_all(collect(&thread.mailbox), &thread.worker)
            elif not watch.connection.is_closed:
                watch.on_ready(watch.connection, events[index].events)
            hand_over(&thread.worker)
            flush_connections(thread)
        poll_connections(thread)
        run_due(thread)
        if monotonic_now() >= next_check:
            next_check = monotonic_now() + NANOSECONDS
            close_stalled_connections(thread)
            advance_epoch(&thread.epochs)
        if thread.starved.length and monotonic_now() >= next_give_way:
            next_give_way = monotonic_now() + GIVE_WAY_MILLISECONDS * (NANOSECONDS // 1000)
            take_back_buffers(thread)
        if thread.is_draining:
            close_drained_connections(thread)
        if thread.has_freed:
            retry_starved(thread)
        hand_over(&thread.worker)
        flush_connections(thread)
        even_out(thread)
        free_closed_connections(thread)
    return NULL


cdef void take_connection(Job* job, Worker* worker) noexcept nogil:
    cdef Connection* connection = <Connection*>job
    connection.next = connection.thread.connections
    connection.thread.connections = connection
    if not connection.transport.start(connection):
        close_connection(connection)


cdef Connection* new_connection(size_t size, const Transport* transport) except NULL:
    if thread_count == 0:
        raise RuntimeError("the protocol threads are not running")
    cdef Connection* connection = <Connection*>calloc(1, size)
    if connection == NULL:
        raise MemoryError
    connection.transport = transport
    return connection


cdef Peer peer_at(str address, int port, bint is_rdma) except *:
    cdef Peer peer
    cdef bytes packed = widened(ipaddress.ip_address(address).packed)
    memcpy(peer.address, <char*>packed, sizeof(peer.address))
    peer.port, peer.is_rdma, peer.xprtsec = port, is_rdma, wire.XPRTSEC_NONE
    return peer


cdef bint suits_better(const ProtocolThread* one, const ProtocolThread* other, int node) noexcept:
    if node != ANY_NODE and (one.node == node) != (other.node == node):
        return one.node == node
    return atomic_get(&one.connection_count) < atomic_get(&other.connection_count)


cdef uint64_t assign(Connection* connection, Peer peer, int node) noexcept:
    """Give the connection to the thread that has the fewest, on the node if any is there. Return its id."""
    global connections_made
    cdef size_t chosen = 0
    for index in range(thread_count):
        if suits_better(&threads[index], &threads[chosen], node):
            chosen = index
    connections_made += 1
    connection.id = connections_made
    connection.peer = peer
    connection.job.run = take_connection
    enrol(connection, &threads[chosen])
    return connections_made


cdef Connection* find_connection(const ProtocolThread* thread, uint64_t id) noexcept nogil:
    cdef Connection* connection = <Connection*>thread.connections
    while connection != NULL and connection.id != id:
        connection = connection.next
    return connection


cdef void close_on_request(Job* job, Worker* worker) noexcept nogil:
    cdef uint64_t id = (<Message*>job).connection_id
    cdef Connection* connection = find_connection(<ProtocolThread*>worker, id)
    if connection != NULL:
        close_connection(connection)
    elif post_to_holder(id, job):
        return
    free(job)


cdef void send_callback(Job* job, Worker* worker) noexcept nogil:
    cdef ProtocolThread* thread = <ProtocolThread*>worker
    cdef Message* message = <Message*>job
    cdef Connection* connection = find_connection(thread, message.connection_id)
    cdef Request* request
    if connection == NULL and post_to_holder(message.connection_id, job):
        return
    # The front end hears of a closed connection anyway.
    if connection != NULL and not connection.is_closed:
        request = new_request(connection)
        if request == NULL:
            push(&thread.starved, job)
            return
        request.is_callback = True
        put_raw(&request.reply, message + 1, message.length)
        connection.callbacks_unanswered += 1
        queue_reply(request)
    free(message)


cdef void begin_draining(Job* job, Worker* worker) noexcept nogil:
    (<ProtocolThread*>worker).is_draining = True
    free(job)


cdef void begin_stopping(Job* job, Worker* worker) noexcept nogil:
    cdef ProtocolThread* thread = <ProtocolThread*>worker
    cdef Connection* connection = thread.connections
    thread.is_stopping = True
    while connection != NULL:
        close_connection(connection)
        connection = connection.next
    free(job)


cdef void answer_roll_call(Job* job, Worker* worker) noexcept nogil:
    atomic_add(&yet_to_answer, -1)
    free(job)


cdef Job* new_message(JobFunction function, uint64_t connection_id=0, bytes data=b"") except NULL:
    cdef Message* message = <Message*>calloc(1, sizeof(Message) + len(data))
    if message == NULL:
        raise MemoryError
    message.job.run = function
    message.connection_id = connection_id
    message.length = len(data)
    memcpy(message + 1, <char*>data, len(data))
    return &message.job


cdef tell_all(JobFunction function):
    allow_transfers(False)
    for index in range(thread_count):
        post(&threads[index].mailbox, new_message(function))


def call_back(uint64_t connection_id, bytes call not None):
    """Send an RPC call to the client. Its reply comes to the front end."""
    if len(call) > SMALL_BUFFER:
        raise ValueError("the callback is too long")
    cdef Job* message = new_message(send_callback, connection_id, call)
    if not post_to_holder(connection_id, message):
        free(message)


def disconnect(uint64_t connection_id):
    """Close a connection soon, if it is still open."""
    cdef Job* message = new_message(close_on_request, connection_id)
    if not post_to_holder(connection_id, message):
        free(message)


cdef start_thread(ProtocolThread* thread, size_t pipes, size_t copiers, place):
    cdef epoll_event event_descriptor
    thread.node = ANY_NODE if place is None else place.node
    thread.worker.place = PROTOCOL_THREAD
    thread.paced.heap = <Request**>calloc(thread.requests.count, sizeof(Request*))
    if thread.paced.heap == NULL:
        raise MemoryError
    open_mailbox(&thread.mailbox)
    thread.poller = epoll_create1(EPOLL_CLOEXEC)
    event_descriptor.events = EPOLLIN
    event_descriptor.data.ptr = NULL
    if thread.poller < 0 or epoll_ctl(thread.poller, EPOLL_CTL_ADD, thread.mailbox.event_descriptor, &event_descriptor):
        PyErr_SetFromErrno(OSError)
    thread.free_pipes = open_pipes(pipes, MAX_IO)
    cores = place and place.cores
    thread.worker.copy_pool = &thread.copiers
    try:
        start_pool(&thread.copiers, COPY_POOL, copiers, b"copy", hand_over, cores)
        create_thread(&thread.handle, serve, thread, b"protocol", cores)
    except BaseException:
        stop_pool(&thread.copiers)
        raise


def start(places, size_t pipes, size_t copiers, size_t large_buffers, bint has_rdma):
    """Start a thread for each place, which has a NUMA `node` and its `cores`, or is None. The counts are for each."""
    global threads, thread_count
    nodes = [None if place is None else place.node for place in places]
    cdef size_t share = memory.map_buffers(nodes, thread_memory_size(large_buffers), has_rdma)
    threads = <ProtocolThread*>calloc(len(places), sizeof(ProtocolThread))
    if threads == NULL:
        raise MemoryError
    for index, node in enumerate(nodes):
        # The next on the same node, in a ring.
        after = [other % len(nodes) for other in range(index + 1, index + 1 + len(nodes))]
        threads[index].balance.neighbour = &threads[<size_t>[other for other in after if nodes[other] == node][0]]
    for place in places:
        carve_thread_memory(&threads[thread_count], memory.buffer_memory + thread_count * share, large_buffers)
        start_thread(&threads[thread_count], pipes, copiers, place)
        thread_count += 1
    allow_transfers(True)


def call_roll():
    """Return whether every thread has answered the last call. Only then are they called again."""
    cdef Job* message
    if atomic_get(&yet_to_answer):
        return False
    for index in range(thread_count):
        message = new_message(answer_roll_call)
        atomic_add(&yet_to_answer, 1)
        post(&threads[index].mailbox, message)
    return True


def calls_ended_before():
    """All calls that arrived before this time, by `time.monotonic_ns`, have ended. It lags by a few seconds."""
    return min([atomic_get(&threads[index].epochs.all_since) for index in range(thread_count)])


def drain():
    """Take no more calls, answer those already taken, and close each connection once its replies have arrived."""
    tell_all(begin_draining)


def close_connections():
    """Each thread ends after its last request. The front end must go on until none is left."""
    tell_all(begin_stopping)


def join():
    with nogil:
        for index in range(thread_count):
            pthread_join(threads[index].handle, NULL)
            stop_pool(&threads[index].copiers)


def release():
    """Call when no thread of any kind is left to use a mailbox, and no device the memory."""
    global threads, thread_count
    for index in range(thread_count):
        close_pipes(threads[index].free_pipes)
        free(threads[index].paced.heap)
        close(threads[index].poller)
        close(threads[index].mailbox.event_descriptor)
    free(threads)
    memory.unmap_buffers()
    threads, thread_count = NULL, 0


def memory_per_thread(size_t large_buffers):
    return thread_memory_size(large_buffers)


def operation_counts():
    """For each thread, the operations that it finished, by opcode."""
    counts = [read_counts(threads[index].worker.operations, OPCODE_LIMIT) for index in range(thread_count)]
    return counts + [each for index in range(thread_count) for each in operation_counts_of(&threads[index].copiers)]


def counters():
    totals = Counter(connections=0)
    for index in range(thread_count):
        add_gauges(totals, "copy", &threads[index].copiers)
        totals["spilled_buffers"] += atomic_get_size(&threads[index].spilled)
        totals["connections"] += atomic_get(&threads[index].connection_count)
        totals["requests"] += atomic_get_size(&threads[index].requests.in_use)
        totals["most_requests"] += threads[index].requests.count
        totals["waits"] += atomic_get(&threads[index].waits)
        for pool in range(<int>BUFFER_POOLS):
            totals["buffers"] += atomic_get_size(&threads[index].buffers[pool].in_use)
            totals["most_buffers"] += threads[index].buffers[pool].count
    return dict(totals)
