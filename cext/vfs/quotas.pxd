from libc.stdint cimport uint32_t, uint64_t

# A limit of 0 is none.
cdef struct Allowance:
    uint64_t used
    uint64_t limit

cdef struct Quota:
    uint32_t id
    Allowance size
    Allowance files

cdef bint enforces_user_quotas(int descriptor) noexcept nogil
cdef int read_user_quota(int descriptor, uint32_t uid, Quota* quota) noexcept nogil
