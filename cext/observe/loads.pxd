from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.state.model cimport MAX_KERNEL_HANDLE
from fusionpy._native.support.cursor cimport Bytes

# It has no padding, so that it can be compared as bytes.
cdef struct Origin:
    uint64_t client_id
    uint8_t address[16]
    uint32_t uid
    uint32_t export_id

cdef struct Load:
    int64_t calls
    int64_t bytes_read
    int64_t bytes_written
    int64_t nanoseconds
    int64_t bytes_copied

cdef struct Row:
    Origin origin
    Load load
    uint32_t handle_length
    uint8_t handle[4 + MAX_KERNEL_HANDLE]

cdef struct RowTable:
    size_t capacity
    size_t length
    # A hash table of twice the capacity. Each place has a row's number, counting from 1, or 0.
    uint32_t* places
    Row* rows
    # The one that was added to last, or NULL.
    Row* last

# One block of memory, for `free`.
cdef struct LoadTable:
    Load total
    RowTable by_origin
    RowTable by_file

cdef LoadTable* new_load_table(size_t origins, size_t files) noexcept nogil
cdef void add_to_origin(LoadTable* loads, const Origin* origin, const Load* load) noexcept nogil
cdef void add_call(LoadTable* loads, const Origin* origin, Bytes handle, const Load* load) noexcept nogil


cdef class Window:
    cdef LoadTable* loads

    cdef void add(self, const LoadTable* more) noexcept
