from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.rpc.model cimport Payload, Peer
from fusionpy._native.support.jobs cimport Queue
from fusionpy._native.vfs.replay_log cimport Hold

cdef struct Slot:
    uint32_t number
    uint32_t sequence
    bint was_used
    # It was taken away and offered again. Clients differ on whether its sequence then starts anew.
    bint takes_any_sequence
    bint is_running
    # The call has run an operation that must not run twice, and then its volume has failed.
    bint may_have_changed, is_in_doubt
    Queue held_retries
    # Who made the call: its flavour, and its uid or its principal's fingerprint.
    uint32_t flavor
    uint64_t caller
    # Of a call whose reply is cached.
    Peer peer
    uint64_t call_hash
    # That in which it ended, or 0.
    uint32_t export_id
    # The COMPOUND's result alone, unprotected: a retry may come with another xid, context, transport and chunks.
    uint8_t* reply
    uint32_t reply_length
    # Counted from the start of `reply`.
    Payload payload
    # On the replay log's entries for its last call.
    Hold* holds

# Under its session's lock.
cdef struct SlotTable:
    # Each is made when it is first used.
    Slot** slots
    # How many the session began with, may use, and is asked to use.
    uint32_t first_size, size, target
    uint32_t running
    bint has_shrunk
    int64_t lowered_at

cdef bint open_slots(SlotTable* table, uint32_t size) noexcept nogil
cdef void close_slots(SlotTable* table) noexcept nogil
cdef int find_slot(SlotTable* table, uint32_t number, Slot** slot) noexcept nogil
cdef void fit_slots(SlotTable* table, uint32_t used, uint32_t highest_in_use, size_t on_connection) noexcept nogil
