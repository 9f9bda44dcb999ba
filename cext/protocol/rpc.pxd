from libc.stdint cimport uint8_t

from fusionpy._native.protocol.model cimport Connection, Request

cdef bint is_call(const uint8_t* data, size_t length) noexcept nogil
cdef void accept_call(Request* request) noexcept nogil
cdef bint take_callback_reply(Connection* connection, const uint8_t* data, size_t length) noexcept nogil
cdef void tell_front_end(Connection* connection, const uint8_t* data, size_t length) noexcept nogil
