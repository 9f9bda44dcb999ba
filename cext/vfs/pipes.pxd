from libc.stdint cimport int64_t

# Carries page-cache pages from a file to a socket without a copy.
cdef struct Pipe:
    Pipe* next
    int reader
    int writer
    size_t held

cdef Pipe* open_pipes(size_t count, size_t capacity) noexcept nogil
cdef void close_pipes(Pipe* pipes) noexcept nogil
cdef int fill_pipe(Pipe* pipe, int file_descriptor, int64_t offset, size_t count) noexcept nogil
cdef ssize_t send_from_pipe(Pipe* pipe, int socket, bint more_follows) noexcept nogil
cdef void empty_pipe(Pipe* pipe) noexcept nogil
