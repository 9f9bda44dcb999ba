"""Delegations of files, for reading or writing, and of directories (RFC 8881 sections 10.4 and 10.9)."""

cimport wire
from fusionpy._native.state.clients cimport DIRECTORIES, FILES, admit_locked, require_reach
from fusionpy._native.state.conflicts cimport check, is_own
from fusionpy._native.state.fair_shares cimport count_delegation, has_room_to_spare
from fusionpy._native.state.model cimport (
    WRITING, Link, Opener, append, clear_link, is_alone, share_in, share_of_delegation,
)
from fusionpy._native.state.stateids cimport (
    add_opener, add_state, advance_stateid, end_state, find_by_owner, hold_state,
)
from fusionpy._native.support.atomics cimport atomic_set
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.linux cimport pthread_mutex_lock, pthread_mutex_unlock

cdef enum:
    # By one directory, whose return ends them all in one go. Git has this many for its objects, and a few more.
    MOST_IMPLIED = 300


cdef Intent intent_of(const Proposal* proposal) noexcept nogil:
    """A read delegation can go wherever an open that denies writing could, and a write one that denies all."""
    cdef uint32_t action = wire.ACTION_RECLAIM_DELEGATION if proposal.is_reclaim else wire.ACTION_DELEGATE
    if proposal.grant.kind != wire.DELEGATION_KIND_WRITE:
        return Intent(action, wire.SHARE_READ, wire.SHARE_WRITE, proposal.client, proposal.grant.export_id, NULL)
    # The locks that the server has for an open would be hidden from those that the holder grants by itself.
    cdef const State* own_open = proposal.open
    if own_open != NULL and own_open.lock_states:
        own_open = NULL
    return Intent(action, wire.SHARE_BOTH, wire.SHARE_BOTH, proposal.client, proposal.grant.export_id, own_open)


cdef int judge(const File* file, const Proposal* proposal, const Conditions* conditions) noexcept nogil:
    """With the file and the client locked."""
    cdef Intent intent = intent_of(proposal)
    if check(file, &intent, conditions):
        return wire.STATUS_SHARE_DENIED
    if find_by_owner(file, proposal.client, wire.STATE_KIND_DELEGATION, Bytes(NULL, 0)) != NULL:
        return wire.STATUS_EXIST
    if proposal.parent != NULL and not (proposal.parent.is_held and proposal.parent.implied_count < MOST_IMPLIED):
        return wire.STATUS_NOSPC
    if not (proposal.is_reclaim or has_room_to_spare(proposal.client, is_alone(&file.delegations))):
        return wire.STATUS_NOSPC
    cdef bint is_directory = proposal.grant.kind == wire.DELEGATION_KIND_DIRECTORY
    cdef int status = require_reach(proposal.client, DIRECTORIES if is_directory else FILES)
    return admit_locked(proposal.client, False, False) or status


cdef int check_delegation(File* file, const Proposal* proposal, const Conditions* conditions) noexcept nogil:
    """SHARE_DENIED if the file is contended, and another verdict if the client can have none for another reason."""
    pthread_mutex_lock(&file.lock)
    pthread_mutex_lock(&proposal.client.lock)
    cdef int status = judge(file, proposal, conditions)
    pthread_mutex_unlock(&proposal.client.lock)
    pthread_mutex_unlock(&file.lock)
    return status


cdef void adopt(State* parent, State* implied) noexcept nogil:
    implied.parent = hold_state(parent)
    clear_link(&implied.implied, implied)
    append(&parent.implied, &implied.implied)
    parent.implied_count += 1


cdef int add_delegation(
    File* file, const Proposal* proposal, const Conditions* conditions, State** delegation
) noexcept nogil:
    """As `check_delegation`. After OK the caller holds a reference."""
    cdef uint32_t access = share_of_delegation(proposal.grant.kind)
    pthread_mutex_lock(&file.lock)
    pthread_mutex_lock(&proposal.client.lock)
    cdef int status = judge(file, proposal, conditions)
    if status == wire.STATUS_OK:
        delegation[0] = add_state(file, proposal.client, wire.STATE_KIND_DELEGATION, Bytes(NULL, 0))
        status = wire.STATUS_DELAY if delegation[0] == NULL else wire.STATUS_OK
    if status == wire.STATUS_OK:
        delegation[0].grant = proposal.grant
        count_delegation(proposal.client, proposal.grant.kind, 1)
        atomic_set(&delegation[0].access, access)
        add_opener(delegation[0], Opener(proposal.uid, proposal.grant.export_id, access))
        advance_stateid(delegation[0])
        if proposal.parent != NULL:
            adopt(proposal.parent, delegation[0])
    pthread_mutex_unlock(&proposal.client.lock)
    pthread_mutex_unlock(&file.lock)
    return status


cdef State* find_own_delegation(File* file, Intent intent) noexcept nogil:
    """Return a new reference, or NULL."""
    pthread_mutex_lock(&file.lock)
    cdef State* found = find_by_owner(file, intent.client, wire.STATE_KIND_DELEGATION, Bytes(NULL, 0))
    found = hold_state(found) if found != NULL and is_own(found, &intent) else NULL
    pthread_mutex_unlock(&file.lock)
    return found


cdef State* first_implied(State* parent) noexcept nogil:
    """Return a new reference, or NULL."""
    pthread_mutex_lock(&parent.client.lock)
    cdef State* first = hold_state(parent.implied.next.state) if parent.implied_count else NULL
    pthread_mutex_unlock(&parent.client.lock)
    return first


cdef bint has_write_state(File* file, Intent intent) noexcept nogil:
    """Whether the client has the file delegated, or open, for writing, and no reservation could be in its way."""
    pthread_mutex_lock(&file.lock)
    cdef const State* first = file.delegations.next.state
    cdef bint has_any = first != NULL and first.access & wire.SHARE_WRITE and is_own(first, &intent)
    cdef const Link* link = file.opens.next
    while not has_any and file.access_counts[<int>WRITING] and link.state != NULL:
        has_any, link = link.state.client == intent.client and link.state.access & wire.SHARE_WRITE, link.next
    has_any = has_any and not share_in(file.deny_counts)
    pthread_mutex_unlock(&file.lock)
    return has_any


cdef bint end_delegation(File* file, State* delegation) noexcept nogil:
    """Return whether it had been recalled."""
    pthread_mutex_lock(&file.lock)
    cdef bint was_recalled = delegation.is_recalled
    end_state(delegation, wire.STATUS_BAD_STATEID)
    pthread_mutex_unlock(&file.lock)
    return was_recalled
