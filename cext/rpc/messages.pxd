from libc.stdint cimport uint8_t, uint32_t

from fusionpy._native.rpc.model cimport Connection, Request
from fusionpy._native.support.jobs cimport Worker

# Returns False, having done nothing, if the arguments are garbage. Otherwise the reply is its to send.
ctypedef bint (*Procedure)(Request* request, Worker* worker) noexcept nogil

cdef void serve_compound_with(Procedure procedure) noexcept
cdef bint is_call(const uint8_t* data, size_t length) noexcept nogil
cdef void accept_call(Request* request) noexcept nogil
cdef bint take_callback_reply(Connection* connection, const uint8_t* data, size_t length) noexcept nogil
cdef void tell_front_end(Connection* connection, uint32_t event, const uint8_t* data, size_t length) noexcept nogil
