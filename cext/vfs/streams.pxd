from libc.stdint cimport int64_t

cdef enum:
    STREAMS_PER_FILE = 32

cdef struct Range:
    int64_t start
    int64_t end

# Reads that move through a file, give or take their order.
cdef struct Stream:
    Range covered
    int64_t bytes_read
    # What is to be read ahead and has not been asked of the disk yet.
    Range due
    int64_t last_read

# All zeros is the starting state.
cdef struct Streams:
    Stream items[STREAMS_PER_FILE]
    int64_t reads

cdef bint follow_read(Streams* streams, Range read, int64_t file_size) noexcept nogil
cdef Range take_due(Streams* streams) noexcept nogil
cdef Range next_gap(const Streams* streams, int64_t start) noexcept nogil
