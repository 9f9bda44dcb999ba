from libc.stdint cimport int64_t, uint32_t

from fusionpy._native.observe.loads cimport Load, Origin
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.jobs cimport Worker

# Whether metrics are on or someone watches, and the second alone.
cdef int64_t is_kept
cdef int64_t is_watched
# It has no worker of its own to count with.
cdef Worker front_end

cdef void count_status(Worker* worker, int status) noexcept nogil
cdef void count_moved(Worker* worker, uint32_t export_id, bint is_rdma, int direction, uint32_t amount) noexcept nogil
cdef void count_call(Worker* worker, uint32_t opcode, int64_t nanoseconds) noexcept nogil
cdef void count_usage(Worker* worker, const Origin* origin, const Load* load) noexcept nogil
cdef void count_load(Worker* worker, const Origin* origin, Bytes handle, const Load* load) noexcept nogil
