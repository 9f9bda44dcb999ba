"""The front end's references to native clients and states. No method waits for a disk."""

from collections import namedtuple

from fusionpy.xdr.common import Stateid as WireStateid

cimport cython
from libc.stdint cimport SIZE_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cimport wire
from fusionpy._native.nfs4.stateids cimport open_behind
from fusionpy._native.state.clients cimport has_room, new_client, reach_of, release_client
from fusionpy._native.state.fair_shares cimport cost_of_delegations
from fusionpy._native.state.model cimport MAX_OPENERS, STATE_KINDS, File, Link, Opener, SlotUse, Stateid, release_file
from fusionpy._native.state.opens cimport add_lock_state
from fusionpy._native.state.stateids cimport (
    advance_stateid, end_state, free_stateid, hold_file_of, hold_state, release_state, stateid_of,
)
from fusionpy._native.support.atomics cimport atomic_get, atomic_set
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock
from fusionpy._native.vfs.exports cimport Export, Filehandle, find_export
from fusionpy._native.vfs.leases cimport end_implied, end_unused_lease
from fusionpy._native.vfs.references cimport FileRef, file_in, raise_unless_ok, wrap_filehandle

# Of a client. The first counts all its stateids, and the last two those that are revoked and not yet freed.
StateCounts = namedtuple("StateCounts", "stateids opens delegations revoked_delegations revoked_by_administrator")


cdef StateRef wrap_state(State* owned):
    if owned == NULL:
        return None
    cdef StateRef wrapper = StateRef.__new__(StateRef)
    wrapper.state = owned
    return wrapper


cdef list states_in(Link* head, pthread_mutex_t* lock, size_t most):
    """No Python object is made under the lock, where a collection would hold up the protocol threads."""
    cdef size_t count = 0, index
    pthread_mutex_lock(lock)
    cdef Link* link = head.next
    while link.state != NULL and count < most:
        link, count = link.next, count + 1
    cdef State** found = <State**>malloc((count + 1) * sizeof(State*))
    link = head.next
    for index in range(0 if found == NULL else count):
        found[index], link = hold_state(link.state), link.next
    pthread_mutex_unlock(lock)
    if found == NULL:
        raise MemoryError
    try:
        return [wrap_state(found[index]) for index in range(count)]
    finally:
        free(found)


def opens_of(FileRef file not None):
    return states_in(&file_in(file).opens, &file_in(file).lock, SIZE_MAX)


def delegations_of(FileRef file not None):
    return states_in(&file_in(file).delegations, &file_in(file).lock, SIZE_MAX)


@cython.final
cdef class ClientRef:
    def __cinit__(self, uint64_t id, bytes owner not None):
        self.client = new_client(id)
        if self.client == NULL:
            raise MemoryError
        self.client.owner_hash = xxhash(<char*>owner, len(owner))

    def __dealloc__(self):
        release_client(self.client)

    @property
    def has_reclaimed(self):
        return atomic_get(&self.client.has_reclaimed) != 0

    def finish_reclaim(self):
        atomic_set(&self.client.has_reclaimed, True)

    def set_backchannel(self, bint is_up):
        atomic_set(&self.client.has_backchannel, is_up)

    @property
    def counts(self):
        cdef Client copy
        pthread_mutex_lock(&self.client.lock)
        memcpy(copy.held_counts, self.client.held_counts, sizeof(copy.held_counts))
        copy.state_count, copy.revoked_delegations = self.client.state_count, self.client.revoked_delegations
        copy.revoked_by_administrator = self.client.revoked_by_administrator
        pthread_mutex_unlock(&self.client.lock)
        return StateCounts(
            copy.state_count, copy.held_counts[wire.STATE_KIND_OPEN], copy.held_counts[wire.STATE_KIND_DELEGATION],
            copy.revoked_delegations, copy.revoked_by_administrator,
        )

    @property
    def cost_of_delegations(self):
        """In descriptors, to hold against a fair share."""
        pthread_mutex_lock(&self.client.lock)
        cdef int64_t cost = cost_of_delegations(self.client)
        pthread_mutex_unlock(&self.client.lock)
        return cost

    def has_room(self, bint takes_descriptor):
        pthread_mutex_lock(&self.client.lock)
        cdef bint has = has_room(self.client, takes_descriptor)
        pthread_mutex_unlock(&self.client.lock)
        return has

    def set_recorded(self, bint is_recorded):
        pthread_mutex_lock(&self.client.lock)
        self.client.is_recorded = is_recorded
        pthread_mutex_unlock(&self.client.lock)

    def set_reach(self, uint32_t reach):
        """With none, its next state of any kind takes an upcall."""
        pthread_mutex_lock(&self.client.lock)
        reach_of(self.client).allowed = reach
        self.client.is_recorded &= reach != 0
        pthread_mutex_unlock(&self.client.lock)

    def reach_asked(self, bint starts_anew=False):
        pthread_mutex_lock(&self.client.lock)
        cdef uint32_t reach = reach_of(self.client).asked
        if starts_anew:
            reach_of(self.client).asked = 0
        pthread_mutex_unlock(&self.client.lock)
        return reach

    @property
    def holds_directories(self):
        pthread_mutex_lock(&self.client.lock)
        cdef bint holds = self.client.delegation_counts[wire.DELEGATION_KIND_DIRECTORY] != 0
        pthread_mutex_unlock(&self.client.lock)
        return holds

    def drop_record_if_idle(self):
        """Return whether it has no state, and now gets none without an upcall."""
        pthread_mutex_lock(&self.client.lock)
        cdef bint is_idle = self.client.state_count == 0
        self.client.is_recorded &= not is_idle
        pthread_mutex_unlock(&self.client.lock)
        return is_idle

    def end(self):
        """It gets no more state."""
        pthread_mutex_lock(&self.client.lock)
        self.client.has_ended = True
        pthread_mutex_unlock(&self.client.lock)

    def states(self, uint32_t kind, size_t most=SIZE_MAX):
        """The oldest first, with those that are revoked and not yet freed."""
        if kind >= STATE_KINDS:
            raise ValueError(f"there is no kind {kind}")
        return states_in(&self.client.states[kind], &self.client.lock, most)


@cython.final
cdef class StateRef:
    def __dealloc__(self):
        release_state(self.state)

    def __hash__(self):
        return <size_t>self.state >> 4

    def __eq__(self, other):
        return isinstance(other, StateRef) and self.state == (<StateRef>other).state

    @property
    def kind(self):
        return self.state.kind

    @property
    def client_id(self):
        return self.state.client.id

    @property
    def stateid(self):
        cdef Stateid stateid = stateid_of(self.state)
        return WireStateid(stateid.sequence, stateid.other[:sizeof(stateid.other)])

    @property
    def is_held(self):
        return atomic_get(&self.state.refusal) == wire.STATUS_OK

    @property
    def access(self):
        return atomic_get(&open_behind(self.state).access)

    @property
    def deny(self):
        cdef File* file = hold_file_of(self.state)
        if file == NULL:
            return 0
        pthread_mutex_lock(&file.lock)
        cdef uint32_t deny = self.state.deny
        pthread_mutex_unlock(&file.lock)
        release_file(file)
        return deny

    @property
    def openers(self):
        """The uid and the export's id of each. None are left once it has ended."""
        cdef State* state = open_behind(self.state)
        cdef File* file = hold_file_of(state)
        cdef Opener openers[MAX_OPENERS]
        if file == NULL:
            return []
        pthread_mutex_lock(&file.lock)
        cdef size_t count = state.opener_count
        if count:
            memcpy(openers, state.openers, count * sizeof(Opener))
        pthread_mutex_unlock(&file.lock)
        release_file(file)
        return [(openers[index].uid, openers[index].export_id) for index in range(count)]

    @property
    def file(self):
        """Through the export of its first opener, if that is still served. None once it has ended."""
        openers = self.openers
        cdef Export* export = find_export(openers[0][1]) if openers else NULL
        cdef File* file = hold_file_of(self.state)
        return None if file == NULL else wrap_filehandle(Filehandle(export, file, NULL))

    @property
    def granted(self):
        """For a delegation: the one that its client knows of. That is the parent's if this one is only implied."""
        return self if self.state.parent == NULL else wrap_state(hold_state(self.state.parent))

    @property
    def delegation_kind(self):
        return self.state.grant.kind

    @property
    def change_at_grant(self):
        return self.state.grant.change

    @property
    def granted_in(self):
        """For a delegation: the session's id, the sequence number and the slot of the call that got it."""
        cdef const SlotUse* call = &self.state.grant.call
        return call.session_id[:sizeof(call.session_id)], call.sequence, call.slot

    def add_lock_state(self):
        """For an open. The new stateid is for the client only after `advance`."""
        cdef FileRef file = wrap_filehandle(Filehandle(NULL, hold_file_of(self.state), NULL))
        cdef State* lock
        raise_unless_ok(add_lock_state(file.target.file, self.state, &lock) if file.identity else self.state.refusal)
        return wrap_state(lock)

    def advance(self):
        """For a lock's stateid, which only the front end changes."""
        advance_stateid(self.state)
        return self.stateid

    def begin_recall(self):
        """False if the delegation has ended, or is being recalled already."""
        cdef File* file = hold_file_of(self.state)
        if file == NULL:
            return False
        pthread_mutex_lock(&file.lock)
        cdef bint is_news = self.state.is_held and not self.state.is_recalled
        self.state.is_recalled |= is_news
        file.recalls += is_news
        pthread_mutex_unlock(&file.lock)
        release_file(file)
        return is_news

    def revoke(self, int refusal):
        """Every use of the stateid gets the refusal until `release`. An open's lock states must have ended."""
        cdef File* file = hold_file_of(self.state)
        if file == NULL:
            return
        pthread_mutex_lock(&file.lock)
        end_state(self.state, refusal)
        pthread_mutex_unlock(&file.lock)
        end_unused_lease(file, False)
        end_implied(self.state)
        release_file(file)

    def release(self):
        self.revoke(wire.STATUS_BAD_STATEID)
        free_stateid(self.state)
