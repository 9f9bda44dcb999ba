from libc.stdint cimport uint32_t, uint64_t

cimport wire

cdef enum:
    ANONYMOUS = 65534

cdef struct Credential:
    # A keyed hash of the rest, so that no client can choose ids that pass for another user's.
    uint64_t fingerprint
    # Whether the file system capabilities go with it.
    uint32_t privileged
    uint32_t uid
    uint32_t gid
    uint32_t group_count
    uint32_t groups[wire.RPC_MAX_GROUPS]

# Whose ids give way to the anonymous `uid` and `gid`.
cdef struct Squashing:
    bint root
    bint all
    uint32_t uid
    uint32_t gid

cdef class Caller:
    cdef Credential credential

cdef void map_credential(const Credential* claimed, const Squashing* squashing, Credential* mapped) noexcept nogil
cdef void pin_identity() noexcept nogil
cdef int act_as(const Credential* credential) noexcept nogil
cdef bint is_acting_as(const Credential* credential) noexcept nogil
cdef int act_with_privilege() noexcept nogil
cdef int act_as_server() noexcept nogil
