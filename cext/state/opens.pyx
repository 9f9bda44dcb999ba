"""Opens and their share reservations (RFC 8881 section 9.7). One state stands for all of an owner's OPENs of a file."""

from libc.stdint cimport UINT32_MAX

cimport wire
from fusionpy._native.state.clients cimport admit_locked, has_room
from fusionpy._native.state.conflicts cimport check
from fusionpy._native.state.hand_ins cimport require_reach_to_deny
from fusionpy._native.state.model cimport OPEN_MODES, Client
from fusionpy._native.state.stateids cimport (
    add_opener, add_state, advance_stateid, check_sequence, end_state, find_by_owner, hold_state, set_shares,
)
from fusionpy._native.support.linux cimport pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.support.outcomes cimport blocked

cdef struct Mode:
    uint32_t access
    uint32_t deny

cdef Mode WIDEST = Mode(wire.SHARE_BOTH, wire.SHARE_BOTH)


cdef inline uint32_t* count_of(State* open, const Intent* intent) noexcept nogil:
    return &open.modes[(intent.access - 1) * 4 + intent.deny]


cdef inline bint is_within(size_t index, Mode bound) noexcept nogil:
    return not ((index // 4 + 1) & ~bound.access or index % 4 & ~bound.deny)


cdef Mode union_within(const State* open, Mode bound) noexcept nogil:
    cdef Mode total = Mode(0, 0)
    cdef size_t index
    for index in range(OPEN_MODES):
        if open.modes[index] and is_within(index, bound):
            total.access |= index // 4 + 1
            total.deny |= index % 4
    return total


cdef int reserve_open(
    File* file, Intent intent, Bytes owner, bint needs_room, const Conditions* conditions, State** open
) noexcept nogil:
    """Add the mode to the owner's open, and give a reference to that. Then confirm the mode, or take it back."""
    cdef Client* client = <Client*>intent.client
    pthread_mutex_lock(&file.lock)
    cdef State* own = find_by_owner(file, client, wire.STATE_KIND_OPEN, owner)
    intent.own_open = own
    cdef int status = check(file, &intent, conditions)
    if status == wire.STATUS_OK:
        pthread_mutex_lock(&client.lock)
        status = admit_locked(client, own == NULL and needs_room, not file.is_open)
        if status == wire.STATUS_OK and intent.deny:
            status = require_reach_to_deny(file, client, intent.deny)
        if status == wire.STATUS_OK:
            own = add_state(file, client, wire.STATE_KIND_OPEN, owner) if own == NULL else hold_state(own)
            status = wire.STATUS_DELAY if own == NULL else wire.STATUS_OK
        pthread_mutex_unlock(&client.lock)
    if status == wire.STATUS_OK:
        count_of(own, &intent)[0] += count_of(own, &intent)[0] < UINT32_MAX
        set_shares(own, own.access | intent.access, own.deny | intent.deny)
        open[0] = own
    pthread_mutex_unlock(&file.lock)
    return status


cdef bint confirm_open(File* file, State* open, const Intent* intent, Opener opener, Stateid* stateid) noexcept nogil:
    """False if a CLOSE or a downgrade has overtaken the OPEN."""
    pthread_mutex_lock(&file.lock)
    cdef bint stands = open.is_held and count_of(open, intent)[0]
    if stands:
        add_opener(open, opener)
        stateid[0] = advance_stateid(open)
    pthread_mutex_unlock(&file.lock)
    return stands


cdef void take_back_open(File* file, State* open, const Intent* intent) noexcept nogil:
    """Only this OPEN's part."""
    cdef Mode rest
    pthread_mutex_lock(&file.lock)
    if open.is_held and count_of(open, intent)[0]:
        count_of(open, intent)[0] -= 1
        rest = union_within(open, WIDEST)
        if rest.access:
            set_shares(open, rest.access, rest.deny)
        else:
            end_state(open, wire.STATUS_BAD_STATEID)
    pthread_mutex_unlock(&file.lock)


cdef inline int require_current(const State* open, uint32_t sequence) noexcept nogil:
    """Again under the lock, since an OPEN or a CLOSE may have run beside this call."""
    return check_sequence(open, sequence) if open.is_held else open.refusal


cdef int downgrade_open(
    File* file, State* open, uint32_t access, uint32_t deny, bint minds_locks, Stateid* stateid
) noexcept nogil:
    """The new mode must be the union of some of those that were opened (RFC 8881 section 18.18.3)."""
    cdef Mode wanted = Mode(access, deny)
    cdef size_t index
    pthread_mutex_lock(&file.lock)
    cdef Mode rest = union_within(open, wanted)
    cdef int status = require_current(open, stateid.sequence)
    if status == wire.STATUS_OK and (not access or rest.access != access or rest.deny != deny):
        status = wire.STATUS_INVAL
    if status == wire.STATUS_OK and minds_locks and open.lock_states and open.access & ~access & wire.SHARE_WRITE:
        status = blocked(wire.UPCALL_DOWNGRADE_LOCKS)
    if status == wire.STATUS_OK:
        for index in range(OPEN_MODES):
            if not is_within(index, wanted):
                open.modes[index] = 0
        set_shares(open, access, deny)
        stateid[0] = advance_stateid(open)
    pthread_mutex_unlock(&file.lock)
    return status


cdef int close_open(File* file, State* open, uint32_t sequence) noexcept nogil:
    pthread_mutex_lock(&file.lock)
    cdef int status = require_current(open, sequence)
    if status == wire.STATUS_OK and open.lock_states:
        status = blocked(wire.UPCALL_RELEASE_LOCKS)
    if status == wire.STATUS_OK:
        end_state(open, wire.STATUS_BAD_STATEID)
    pthread_mutex_unlock(&file.lock)
    return status


cdef int add_lock_state(File* file, State* open, State** lock) noexcept nogil:
    """Give a reference to a new lock stateid. The open cannot be closed until that has ended."""
    cdef Client* client = open.client
    pthread_mutex_lock(&file.lock)
    pthread_mutex_lock(&client.lock)
    cdef int status = require_current(open, 0) or (wire.STATUS_OK if has_room(client, False) else wire.STATUS_NOSPC)
    if status == wire.STATUS_OK:
        lock[0] = add_state(file, client, wire.STATE_KIND_LOCK, Bytes(NULL, 0))
        status = wire.STATUS_DELAY if lock[0] == NULL else wire.STATUS_OK
    if status == wire.STATUS_OK:
        lock[0].open = hold_state(open)
        open.lock_states += 1
    pthread_mutex_unlock(&client.lock)
    pthread_mutex_unlock(&file.lock)
    return status
