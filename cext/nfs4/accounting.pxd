from libc.stdint cimport int64_t

from fusionpy._native.rpc.model cimport Request
from fusionpy._native.support.jobs cimport Worker

# Only while metrics are on or `top` watches.
cdef void begin_timing(Request* request) noexcept nogil

cdef void note_operation(Request* request, Worker* worker, int status) noexcept nogil
cdef void count_copied(const Request* request, int64_t length) noexcept
cdef void end_usage(const Request* request, Worker* worker) noexcept nogil
