from libc.stdint cimport int64_t, uint32_t, uint64_t

from fusionpy._native.state.model cimport Client

# Where a client may gain locks, delegations and reservations, as far as its summary on disk says.
cdef enum:
    FILES = 1
    DIRECTORIES = 2

# Under the client's lock.
cdef struct Reach:
    uint32_t allowed
    # Since Python last looked.
    uint32_t asked

cdef Reach* reach_of(const Client* client) noexcept nogil
cdef int require_reach(const Client* client, uint32_t reach) noexcept nogil
cdef Client* new_client(uint64_t id) noexcept nogil
cdef Client* hold_client(Client* client) noexcept nogil
cdef void release_client(Client* client) noexcept nogil
cdef void count_open_files(int64_t growth) noexcept nogil
cdef void count_lease_descriptors(int64_t growth) noexcept nogil
cdef int64_t descriptors_in_use() noexcept nogil
cdef bint has_stateids_to_spare(const Client* client) noexcept nogil
cdef bint has_room(const Client* client, bint takes_descriptor) noexcept nogil
cdef int admit_locked(const Client* client, bint is_new_state, bint takes_descriptor) noexcept nogil
cdef int admit_client(Client* client) noexcept nogil
