from fusionpy._native.protocol.model cimport ProtocolThread

cdef void even_out(ProtocolThread* thread) noexcept nogil
