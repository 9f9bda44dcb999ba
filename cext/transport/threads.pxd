from libc.stdint cimport uint8_t, uint64_t

from fusionpy._native.protocol.model cimport Connection, Transport

# All requests and buffers lie in this one mapping, which is registered once with each RDMA device.
cdef uint8_t* buffer_memory
cdef size_t buffer_memory_size

cdef Connection* new_connection(size_t size, const Transport* transport) except NULL
cdef uint64_t assign(Connection* connection) noexcept
