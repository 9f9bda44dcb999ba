from fusionpy._native.protocol.model cimport Request
from fusionpy._native.support.jobs cimport Worker

cdef void note_result(Request* request, Worker* worker, int status) noexcept nogil
