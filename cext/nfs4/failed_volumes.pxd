from fusionpy._native.rpc.model cimport Request
from fusionpy._native.support.jobs cimport Job, Worker
from fusionpy._native.vfs.exports cimport Export

cdef enum:
    # Before a call in doubt gets DELAY on SEQUENCE. Longer than a failover; over RDMA Linux hangs up after 60 s.
    SILENCE_SECONDS = 20
    # Linux's, after that DELAY.
    PAUSE_SECONDS = 15

cdef bint has_shut_down(const Export* export) noexcept nogil
cdef int require_volume(const Request* request, bint changes_files) noexcept nogil
cdef int screen_result(Request* request, Worker* worker, int status, bint changes_files, bint is_query) noexcept nogil
cdef bint is_in_doubt(const Request* request) noexcept nogil
cdef void withhold_reply(Job* job, Worker* worker) noexcept nogil
