"""The verbs fabric: one reliable queue pair on a RoCE or InfiniBand device, owned by one protocol thread."""

from libc cimport errno
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset
from posix.fcntl cimport F_SETFL, O_NONBLOCK, fcntl

from fusionpy._native.protocol.context cimport begin_batch, end_batch
from fusionpy._native.protocol.model cimport LARGE_BUFFER, Connection, Watch
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.linux cimport EPOLLIN
cimport fusionpy._native.transport.chunks as chunks
cimport fusionpy._native.transport.libverbs as lib
from fusionpy._native.transport.chunks cimport MAX_INLINE, MAX_WORK, Work, WorkList
from fusionpy._native.transport.connections cimport close_connection, end_watch, set_watch
from fusionpy._native.transport.polling cimport keep_polling
from fusionpy._native.transport.rdma cimport (
    MAX_RECEIVES, Fabric, RdmaConnection, establish, new_rdma_connection, on_completed, on_received,
)
from fusionpy._native.transport.threads cimport assign, peer_at

cdef enum:
    SEND_DEPTH = 512
    COMPLETIONS_PER_POLL = 64
    # Sends up to this size travel in the work request, which saves the card a fetch. READ's and WRITE's fit.
    WANTED_INLINE = 256
    # A receive's work id is its index.
    SEND_WORK_ID = MAX_RECEIVES

cdef struct VerbsConnection:
    RdmaConnection rdma
    Offer offer
    const Device* device
    bint is_accepted
    lib.ibv_comp_channel* channel
    lib.ibv_cq* completions
    lib.ibv_mr* receives
    uint32_t max_inline
    # Receives wait here to be posted in one chain, at the latest before the next Send.
    uint32_t unposted[MAX_RECEIVES]
    size_t unposted_count
    Watch event_watch
    Watch completion_watch

cdef int64_t failed_setups = 0
cdef int64_t setup_errno = 0
cdef int64_t failed_work = 0


cdef bint post_receives(VerbsConnection* verbs) noexcept nogil:
    cdef lib.ibv_sge buffers[MAX_RECEIVES]
    cdef lib.ibv_recv_wr requests[MAX_RECEIVES]
    cdef lib.ibv_recv_wr* first = NULL
    cdef lib.ibv_recv_wr* refused
    cdef uint32_t index
    while verbs.unposted_count:
        verbs.unposted_count -= 1
        index = verbs.unposted[verbs.unposted_count]
        buffers[index] = lib.ibv_sge(<size_t>verbs.rdma.receives[index], MAX_INLINE, verbs.receives.lkey)
        requests[index] = lib.ibv_recv_wr(index, first, &buffers[index], 1)
        first = &requests[index]
    return first == NULL or lib.ibv_post_recv(verbs.offer.id.qp, first, &refused) == 0


cdef int take_completions(VerbsConnection* verbs) noexcept nogil:
    """Return how many there were."""
    cdef Connection* connection = &verbs.rdma.connection
    cdef lib.ibv_wc done[COMPLETIONS_PER_POLL]
    cdef int count = lib.ibv_poll_cq(verbs.completions, COMPLETIONS_PER_POLL, done)
    cdef int index
    begin_batch(&connection.thread.batch)
    for index in range(count):
        # A failure puts the queue pair in error, so only successes need matching to their requests.
        if done[index].status != lib.IBV_WC_SUCCESS:
            atomic_add(&failed_work, 1)
            close_connection(connection)
        elif done[index].wr_id == SEND_WORK_ID:
            on_completed(&verbs.rdma)
        else:
            on_received(&verbs.rdma, done[index].wr_id, done[index].byte_len)
        if connection.is_closed:
            break
    end_batch(&connection.thread.batch)
    if count < 0 or (not connection.is_closed and not post_receives(verbs)):
        close_connection(connection)
    return count


cdef bint poll(Connection* connection, bint is_last) noexcept nogil:
    cdef VerbsConnection* verbs = <VerbsConnection*>connection
    if not is_last:
        return take_completions(verbs) > 0
    # Ask first and empty the queue second, so that no completion falls between the two.
    if lib.ibv_req_notify_cq(verbs.completions, 0):
        close_connection(connection)
    cdef int total = 0
    cdef int count = COMPLETIONS_PER_POLL
    while count == COMPLETIONS_PER_POLL and not connection.is_closed:
        count = take_completions(verbs)
        total += count
    return total > 0


cdef void on_completion_event(Connection* connection, uint32_t events) noexcept nogil:
    cdef lib.ibv_cq* queue
    cdef void* context
    if lib.ibv_get_cq_event((<VerbsConnection*>connection).channel, &queue, &context) == 0:
        lib.ibv_ack_cq_events(queue, 1)
        keep_polling(connection, poll)
    elif errno.errno != errno.EAGAIN:
        close_connection(connection)


cdef void on_connection_event(Connection* connection, uint32_t events) noexcept nogil:
    cdef lib.rdma_cm_event* event
    if lib.rdma_get_cm_event((<VerbsConnection*>connection).offer.events, &event):
        if errno.errno != errno.EAGAIN:
            close_connection(connection)
        return
    cdef bint is_good = event.event == lib.RDMA_CM_EVENT_ESTABLISHED
    lib.rdma_ack_cm_event(event)
    if not is_good:
        close_connection(connection)


cdef bint watch_descriptor(Watch* watch, int descriptor) noexcept nogil:
    watch.descriptor = descriptor
    return fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0 and set_watch(watch, EPOLLIN)


cdef bint create_queues(VerbsConnection* verbs, uint32_t send_depth, uint32_t receives) noexcept nogil:
    cdef ibv_context* context = verbs.device.context
    cdef lib.ibv_qp_init_attr wanted
    verbs.channel = lib.ibv_create_comp_channel(context)
    if verbs.channel == NULL or not watch_descriptor(&verbs.completion_watch, verbs.channel.fd):
        return False
    # Room for every work request: in error, even the unsignalled ones complete.
    verbs.completions = lib.ibv_create_cq(
        context, send_depth + receives, NULL, verbs.channel, verbs.rdma.connection.id % context.num_comp_vectors
    )
    if verbs.completions == NULL or lib.ibv_req_notify_cq(verbs.completions, 0):
        return False
    verbs.receives = lib.ibv_reg_mr(
        verbs.device.domain, verbs.rdma.receives, sizeof(verbs.rdma.receives), lib.IBV_ACCESS_LOCAL_WRITE
    )
    memset(&wanted, 0, sizeof(wanted))
    wanted.send_cq = wanted.recv_cq = verbs.completions
    wanted.qp_type = lib.IBV_QPT_RC
    wanted.cap.max_send_wr = send_depth
    wanted.cap.max_recv_wr = receives
    wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 1
    if verbs.receives == NULL:
        return False
    # No query tells how much a device can send inline.
    verbs.max_inline = WANTED_INLINE
    while True:
        wanted.cap.max_inline_data = verbs.max_inline
        if lib.rdma_create_qp(verbs.offer.id, verbs.device.domain, &wanted) == 0:
            return True
        if verbs.max_inline == 0:
            return False
        verbs.max_inline = verbs.max_inline // 2 if verbs.max_inline > 64 else 0


cdef bint carries_largest_transfer(const rdma_cm_id* id) noexcept nogil:
    cdef lib.ibv_port_attr port
    errno.errno = lib.ibv_query_port(id.verbs, id.port_num, &port)
    if errno.errno == 0 and port.max_msg_sz < LARGE_BUFFER:
        errno.errno = errno.EMSGSIZE
    return errno.errno == 0


cdef bint open_verbs(RdmaConnection* rdma) noexcept nogil:
    cdef VerbsConnection* verbs = <VerbsConnection*>rdma
    cdef const ibv_device_attr* limits = &verbs.device.limits
    cdef int deepest = min(limits.max_qp_wr, limits.max_cqe // 2)
    cdef uint32_t send_depth = min(deepest, <int>SEND_DEPTH)
    cdef uint32_t receives = min(deepest, <int>MAX_RECEIVES)
    if (
        watch_descriptor(&verbs.event_watch, verbs.offer.events.fd)
        and carries_largest_transfer(verbs.offer.id)
        and create_queues(verbs, send_depth, receives)
        and establish(rdma, Bytes(&verbs.offer.private_data[0], verbs.offer.private_data_length), send_depth, receives)
    ):
        if not limits.device_cap_flags & lib.IBV_DEVICE_MEM_MGT_EXTENSIONS:
            rdma.terms.may_invalidate = False
        return True
    atomic_set(&setup_errno, errno.errno)
    atomic_add(&failed_setups, 1)
    return False


cdef bint post_receive(RdmaConnection* rdma, uint32_t index) noexcept nogil:
    cdef VerbsConnection* verbs = <VerbsConnection*>rdma
    verbs.unposted[verbs.unposted_count] = index
    verbs.unposted_count += 1
    return True


cdef bint accept(RdmaConnection* rdma, Bytes private_data) noexcept nogil:
    cdef VerbsConnection* verbs = <VerbsConnection*>rdma
    cdef lib.rdma_conn_param terms
    # No responder resources: the client never reads the server's memory.
    memset(&terms, 0, sizeof(terms))
    terms.private_data = private_data.data
    terms.private_data_len = private_data.length
    terms.initiator_depth = max(1, min(<int>verbs.offer.read_depth, verbs.device.limits.max_qp_init_rd_atom))
    verbs.is_accepted = post_receives(verbs) and lib.rdma_accept(verbs.offer.id, &terms) == 0
    return verbs.is_accepted


cdef void describe(const Work* work, lib.ibv_send_wr* request) noexcept nogil:
    if work.kind == chunks.SEND:
        request.opcode = lib.IBV_WR_SEND
    elif work.kind == chunks.SEND_WITH_INVALIDATE:
        request.opcode = lib.IBV_WR_SEND_WITH_INV
        request.invalidate_rkey = work.key
    else:
        request.opcode = lib.IBV_WR_RDMA_READ if work.kind == chunks.READ else lib.IBV_WR_RDMA_WRITE
        request.remote_addr = work.offset
        request.rkey = work.key


cdef bint post(RdmaConnection* rdma, const WorkList* work) noexcept nogil:
    """One chain, with only its last request signalled."""
    cdef VerbsConnection* verbs = <VerbsConnection*>rdma
    cdef lib.ibv_send_wr requests[MAX_WORK]
    cdef lib.ibv_sge buffers[MAX_WORK]
    cdef lib.ibv_send_wr* refused
    cdef const Work* item
    cdef size_t index
    memset(requests, 0, work.count * sizeof(lib.ibv_send_wr))
    for index in range(work.count):
        item = &work.items[index]
        buffers[index] = lib.ibv_sge(<size_t>item.local, item.length, verbs.device.buffers.lkey)
        describe(item, &requests[index])
        requests[index].wr_id = SEND_WORK_ID
        requests[index].sg_list = &buffers[index]
        requests[index].num_sge = 1
        if item.kind != chunks.READ and item.length <= verbs.max_inline:
            requests[index].send_flags = lib.IBV_SEND_INLINE
        if index + 1 < work.count:
            requests[index].next = &requests[index + 1]
        else:
            requests[index].send_flags |= lib.IBV_SEND_SIGNALED
    return post_receives(verbs) and lib.ibv_post_send(verbs.offer.id.qp, requests, &refused) == 0


cdef void close_verbs(RdmaConnection* rdma) noexcept nogil:
    cdef VerbsConnection* verbs = <VerbsConnection*>rdma
    cdef rdma_cm_id* id = verbs.offer.id
    end_watch(&verbs.event_watch)
    end_watch(&verbs.completion_watch)
    if verbs.is_accepted:
        lib.rdma_disconnect(id)
    else:
        lib.rdma_reject(id, NULL, 0)
    if id.qp != NULL:
        lib.rdma_destroy_qp(id)
    if verbs.receives != NULL:
        lib.ibv_dereg_mr(verbs.receives)
    if verbs.completions != NULL:
        lib.ibv_destroy_cq(verbs.completions)
    if verbs.channel != NULL:
        lib.ibv_destroy_comp_channel(verbs.channel)
    lib.rdma_destroy_id(id)
    lib.rdma_destroy_event_channel(verbs.offer.events)


cdef Fabric fabric = Fabric(open_verbs, post_receive, accept, post, close_verbs)


cdef uint64_t adopt(const Offer* offer, const Device* device, str address) except 0:
    """Take over the offer's id and channel, and return the connection's."""
    peer = peer_at(address, 0, True)
    cdef VerbsConnection* verbs = <VerbsConnection*>new_rdma_connection(sizeof(VerbsConnection), &fabric)
    verbs.offer = offer[0]
    verbs.device = device
    verbs.event_watch = Watch(on_connection_event, &verbs.rdma.connection, -1, 0)
    verbs.completion_watch = Watch(on_completion_event, &verbs.rdma.connection, -1, 0)
    verbs.rdma.connection.watches = [&verbs.event_watch, &verbs.completion_watch]
    return assign(&verbs.rdma.connection, peer, device.node)


def last_setup_errno():
    return atomic_get(&setup_errno)


def counters():
    return {"rdma_failed_setups": atomic_get(&failed_setups), "rdma_failed_work": atomic_get(&failed_work)}
