from libc.stdint cimport uint8_t

# All requests and buffers, in one range that each device registers once.
cdef uint8_t* buffer_memory
cdef size_t buffer_memory_size

cdef size_t map_buffers(list nodes, size_t bytes_each, bint may_take_reserved) except 0
cdef void unmap_buffers() noexcept
