"""What a client sees of the pseudo file system and at an export's junctions.

That depends on its address and its transport security, not on its port or its flavour (RFC 8881 section 7.8).
"""

from libc.stdint cimport int64_t, uint32_t

cimport wire
from fusionpy._native.observe.refusals cimport note_refused
from fusionpy._native.rpc.upcalls cimport is_waived
from fusionpy._native.state.model cimport Client
from fusionpy._native.support.atomics cimport atomic_get, atomic_note
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now
from fusionpy._native.support.outcomes cimport blocked
from fusionpy._native.vfs.exports cimport end_of, root_of
from fusionpy._native.vfs.rules cimport Rule, find_rule, is_visible, undecided

# Linux begins a mount with PUTROOTFH, and has walked its path within this time.
cdef int64_t MOUNT_TIME = 2 * <int64_t>NANOSECONDS


cdef Sight sight_of_export(const Request* request, const Export* export) noexcept nogil:
    cdef const Rule* rule = NULL if export == NULL else find_rule(export.rules, request.connection.peer.address)
    if rule == &undecided:
        return UNDECIDED
    return EXPORT_ROOT if is_visible(rule, request.connection.peer.xprtsec) else NOTHING


cdef Sight sight_of(const Request* request, const Node* node) noexcept nogil:
    """Everyone sees a referral, since only the other server knows its export's rules."""
    cdef Sight best = sight_of_export(request, node.export)
    cdef const Node* below = node
    if best != NOTHING:
        return best
    if node.parent == NULL and node.export == NULL and not node.is_awaited:
        return PSEUDO_DIRECTORY
    if node.junction != NULL and node.junction.looks_empty:
        best = sight_of_export(request, node.junction.outer)
    while best != EXPORT_ROOT and below != end_of(node):
        best = EXPORT_ROOT if below.is_referral else max(best, sight_of_export(request, below.export))
        below += 1
    return min(best, PSEUDO_DIRECTORY)


cdef const Export* export_behind(const Node* hidden) noexcept nogil:
    """Of those that a hidden directory leads to, one that records refusals if there is any."""
    cdef const Export* export = NULL
    cdef const Node* node = hidden
    while node != end_of(hidden):
        if node.export != NULL and (export == NULL or not export.audits_changes):
            export = node.export
        node += 1
    return export


cdef inline void note(const Request* request, uint32_t cause, const Node* node) noexcept nogil:
    note_refused(request.connection.peer.address, cause, node.id, request.connection.peer.xprtsec, Bytes(NULL, 0))


cdef int reach_node(Request* request, Node* node, Filehandle* found) noexcept nogil:
    """Only on success does `found` hold a reference."""
    cdef Sight sight = sight_of(request, node)
    if sight == UNDECIDED:
        note(request, wire.REFUSAL_CAUSE_UNDECIDED, node)
        return wire.STATUS_DELAY
    if sight == NOTHING:
        note(request, wire.REFUSAL_CAUSE_HIDDEN, node)
        request.compound.refused_by = export_behind(node)
        return wire.STATUS_NOENT
    if sight == PSEUDO_DIRECTORY and node.junction != NULL and not node.descendants and ends_mount(request):
        note(request, wire.REFUSAL_CAUSE_UNSERVED_MOUNT, node)
    found[0] = root_of(node.export) if sight == EXPORT_ROOT else Filehandle(NULL, NULL, node)
    return wire.STATUS_OK


cdef int require_pseudo_directory(const Request* request, const Node* node) noexcept nogil:
    """What the client may not see is as stale as what is not there, or has given way to an export."""
    cdef Sight sight = sight_of(request, node)
    if sight == PSEUDO_DIRECTORY:
        return wire.STATUS_OK
    return wire.STATUS_DELAY if sight == UNDECIDED else wire.STATUS_STALE


cdef void note_mounting(const Request* request) noexcept nogil:
    atomic_note(&request.compound.client.mounting_until, monotonic_now() + MOUNT_TIME)


cdef bint ends_mount(const Request* request) noexcept nogil:
    """A mount's look-ups are like any others, but for their time and that root or the machine makes them."""
    cdef Client* client = request.compound.client
    cdef int64_t until = atomic_get(&client.mounting_until)
    if until == 0 or (request.flavor == wire.FLAVOR_SYS and request.claimed.uid != 0):
        return False
    atomic_note(&client.mounting_until, 0)
    return monotonic_now() < until


cdef void note_missing(const Request* request, Bytes name) noexcept nogil:
    """In the current directory."""
    cdef const Filehandle* directory = &request.compound.current
    cdef const Export* export = directory.export
    cdef const unsigned char* address = request.connection.peer.address
    if export == NULL and (directory.node.junction == NULL or ends_mount(request)):
        note_refused(address, wire.REFUSAL_CAUSE_UNKNOWN_PATH, directory.node.id, 0, name)
    elif export != NULL and ends_mount(request):
        note_refused(address, wire.REFUSAL_CAUSE_MISSING_NAME, export.node.id, directory.file == export.root, name)


cdef int ask_about_mount(Request* request) noexcept nogil:
    """For one that the tree has no junction for. If it has none after the upcall either, the entry is left out."""
    if is_waived(request, wire.UPCALL_FOLLOW_MOUNTS, NULL):
        return wire.STATUS_NOENT
    return blocked(wire.UPCALL_FOLLOW_MOUNTS)
