from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cimport wire


cdef extern from *:
    # To the kernel this id means "leave unchanged". It always ends as the anonymous one.
    const uint32_t NO_ID "0xFFFFFFFFU"

cdef enum:
    ANONYMOUS = 65534
    # Active Directory allows a user about 1,015.
    MAX_NAME_SERVICE_GROUPS = 1024
    # The name service's, after those that a client sent.
    MAX_GROUPS = wire.RPC_MAX_GROUPS + MAX_NAME_SERVICE_GROUPS

# Large, and mostly unused: copy it with `copy_credential`.
cdef struct Credential:
    # A keyed hash of the rest, so that no client can choose ids that pass for another user's.
    uint64_t fingerprint
    # Only with more groups than AUTH_SYS carries: `digest_of` the name service's, so that no call hashes them all.
    uint64_t groups_digest
    # Whether the file system capabilities go with it.
    uint32_t privileged
    uint32_t uid
    uint32_t gid
    uint32_t group_count
    uint32_t groups[MAX_GROUPS]

# Whose ids give way to the anonymous `uid` and `gid`.
cdef struct Squashing:
    bint root
    bint all
    uint32_t uid
    uint32_t gid

cdef class Caller:
    cdef Credential credential

cdef uint64_t digest_of(const void* data, size_t length) noexcept nogil
cdef int fill_credential(Credential* claimed, uint32_t uid, uint32_t gid, groups) except -1
cdef void map_credential(const Credential* claimed, const Squashing* squashing, Credential* mapped) noexcept nogil
cdef void pin_identity() noexcept nogil
cdef int act_as(const Credential* credential) noexcept nogil
cdef bint is_acting_as(const Credential* credential) noexcept nogil
cdef int act_with_privilege() noexcept nogil
cdef int act_as_server() noexcept nogil
cdef int use_umask(uint32_t mask) noexcept nogil
cdef int borrow_effective_uid(uint32_t uid) noexcept nogil
cdef int return_effective_uid() noexcept nogil
cdef bint borrow_administration() noexcept nogil
cdef void return_administration() noexcept nogil


cdef inline size_t used_size(const Credential* credential) noexcept nogil:
    return <uint8_t*>&credential.groups[credential.group_count] - <uint8_t*>credential


cdef inline void copy_credential(Credential* target, const Credential* source) noexcept nogil:
    memcpy(target, source, used_size(source))
