"""Makes a request wait for its turn under the limits, on its protocol thread and with no bulk buffer.

So most wait before they run, but one whose call fills a buffer runs at once, and its reply waits.
"""

cimport wire
cimport fusionpy._native.protocol.limits as limits
from fusionpy._native.protocol.limits cimport BYTES, OPERATIONS, Resource, charge
from fusionpy._native.protocol.model cimport NO_POOL, Schedule
from fusionpy._native.support.atomics cimport atomic_add, atomic_get
from fusionpy._native.support.linux cimport CLOCK_MONOTONIC, read_clock
from fusionpy._native.vfs.outcomes cimport WAIT_FOR_LIMIT

cdef enum:
    MILLISECOND = 1000000
    # How soon waiting requests notice a change of the limits.
    LONGEST_SLEEP_MILLISECONDS = 100

cdef int64_t paced_calls = 0


cdef int pay(Request* request, Resource resource, int64_t amount) noexcept nogil:
    if request.compound.current.export == NULL:
        return wire.STATUS_OK
    cdef int64_t now = read_clock(CLOCK_MONOTONIC)
    cdef int64_t turn = charge(request, resource, amount, now)
    if turn < 0:
        return wire.STATUS_DELAY
    if turn <= now:
        return wire.STATUS_OK
    atomic_add(&paced_calls, 1)
    request.compound.due_at = max(request.compound.due_at, turn)
    return WAIT_FOR_LIMIT if request.call_pool == NO_POOL else wire.STATUS_OK


cdef inline bint is_limited(Resource resource) noexcept nogil:
    return atomic_get(&limits.limited_resources) >> resource & 1


cdef int pace_call(Request* request) noexcept nogil:
    """A COMPOUND counts as one operation, at the first that uses a file of an export."""
    if not is_limited(OPERATIONS) or request.compound.has_paid or request.compound.current.export == NULL:
        return wire.STATUS_OK
    request.compound.has_paid = True
    return pay(request, OPERATIONS, 1)


cdef int pace_bytes(Request* request, int64_t count) noexcept nogil:
    """An operation pays once, however often it starts again."""
    if not is_limited(BYTES) or request.compound.paid_operations > request.compound.operations_done:
        return wire.STATUS_OK
    request.compound.paid_operations = request.compound.operations_done + 1
    return pay(request, BYTES, count)


cdef inline bint is_earlier(const Request* one, const Request* other) noexcept nogil:
    return one.compound.due_at < other.compound.due_at


cdef void add(Schedule* schedule, Request* request) noexcept nogil:
    cdef size_t at = schedule.length
    schedule.length += 1
    while at and is_earlier(request, schedule.heap[(at - 1) // 2]):
        schedule.heap[at] = schedule.heap[(at - 1) // 2]
        at = (at - 1) // 2
    schedule.heap[at] = request


cdef Request* take_earliest(Schedule* schedule) noexcept nogil:
    cdef Request* earliest = schedule.heap[0]
    cdef size_t at = 0, child = 1
    schedule.length -= 1
    cdef Request* last = schedule.heap[schedule.length]
    while child < schedule.length:
        if child + 1 < schedule.length and is_earlier(schedule.heap[child + 1], schedule.heap[child]):
            child += 1
        if not is_earlier(schedule.heap[child], last):
            break
        schedule.heap[at] = schedule.heap[child]
        at, child = child, 2 * child + 1
    schedule.heap[at] = last
    return earliest


cdef bint hold_until_due(Request* request) noexcept nogil:
    """On its protocol thread. Return whether the request must wait, in which case its job runs afterwards."""
    if request.compound.due_at:
        add(&request.connection.thread.paced, request)
    return request.compound.due_at != 0


cdef void run_due(ProtocolThread* thread) noexcept nogil:
    """Turns that were given under earlier limits are void, and a server that is stopping holds nobody back."""
    cdef Request* request
    cdef int64_t generation = atomic_get(&limits.generation)
    cdef bint is_all_due = thread.is_draining or generation != thread.paced.generation
    thread.paced.generation = generation
    if thread.paced.length == 0:
        return
    cdef int64_t now = read_clock(CLOCK_MONOTONIC)
    while thread.paced.length and (is_all_due or thread.paced.heap[0].compound.due_at <= now):
        request = take_earliest(&thread.paced)
        request.compound.due_at = 0
        request.job.run(&request.job, &thread.worker)


cdef int milliseconds_until_due(const ProtocolThread* thread) noexcept nogil:
    """Only while some request waits."""
    cdef int64_t left = thread.paced.heap[0].compound.due_at - read_clock(CLOCK_MONOTONIC)
    return max(<int64_t>0, min((left + MILLISECOND - 1) // MILLISECOND, <int64_t>LONGEST_SLEEP_MILLISECONDS))


def counters():
    return {"paced_calls": atomic_get(&paced_calls)}
