from libc.stdint cimport uint64_t

from fusionpy._native.protocol.model cimport Connection, Transport

cdef Connection* new_connection(size_t size, const Transport* transport) except NULL
cdef uint64_t assign(Connection* connection, int node) noexcept
