"""Clients, and how much state each may have.

An open or delegated file keeps a descriptor, and so does a locked one. They all draw on one share of the limit.
"""

from libc.stdlib cimport calloc, free

cimport wire
from fusionpy._native.state.model cimport STATE_KINDS, clear_link
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.support.outcomes cimport blocked

cdef struct ClientEntry:
    Client client
    Reach reach

cdef int64_t most_descriptors = 0
cdef int64_t most_states = 0
cdef int64_t open_files = 0
cdef int64_t lock_descriptors = 0
# Write delegations and delegated directories keep a second one.
cdef int64_t lease_descriptors = 0


cdef Client* new_client(uint64_t id) noexcept nogil:
    cdef Client* client = <Client*>calloc(1, sizeof(ClientEntry))
    if client != NULL:
        client.references, client.id = 1, id
        reach_of(client).allowed = FILES | DIRECTORIES
        pthread_mutex_init(&client.lock, NULL)
        for kind in range(STATE_KINDS):
            clear_link(&client.states[kind], NULL)
    return client


cdef Reach* reach_of(const Client* client) noexcept nogil:
    return &(<ClientEntry*>client).reach


cdef int require_reach(const Client* client, uint32_t reach) noexcept nogil:
    """With the client locked, before it gains what others would have to stay clear of after a crash."""
    reach_of(client).asked |= reach
    return wire.STATUS_OK if reach_of(client).allowed & reach else blocked(wire.UPCALL_RECORD_CLIENT)


cdef Client* hold_client(Client* client) noexcept nogil:
    atomic_add(&client.references, 1)
    return client


cdef void release_client(Client* client) noexcept nogil:
    if client != NULL and atomic_add(&client.references, -1) == 0:
        free(client)


cdef void count_open_files(int64_t growth) noexcept nogil:
    atomic_add(&open_files, growth)


cdef void count_lease_descriptors(int64_t growth) noexcept nogil:
    atomic_add(&lease_descriptors, growth)


cdef int64_t descriptors_in_use() noexcept nogil:
    return atomic_get(&open_files) + atomic_get(&lock_descriptors) + atomic_get(&lease_descriptors)


cdef bint has_stateids_to_spare(const Client* client) noexcept nogil:
    """With the client locked."""
    return client.state_count < atomic_get(&most_states) // 2


cdef bint has_room(const Client* client, bint takes_descriptor) noexcept nogil:
    """With the client locked. The last eighth of the descriptors is for clients that hold less than is free."""
    cdef int64_t free_now = atomic_get(&most_descriptors) - descriptors_in_use()
    if client.state_count >= atomic_get(&most_states):
        return False
    return not takes_descriptor or free_now > min(atomic_get(&most_descriptors) // 8, client.state_count)


cdef int admit_locked(const Client* client, bint is_new_state, bint takes_descriptor) noexcept nogil:
    if client.has_ended:
        return wire.STATUS_BADSESSION
    reach_of(client).asked |= FILES
    if not client.is_recorded:
        return blocked(wire.UPCALL_RECORD_CLIENT)
    if is_new_state and not has_room(client, takes_descriptor):
        return blocked(wire.UPCALL_MAKE_ROOM)
    return wire.STATUS_OK


cdef int admit_client(Client* client) noexcept nogil:
    """Whether it could open one more file. An OPEN that is refused must leave no new file behind."""
    pthread_mutex_lock(&client.lock)
    cdef int status = admit_locked(client, True, True)
    pthread_mutex_unlock(&client.lock)
    return status


def set_limits(int64_t descriptors, int64_t states_per_client):
    atomic_set(&most_descriptors, descriptors)
    atomic_set(&most_states, states_per_client)


def count_lock_descriptors(int64_t growth):
    atomic_add(&lock_descriptors, growth)


def counters():
    return {"open_files": atomic_get(&open_files), "lock_descriptors": atomic_get(&lock_descriptors)}
