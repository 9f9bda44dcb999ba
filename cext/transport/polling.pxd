from fusionpy._native.protocol.model cimport Connection, PollFunction, ProtocolThread

cdef void keep_polling(Connection* connection, PollFunction poll) noexcept nogil
cdef void poll_connections(ProtocolThread* thread) noexcept nogil
