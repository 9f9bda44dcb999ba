cimport wire
from fusionpy._native.protocol.model cimport Request

cdef int ask_after_miss(Request* request) noexcept nogil
cdef int ask_on_visit(Request* request) noexcept nogil


cdef inline bint is_among_homes(const Request* request) noexcept nogil:
    return (
        request.compound.current.export != NULL
        and request.compound.current.export.makes_homes
        and request.compound.current.file == request.compound.current.export.root
    )


cdef inline int or_make_home(Request* request, int status) noexcept nogil:
    """For LOOKUP, with the result of its search: the missing name may be that of the caller's home folder."""
    return ask_after_miss(request) if status == wire.STATUS_NOENT and is_among_homes(request) else status


cdef inline int make_home_on_visit(Request* request) noexcept nogil:
    """For ACCESS and READDIR.

    A Linux client that has been told that a name is missing tells all its users so without asking. But it sends
    ACCESS for each user who passes through the folder, and learns from that reply that the folder has changed.
    """
    return ask_on_visit(request) if is_among_homes(request) else wire.STATUS_OK
