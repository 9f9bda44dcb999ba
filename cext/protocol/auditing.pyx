"""What the native threads tell the audit log."""


cdef void note_result(Request* request, Worker* worker, int status) noexcept nogil:
    pass
