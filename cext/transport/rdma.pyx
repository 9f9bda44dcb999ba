"""An RPC-over-RDMA connection, the same on every fabric: set-up, receives, credits and the send queue."""

from libc cimport errno
from libc.string cimport memcpy

cimport wire
from fusionpy._native.rpc.messages cimport accept_call, is_call, take_callback_reply
from fusionpy._native.rpc.model cimport Transport
from fusionpy._native.rpc.requests cimport (
    begin_batch, end_batch, free_request, new_request, queue_reply, reserve_call, schedule_flush,
)
from fusionpy._native.support.cursor cimport Cursor, cursor_over, get32, put32, remaining
from fusionpy._native.support.jobs cimport pop, push
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now
from fusionpy._native.transport.chunks cimport (
    MAX_WORK, Exchange, Work, exchange_of, plan_fetch, plan_reply, read_header,
)
from fusionpy._native.transport.closures cimport note_failed_work
from fusionpy._native.transport.connections cimport close_connection, starve
from fusionpy._native.transport.libverbs cimport IBV_WC_SUCCESS
from fusionpy._native.transport.queues cimport (
    COMPLETIONS_PER_POLL, CREDIT_STEP, EXTRA_RECEIVES, LEAST_INLINE, SEND_WORK_ID, agree_on_read_depth, is_error,
    mark_chain, plan_queues,
)
from fusionpy._native.transport.threads cimport new_connection

cdef enum:
    PRIVATE_DATA_BYTES = 8
    SIZE_UNIT = 1024
    # A chain keeps all its buffers until it completes, so it ends once it carries this much.
    CHAIN_BYTES = 256 << 10
    # The type of a message that no client should send any more.
    RDMA_DONE = 3
    # Just under the time after which the front end gives up on a callback, and makes another.
    CALLBACK_SECONDS = 9

cdef uint32_t PRIVATE_DATA_MAGIC = 0xF6AB0E18U


cdef void read_private_data(Bytes private_data, NegotiatedLimits* negotiated) noexcept nogil:
    """It may start at any offset (RFC 8797 section 5.2)."""
    cdef Cursor fields
    cdef uint32_t start, word
    negotiated.inline_limit = wire.RDMA_DEFAULT_INLINE
    for start in range(private_data.length):
        fields = cursor_over(private_data.data + start, private_data.length - start)
        if get32(&fields) != PRIVATE_DATA_MAGIC:
            continue
        # A byte each: version, flags, send size, receive size.
        word = get32(&fields)
        if word >> 24 == wire.RDMA_PRIVATE_VERSION:
            negotiated.may_invalidate = word >> 16 & wire.RDMA_REMOTE_INVALIDATION
            negotiated.inline_limit = min(((word & 0xFF) + 1) * SIZE_UNIT, <uint32_t>MAX_INLINE)
            return


cdef bint create_queues(RdmaConnection* rdma, const DeviceLimits* limits) noexcept nogil:
    """A failure sets errno."""
    cdef QueueSizes wanted = plan_queues(limits)
    rdma.sizes = wanted
    # No query tells how much a device can send inline.
    while not rdma.fabric.create_queues(rdma, &rdma.sizes):
        if wanted.inline_bytes == 0:
            return False
        wanted.inline_bytes = wanted.inline_bytes // 2 if wanted.inline_bytes > LEAST_INLINE else 0
        rdma.sizes = wanted
    rdma.has_queues = True
    if rdma.sizes.sends < MAX_WORK or rdma.sizes.receives <= EXTRA_RECEIVES:
        errno.errno = errno.EOPNOTSUPP
        return False
    return True


cdef inline void repost(RdmaConnection* rdma, uint32_t index) noexcept nogil:
    rdma.unposted[rdma.unposted_count] = index
    rdma.unposted_count += 1


cdef bint post_receives(RdmaConnection* rdma) noexcept nogil:
    cdef size_t count = rdma.unposted_count
    rdma.unposted_count = 0
    return count == 0 or rdma.fabric.post_receives(rdma, rdma.unposted, count)


cdef bint establish(
    RdmaConnection* rdma, const DeviceLimits* limits, Bytes private_data, uint32_t read_depth
) noexcept nogil:
    """Accept a client that offered this private data and depth of Reads. A failure sets errno."""
    cdef uint8_t storage[PRIVATE_DATA_BYTES]
    cdef Cursor answer = cursor_over(storage, sizeof(storage))
    cdef uint32_t size = MAX_INLINE // SIZE_UNIT - 1
    cdef uint32_t flags = wire.RDMA_REMOTE_INVALIDATION if limits.can_invalidate else 0
    if not create_queues(rdma, limits):
        return False
    read_private_data(private_data, &rdma.negotiated)
    rdma.negotiated.may_invalidate = rdma.negotiated.may_invalidate and limits.can_invalidate
    rdma.negotiated.max_credits = rdma.sizes.receives - EXTRA_RECEIVES
    rdma.send_room = rdma.sizes.sends
    rdma.grant = rdma.backchannel.credits = 1
    for index in range(rdma.sizes.receives):
        repost(rdma, index)
    put32(&answer, PRIVATE_DATA_MAGIC)
    put32(&answer, wire.RDMA_PRIVATE_VERSION << 24 | flags << 16 | size << 8 | size)
    # Before accepting: a Send that finds no receive is never retried.
    return post_receives(rdma) and rdma.fabric.accept(
        rdma, Bytes(&storage[0], answer.at), agree_on_read_depth(limits, read_depth)
    )


cdef void run_call(Request* request) noexcept nogil:
    cdef Cursor call = cursor_over(request.call.data, request.call.at)
    if is_call(call.data, call.end) and get32(&call) == exchange_of(request).xid:
        accept_call(request)
    else:
        exchange_of(request).error = wire.RDMA_ERR_CHUNK
        queue_reply(request)


cdef void fetch_call(RdmaConnection* rdma, Request* request) noexcept nogil:
    cdef WorkList work
    cdef Exchange* exchange = exchange_of(request)
    if exchange.error:
        queue_reply(request)
        return
    plan_fetch(request, &work)
    if work.count == 0:
        run_call(request)
        return
    # Its Reads wait for the send queue in line with the replies.
    exchange.is_fetching = True
    push(&rdma.connection.replies, &request.job)
    schedule_flush(&rdma.connection)


cdef bint take_arrival(RdmaConnection* rdma) noexcept nogil:
    cdef Arrival arrival = rdma.arrivals[rdma.first_arrival]
    rdma.unbuffered = new_request(&rdma.connection)
    if rdma.unbuffered == NULL:
        return False
    rdma.first_arrival = (rdma.first_arrival + 1) % MAX_RECEIVES
    rdma.arrival_count -= 1
    rdma.call_length = read_header(exchange_of(rdma.unbuffered), rdma.receives[arrival.index], arrival.length)
    repost(rdma, arrival.index)
    return True


cdef void receive(Connection* connection) noexcept nogil:
    cdef RdmaConnection* rdma = <RdmaConnection*>connection
    cdef Request* request
    while not connection.is_closed and not connection.is_starved:
        if rdma.unbuffered == NULL:
            if rdma.arrival_count == 0:
                return
            if not take_arrival(rdma):
                starve(connection)
        elif reserve_call(rdma.unbuffered, rdma.call_length):
            request, rdma.unbuffered = rdma.unbuffered, NULL
            fetch_call(rdma, request)
        else:
            starve(connection)


cdef void on_callback_reply(RdmaConnection* rdma, uint32_t credits) noexcept nogil:
    cdef Backchannel* backchannel = &rdma.backchannel
    if backchannel.in_flight == 0:
        return
    backchannel.in_flight -= 1
    backchannel.credits = max(<uint32_t>1, min(credits, <uint32_t>EXTRA_RECEIVES))
    while backchannel.waiting.first != NULL:
        push(&rdma.connection.replies, pop(&backchannel.waiting))
        schedule_flush(&rdma.connection)


cdef bint needs_no_answer(RdmaConnection* rdma, const uint8_t* data, size_t length) noexcept nogil:
    """Runts, errors and DONE are dropped (RFC 8166 sections 4.5 and 4.6.2). Callback replies go to the front end."""
    cdef Cursor message = cursor_over(data, length)
    if length < wire.RDMA_MIN_HEADER:
        return True
    get32(&message)  # the xid
    if get32(&message) != wire.RDMA_VERSION:
        return False
    cdef uint32_t credits = get32(&message)
    cdef uint32_t type = get32(&message)
    if type != wire.RDMA_MSG:
        return type == wire.RDMA_ERROR or type == RDMA_DONE
    if get32(&message) or get32(&message) or get32(&message):
        return False
    if not take_callback_reply(&rdma.connection, data + message.at, remaining(&message)):
        return False
    on_callback_reply(rdma, credits)
    return True


cdef void on_received(RdmaConnection* rdma, uint32_t index, uint32_t length) noexcept nogil:
    if needs_no_answer(rdma, rdma.receives[index], length):
        repost(rdma, index)
        return
    rdma.arrivals[(rdma.first_arrival + rdma.arrival_count) % MAX_RECEIVES] = Arrival(index, length)
    rdma.arrival_count += 1
    receive(&rdma.connection)


cdef bint sets_callback_aside(RdmaConnection* rdma, Request* callback) noexcept nogil:
    """Take it from the head of the queue unless the client has a receive for it."""
    cdef Backchannel* backchannel = &rdma.backchannel
    if wire.RDMA_MIN_HEADER + callback.reply.at > rdma.negotiated.inline_limit:
        # Callbacks have no chunks, and a caller must not send an error (RFC 8166 section 4.2.4).
        free_request(<Request*>pop(&rdma.connection.replies))
        return True
    if backchannel.in_flight < backchannel.credits:
        return False
    push(&backchannel.waiting, pop(&rdma.connection.replies))
    # Only a new connection brings back the credits of callbacks that the client dropped.
    if monotonic_now() - backchannel.last_sent_at > <int64_t>CALLBACK_SECONDS * NANOSECONDS:
        rdma.connection.must_close = True
    return True


cdef void gather_chain(RdmaConnection* rdma, WorkList* chain) noexcept nogil:
    """Take from the queue what can share one doorbell and one completion."""
    cdef Queue* replies = &rdma.connection.replies
    cdef WorkList work
    cdef Request* request
    cdef size_t carried = 0
    cdef uint32_t grant
    cdef bint is_fetch = False
    chain.count = 0
    # A call runs when its chain completes, so nothing follows its Reads.
    while replies.first != NULL and carried < CHAIN_BYTES and not is_fetch:
        request = <Request*>replies.first
        if request.is_callback and sets_callback_aside(rdma, request):
            continue
        is_fetch = not request.is_callback and exchange_of(request).is_fetching
        grant = rdma.grant
        if is_fetch:
            plan_fetch(request, &work)
        elif request.is_callback:
            plan_reply(request, &rdma.negotiated, rdma.negotiated.max_credits, &work)
        else:
            grant = min(grant + CREDIT_STEP, rdma.negotiated.max_credits)
            plan_reply(request, &rdma.negotiated, grant, &work)
        if work.count > min(rdma.send_room, MAX_WORK - chain.count):
            return
        memcpy(&chain.items[chain.count], work.items, work.count * sizeof(Work))
        chain.count += work.count
        carried += request.reply.at + (0 if request.window == NULL else request.payload.length)
        rdma.send_room -= work.count
        rdma.grant = grant
        exchange_of(request).work_posted = work.count
        exchange_of(request).ends_chain = False
        push(&rdma.posted, pop(replies))
        if request.is_callback:
            rdma.backchannel.in_flight += 1
            rdma.backchannel.last_sent_at = monotonic_now()


cdef void flush(Connection* connection) noexcept nogil:
    cdef RdmaConnection* rdma = <RdmaConnection*>connection
    cdef WorkList chain
    while not connection.is_closed:
        gather_chain(rdma, &chain)
        if chain.count == 0:
            return
        exchange_of(<Request*>rdma.posted.last).ends_chain = True
        mark_chain(&chain, rdma.sizes.inline_bytes)
        # The receives go first, since a reply frees a credit.
        if not (post_receives(rdma) and rdma.fabric.post(rdma, &chain)):
            close_connection(connection)


cdef void on_completed(RdmaConnection* rdma) noexcept nogil:
    cdef Request* request
    cdef Exchange* exchange
    cdef bint is_last = False
    rdma.connection.idle_seconds = 0
    if rdma.connection.replies.first != NULL:
        schedule_flush(&rdma.connection)
    while not is_last:
        request = <Request*>pop(&rdma.posted)
        exchange = exchange_of(request)
        is_last = exchange.ends_chain
        rdma.send_room += exchange.work_posted
        if exchange.is_fetching:
            exchange.is_fetching = False
            run_call(request)
        else:
            free_request(request)


cdef int poll(RdmaConnection* rdma, Completion* done) noexcept nogil:
    cdef int count = rdma.fabric.poll(rdma, done)
    cdef int index
    for index in range(count):
        if is_error(&done[index]) and not rdma.has_noted_error:
            rdma.has_noted_error = True
            note_failed_work(&rdma.connection, rdma.device_name, &done[index])
    return count


cdef void look_for_error(RdmaConnection* rdma) noexcept nogil:
    """The completion that says why may be behind flushes, or have been overtaken by the news of a disconnection."""
    cdef Completion done[COMPLETIONS_PER_POLL]
    # Nothing is posted any more, so the queue runs dry.
    while rdma.has_queues and not rdma.has_noted_error and poll(rdma, done) == COMPLETIONS_PER_POLL:
        pass


cdef int take_completions(RdmaConnection* rdma) noexcept nogil:
    """Return how many there were."""
    cdef Connection* connection = &rdma.connection
    cdef Completion done[COMPLETIONS_PER_POLL]
    cdef int count = poll(rdma, done)
    cdef int index
    begin_batch(&connection.thread.batch)
    for index in range(count):
        # A failure puts the queue pair in error, so only successes need matching to their requests.
        if done[index].status != IBV_WC_SUCCESS:
            close_connection(connection)
        elif done[index].work_id == SEND_WORK_ID:
            on_completed(rdma)
        else:
            on_received(rdma, done[index].work_id, done[index].length)
        if connection.is_closed:
            break
    end_batch(&connection.thread.batch)
    if count < 0 or not (connection.is_closed or post_receives(rdma)):
        close_connection(connection)
    return count


cdef bint start(Connection* connection) noexcept nogil:
    cdef RdmaConnection* rdma = <RdmaConnection*>connection
    return rdma.fabric.open(rdma)


cdef bint awaits_peer(Connection* connection) noexcept nogil:
    cdef RdmaConnection* rdma = <RdmaConnection*>connection
    return rdma.posted.first != NULL or rdma.backchannel.waiting.first != NULL


cdef void stop(Connection* connection) noexcept nogil:
    cdef RdmaConnection* rdma = <RdmaConnection*>connection
    look_for_error(rdma)
    rdma.fabric.close(rdma)
    while rdma.posted.first != NULL:
        free_request(<Request*>pop(&rdma.posted))
    while rdma.backchannel.waiting.first != NULL:
        free_request(<Request*>pop(&rdma.backchannel.waiting))
    if rdma.unbuffered != NULL:
        free_request(rdma.unbuffered)
        rdma.unbuffered = NULL


cdef Transport transport = Transport(start, receive, flush, awaits_peer, NULL, stop, NULL, False)


cdef RdmaConnection* new_rdma_connection(size_t size, const Fabric* fabric, const char* device_name) except NULL:
    cdef RdmaConnection* rdma = <RdmaConnection*>new_connection(size, &transport)
    rdma.fabric = fabric
    rdma.device_name = device_name
    return rdma
