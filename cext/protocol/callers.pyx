"""Who a call's credential stands for."""

cimport wire


cdef int identify(Request* request) noexcept nogil:
    return wire.STATUS_OK
