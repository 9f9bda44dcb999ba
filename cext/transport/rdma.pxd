from libc.stdint cimport uint8_t, uint32_t

from fusionpy._native.protocol.model cimport Connection, Request
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.jobs cimport Queue
from fusionpy._native.transport.chunks cimport MAX_INLINE, Terms, WorkList

cdef enum:
    MAX_CREDITS = 128
    # Callback replies need receives beyond the credits.
    EXTRA_RECEIVES = 16
    MAX_RECEIVES = MAX_CREDITS + EXTRA_RECEIVES

# What a reliable connection must do. Each call returns whether the connection can go on.
cdef struct Fabric:
    # Leads, now or later, to `establish`.
    bint (*open)(RdmaConnection*) noexcept nogil
    bint (*post_receive)(RdmaConnection*, uint32_t index) noexcept nogil
    bint (*accept)(RdmaConnection*, Bytes private_data) noexcept nogil
    # Leads to one `on_completed`, after the last item. Lists complete in the order of posting.
    bint (*post)(RdmaConnection*, const WorkList* work) noexcept nogil
    # After it returns, the fabric touches no buffer.
    void (*close)(RdmaConnection*) noexcept nogil

cdef struct Arrival:
    uint32_t index
    uint32_t length

# The first member of each fabric's own structure.
cdef struct RdmaConnection:
    Connection connection
    const Fabric* fabric
    Terms terms
    # Free places in the send queue.
    size_t send_room
    Queue posted
    # A call that waits for its buffer, and how large that must be.
    Request* unbuffered
    size_t call_length
    # A ring of the receives that have come and have no request yet.
    Arrival arrivals[MAX_RECEIVES]
    size_t first_arrival
    size_t arrival_count
    uint8_t receives[MAX_RECEIVES][MAX_INLINE]

cdef RdmaConnection* new_rdma_connection(size_t size, const Fabric* fabric) except NULL
cdef bint establish(RdmaConnection* rdma, Bytes private_data, size_t send_depth, uint32_t receives) noexcept nogil
cdef void on_received(RdmaConnection* rdma, uint32_t index, uint32_t length) noexcept nogil
cdef void on_completed(RdmaConnection* rdma) noexcept nogil
