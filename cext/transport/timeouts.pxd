from fusionpy._native.protocol.model cimport ProtocolThread

cdef void close_stalled_connections(ProtocolThread* thread) noexcept nogil
