from fusionpy._native.protocol.model cimport Request

cdef int identify(Request* request) noexcept nogil
