cimport wire
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.support.jobs cimport PROTOCOL_THREAD, Worker
from fusionpy._native.vfs.exports cimport Export

cdef const Export* export_needed(const Request* request) noexcept nogil
cdef int check_pool(Request* request, Worker* worker) noexcept nogil
cdef void address_to_pool(Request* request) noexcept nogil


cdef inline int check_route(Request* request, Worker* worker) noexcept nogil:
    """Before each operation: whether it may run on this thread, or was sent back by its volume's pool."""
    if worker.place != PROTOCOL_THREAD:
        return check_pool(request, worker)
    if request.job.is_refused:
        request.job.is_refused = False
        return wire.STATUS_DELAY
    return wire.STATUS_OK
