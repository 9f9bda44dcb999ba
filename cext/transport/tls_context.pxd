from fusionpy._native.transport.libssl cimport SSL

cdef SSL* new_session() noexcept nogil
