"""A session's slots, which grow with its client's demand and shrink under pressure (RFC 8881 section 2.10.6.1)."""

from libc.stdlib cimport calloc, free, realloc

cimport wire
from fusionpy._native.rpc.model cimport REQUESTS_PER_CONNECTION
from fusionpy._native.support.atomics cimport atomic_add, atomic_get
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now
from fusionpy._native.vfs.replay_log cimport release_holds

cdef enum:
    # Linux takes no more.
    MOST_SLOTS = 1024
    # For all sessions together, beyond what they began with. Each may hold a cached reply.
    MOST_ADDED = 1 << 16
    # So many fit one connection, with room for callback replies to pass them.
    SLOTS_PER_CONNECTION = 128
    ROOMY = REQUESTS_PER_CONNECTION * 3 // 5
    CROWDED = REQUESTS_PER_CONNECTION * 9 // 10

# Calls that the client sent before it heard of a lower target have arrived by then.
cdef int64_t SETTLING_TIME = NANOSECONDS

cdef int64_t total = 0
cdef int64_t added = 0
cdef int64_t grown_tables = 0


cdef void set_size(SlotTable* table, uint32_t size) noexcept nogil:
    """To shrink, or once there is room for the pointers."""
    for number in range(size, table.size):
        if table.slots[number] != NULL:
            release_holds(&table.slots[number].holds)
            free(table.slots[number].reply)
            free(table.slots[number])
    for number in range(table.size, size):
        table.slots[number] = NULL
    atomic_add(&total, <int64_t>size - table.size)
    atomic_add(&added, <int64_t>max(size, table.first_size) - max(table.size, table.first_size))
    atomic_add(&grown_tables, <int>(size > table.first_size) - <int>(table.size > table.first_size))
    table.size = table.target = size


cdef bint grow(SlotTable* table, uint32_t size) noexcept nogil:
    cdef Slot** slots = <Slot**>realloc(table.slots, size * sizeof(Slot*))
    if slots != NULL:
        table.slots = slots
        set_size(table, size)
    return slots != NULL


cdef bint open_slots(SlotTable* table, uint32_t size) noexcept nogil:
    """Of a table that is all zeros."""
    table.first_size = size
    return grow(table, size)


cdef void close_slots(SlotTable* table) noexcept nogil:
    set_size(table, 0)
    free(table.slots)


cdef int find_slot(SlotTable* table, uint32_t number, Slot** slot) noexcept nogil:
    if number >= table.size:
        return wire.STATUS_BADSLOT
    if table.slots[number] == NULL:
        table.slots[number] = <Slot*>calloc(1, sizeof(Slot))
        if table.slots[number] == NULL:
            return wire.STATUS_DELAY
        table.slots[number].number = number
        table.slots[number].takes_any_sequence = table.has_shrunk and number >= table.first_size
    slot[0] = table.slots[number]
    return wire.STATUS_OK


cdef uint32_t ceiling_for(const SlotTable* table, size_t on_connection) noexcept nogil:
    cdef int64_t ceiling = MOST_SLOTS
    if atomic_get(&added) > MOST_ADDED * 3 // 4:
        ceiling = min(ceiling, table.first_size + MOST_ADDED * 3 // 4 // (atomic_get(&grown_tables) + 1))
    if min(table.running, on_connection) > CROWDED:
        ceiling = min(ceiling, <int64_t>SLOTS_PER_CONNECTION)
    return max(ceiling, table.first_size)


cdef void shrink_if_unused(SlotTable* table, uint32_t highest_in_use) noexcept nogil:
    """Until then the client may still need a cached reply."""
    if highest_in_use >= table.target or monotonic_now() - table.lowered_at < SETTLING_TIME:
        return
    for number in range(table.target, table.size):
        if table.slots[number] != NULL and table.slots[number].is_running:
            return
    table.has_shrunk = True
    set_size(table, table.target)


cdef void fit_slots(SlotTable* table, uint32_t used, uint32_t highest_in_use, size_t on_connection) noexcept nogil:
    """For a call in the slot `used`, whose connection has so many requests."""
    cdef bint is_full = used + 1 == table.target
    if table.size == table.first_size and not is_full:
        return
    cdef uint32_t ceiling = ceiling_for(table, on_connection)
    cdef uint32_t wanted = min(2 * table.target, ceiling)
    if ceiling < table.target:
        table.target, table.lowered_at = ceiling, monotonic_now()
    elif is_full and (wanted <= SLOTS_PER_CONNECTION or min(table.running, on_connection) <= ROOMY):
        if wanted <= table.size:
            table.target = wanted
        elif atomic_get(&added) + wanted - table.size <= MOST_ADDED:
            grow(table, wanted)
    elif table.target < table.size:
        shrink_if_unused(table, max(used, highest_in_use))


def counters():
    return {"slots": atomic_get(&total)}
