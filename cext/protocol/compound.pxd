from fusionpy._native.protocol.model cimport Request
from fusionpy._native.support.jobs cimport Job, Worker

cdef bint begin_compound(Request* request) noexcept nogil
cdef void advance(Job* job, Worker* worker) noexcept nogil
cdef void resume_with_result(Job* job, Worker* worker) noexcept nogil
cdef void rewind_operation(Request* request) noexcept nogil
