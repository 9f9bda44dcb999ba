"""Tells the per-thread counters what each call has done."""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

cimport wire
from fusionpy._native.observe.audit.known_names cimport handle_in
cimport fusionpy._native.observe.counters as counters
from fusionpy._native.observe.counters cimport count_call, count_load, count_moved, count_status, count_usage
from fusionpy._native.observe.loads cimport Load, Origin
from fusionpy._native.rpc.model cimport Batch, Compound, Usage
from fusionpy._native.state.model cimport READING, WRITING
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.linux cimport CLOCK_MONOTONIC, read_clock
from fusionpy._native.vfs.credentials cimport NO_ID


cdef void begin_timing(Request* request) noexcept nogil:
    """The calls of a batch had all arrived when it began, so they share one reading of the clock."""
    cdef Batch* batch = request.compound.batch
    if batch == NULL:
        request.compound.usage.began_at = read_clock(CLOCK_MONOTONIC)
        return
    if not batch.began_at:
        batch.began_at = read_clock(CLOCK_MONOTONIC)
    request.compound.usage.began_at = batch.began_at


cdef inline uint32_t uid_of(const Request* request) noexcept nogil:
    """Before squashing, as for limits. A principal has an id only once an export has taken the call."""
    cdef bint is_taken = request.compound.current.export != NULL and not request.compound.has_wrong_flavor
    return request.claimed.uid if is_taken or request.flavor == wire.FLAVOR_SYS else NO_ID


cdef inline void find_origin(const Request* request, Origin* origin) noexcept nogil:
    cdef const Compound* compound = &request.compound
    origin.client_id, origin.uid = compound.client_id, uid_of(request)
    origin.export_id = 0 if compound.current.file == NULL else compound.current.export.id
    memcpy(origin.address, request.connection.peer.address, sizeof(origin.address))


cdef inline void note_usage(const Request* request, Worker* worker, Load load) noexcept nogil:
    cdef Origin origin
    find_origin(request, &origin)
    count_usage(worker, &origin, &load)


cdef inline bint has_moved_data(const Usage* usage) noexcept nogil:
    """Such a call is counted with its first bytes, so that a READ or a WRITE visits the table once."""
    return usage.moved[<int>READING] or usage.moved[<int>WRITING]


cdef void note_moved(Request* request, Worker* worker) noexcept nogil:
    """At once, since the call may go on to another export."""
    cdef Compound* compound = &request.compound
    cdef bint is_read = compound.opcode == wire.OP_READ
    cdef int direction = <int>(READING if is_read else WRITING)
    cdef uint32_t read = compound.moved if is_read else 0
    note_usage(request, worker, Load(not has_moved_data(&compound.usage), read, compound.moved - read, 0, 0))
    compound.usage.moved[direction] += compound.moved
    if compound.usage.began_at:
        count_moved(worker, compound.current.export.id, request.connection.peer.is_rdma, direction, compound.moved)


cdef void note_operation(Request* request, Worker* worker, int status) noexcept nogil:
    """For each that fails or needs a file. A call goes by the first that does more than accompany another."""
    cdef Compound* compound = &request.compound
    if compound.usage.main_opcode in (0, wire.OP_GETATTR, wire.OP_SAVEFH):
        compound.usage.main_opcode = compound.opcode
    if status:
        if compound.usage.began_at:
            count_status(worker, status)
    elif compound.opcode in (wire.OP_READ, wire.OP_WRITE) and compound.moved:
        note_moved(request, worker)


cdef void count_copied(const Request* request, int64_t length) noexcept:
    """On the front end, which runs COPY and CLONE. They count towards the target's export."""
    note_usage(request, &counters.front_end, Load(0, 0, 0, 0, length))


cdef void note_load(const Request* request, Worker* worker, int64_t nanoseconds) noexcept nogil:
    cdef const Compound* compound = &request.compound
    cdef Load load = Load(1, compound.usage.moved[<int>READING], compound.usage.moved[<int>WRITING], nanoseconds, 0)
    cdef Bytes handle = Bytes(<const unsigned char*>b"", 0)
    cdef Origin origin
    find_origin(request, &origin)
    if compound.current.file != NULL:
        handle = handle_in(&compound.current.file.key)
    count_load(worker, &origin, handle, &load)


cdef void end_usage(const Request* request, Worker* worker) noexcept nogil:
    """Call while the request still holds its files. A replayed call has none, so `usage` counts it once."""
    cdef const Usage* usage = &request.compound.usage
    if request.compound.current.file != NULL and not has_moved_data(usage):
        note_usage(request, worker, Load(1, 0, 0, 0, 0))
    if not usage.began_at:
        return
    cdef int64_t nanoseconds = read_clock(CLOCK_MONOTONIC) - usage.began_at
    count_call(worker, usage.main_opcode or request.compound.opcode, nanoseconds)
    if atomic_get(&counters.is_watched):
        note_load(request, worker, nanoseconds)
