from fusionpy._native.protocol.model cimport Request

cdef void release_slot(Request* request) noexcept nogil
