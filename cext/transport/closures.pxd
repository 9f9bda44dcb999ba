from fusionpy._native.rpc.model cimport Connection
from fusionpy._native.transport.queues cimport Completion

cpdef enum Closure:
    RECORD_TOO_LONG
    STALLED
    STALLED_WHILE_OTHERS_WAITED
    STALLED_IN_HANDSHAKE
    DATA_BEFORE_HANDSHAKE

cdef void turn_out(Connection* connection, Closure cause) noexcept nogil
cdef void note_failed_work(const Connection* connection, const char* device, const Completion* done) noexcept nogil
