"""OPEN: find the file, check the caller, reserve the share, really open the file, and perhaps delegate it.

One that only reads runs on its protocol thread. Any other may wait for the volume, and runs in the change pool.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset
from posix.unistd cimport usleep

cimport wire
from fusionpy._native.nfs4.arguments cimport OpenArguments, arguments_of, decode_open, has_name, may_change
from fusionpy._native.nfs4.auditing cimport note_effects
from fusionpy._native.nfs4.changes cimport EVERYTHING, clear_for_change, move_to_change_pool, put_change_info
from fusionpy._native.nfs4.context cimport enter_filehandle, native_operation, require_regular
from fusionpy._native.nfs4.delegating cimport can_hand_in
from fusionpy._native.nfs4.masks cimport put_mask
from fusionpy._native.nfs4.ops.delegate cimport Delegating, delegate_file, is_by_holder, may_delegate, put_delegation
from fusionpy._native.nfs4.ops.open_target cimport (
    OpenTarget, cites_delegation, find_open_target, is_reclaim, take_created,
)
from fusionpy._native.nfs4.replays cimport stateid_from_before
from fusionpy._native.nfs4.stateids cimport put_stateid, withdraw
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.rpc.upcalls cimport about_file
from fusionpy._native.state.conflicts cimport Conditions, Intent, intent_for_io, present_conditions
from fusionpy._native.state.files cimport has_idle_writer
from fusionpy._native.state.model cimport WRITING, File, Opener, State, Stateid, release_file, share_in
from fusionpy._native.state.opens cimport confirm_open, reserve_open, take_back_open
from fusionpy._native.state.stateids cimport release_state, stateid_of
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.cursor cimport put32
from fusionpy._native.support.jobs cimport CHANGE_POOL, Worker, may_wait
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.access cimport (
    Attempt, begin_checked_io, end_io, make_readable, open_for_writing, require_share,
)
from fusionpy._native.vfs.change_attribute cimport note_own_change
from fusionpy._native.vfs.durability cimport close_clean_writer, sync_attributes
from fusionpy._native.vfs.exports cimport Export, copy_filehandle, current_tree, find_export
from fusionpy._native.vfs.leases cimport end_own_change
from fusionpy._native.vfs.setattr cimport set_size

cdef enum:
    TRIES = 8
    POLL_MICROSECONDS = 1000
    FLAGS = wire.OPEN_FLAG_LOCKTYPE_POSIX | wire.OPEN_FLAG_PRESERVE_UNLINKED

# A share that is reserved, and then confirmed or taken back.
cdef struct Reservation:
    # A reference.
    State* open
    Intent intent


cdef int require_permission(
    const Request* request, const OpenArguments* arguments, const OpenTarget* target, const Attempt* attempt
) noexcept nogil:
    cdef uint32_t share = arguments.access | (wire.SHARE_WRITE if target.is_to_be_emptied else 0)
    # A holder must be able to hand its opens in, even if the export has just become read-only.
    if share & wire.SHARE_WRITE and not (request.compound.is_writable or target.was_delegated):
        return wire.STATUS_ROFS
    if target.is_own_creation:
        return wire.STATUS_OK
    # An owner who had the file open before keeps it, whatever its mode is now.
    return require_share(attempt, share, is_reclaim(arguments) or target.was_delegated)


cdef int prepare_for_delegation(File* file, bint can_wait) noexcept nogil:
    """The server's own writable descriptor would rule out a read lease."""
    if not has_idle_writer(file):
        return wire.STATUS_OK
    if not can_wait:
        return MOVE_TO_METADATA_POOL
    close_clean_writer(file)
    return wire.STATUS_OK


cdef int truncate(Request* request, const Attempt* attempt, bint has_open) noexcept nogil:
    cdef int64_t failed_syncs = atomic_get(&attempt.file.syncs_failed)
    cdef int writer
    cdef int status = begin_checked_io(attempt, WRITING, has_open, True, &writer)
    if status:
        return about_file(request, status, attempt.file, intent_for_io(WRITING))
    status = set_size(attempt, writer, 0)
    end_io(attempt.file, WRITING)
    if status:
        return status
    note_own_change(attempt.file)
    note_effects(request, NULL, NULL, False, True, 0)
    return sync_attributes(request.compound.current.export, attempt.file, NULL, failed_syncs)


cdef int open_file(
    Request* request, const OpenArguments* arguments, const OpenTarget* target, const Attempt* attempt
) noexcept nogil:
    """With the reservation in force."""
    while arguments.deny and share_in(attempt.file.in_flight) & arguments.deny:
        usleep(POLL_MICROSECONDS)
    if target.is_to_be_emptied:
        return truncate(request, attempt, arguments.access & wire.SHARE_WRITE)
    # A reclaim must not cost the client its locks because the file cannot be opened just now.
    if is_reclaim(arguments) or not arguments.access & wire.SHARE_WRITE or request.compound.change.is_made:
        return wire.STATUS_OK
    return open_for_writing(attempt)


cdef int reserve_and_open(
    Request* request, const OpenArguments* arguments, OpenTarget* target, const Attempt* attempt, Reservation* reserved
) noexcept nogil:
    cdef bint is_claim = (
        is_reclaim(arguments) or cites_delegation(arguments) or is_by_holder(request, arguments, attempt.file)
    )
    cdef uint32_t action = wire.ACTION_CLAIM if is_claim else wire.ACTION_OPEN
    cdef Conditions conditions = present_conditions()
    cdef bint needs_room = not (request.compound.change.is_made or target.was_delegated)
    reserved.intent = Intent(
        action, arguments.access, arguments.deny, request.compound.client, target.handle.export.id, NULL
    )
    cdef int status = reserve_open(
        attempt.file, reserved.intent, arguments.owner, needs_room, &conditions, &reserved.open
    )
    if status:
        target.has_raced = status == wire.STATUS_STALE and has_name(arguments) and not target.is_own_creation
        return about_file(request, status, attempt.file, reserved.intent)
    return open_file(request, arguments, target, attempt)


cdef int open_target(Request* request, bint can_wait, OpenTarget* target, Reservation* reserved) noexcept nogil:
    cdef const OpenArguments* arguments = &arguments_of(request).open
    cdef Attempt attempt = Attempt(target.handle.file, &target.status, &request.credential)
    cdef int status = require_regular(&target.handle) or require_permission(request, arguments, target, &attempt)
    if status == wire.STATUS_OK and arguments.access == wire.SHARE_READ:
        status = make_readable(&attempt)
        if status > 0 and is_reclaim(arguments):
            status = wire.STATUS_OK
        if status == wire.STATUS_OK and may_delegate(request, arguments):
            status = prepare_for_delegation(attempt.file, can_wait)
    if status or not target.is_to_be_emptied:
        return status or reserve_and_open(request, arguments, target, &attempt, reserved)
    status = clear_for_change(request, attempt.file, EVERYTHING)
    if status == wire.STATUS_OK:
        status = reserve_and_open(request, arguments, target, &attempt, reserved)
        end_own_change(attempt.file)
    return status


cdef int confirm(
    const Request* request, OpenTarget* target, const Reservation* reserved, Stateid* stateid
) noexcept nogil:
    cdef const Export* export = target.handle.export
    cdef Opener opener = Opener(request.credential.uid, export.id, reserved.intent.access)
    if not confirm_open(target.handle.file, reserved.open, &reserved.intent, opener, stateid):
        target.has_raced = not target.is_own_creation
        return wire.STATUS_DELAY
    # Only now would a reload that removes the export find this open.
    cdef bint is_gone = export.node.tree != current_tree() and find_export(export.id) == NULL
    return wire.STATUS_STALE if is_gone else wire.STATUS_OK


cdef void put_result(
    Request* request, const OpenTarget* target, const Stateid* stateid, const Delegating* delegating
) noexcept nogil:
    """A stateid that is all zeros means that the delegation stands for the open."""
    cdef uint32_t flags = FLAGS | (0 if stateid.sequence else wire.OPEN_FLAG_NO_OPEN_STATEID)
    flags |= wire.OPEN_FLAG_MAY_NOTIFY_LOCK if atomic_get(&request.compound.client.has_backchannel) else 0
    put_stateid(&request.reply, stateid)
    put_change_info(&request.reply, &target.directory)
    put32(&request.reply, flags)
    put_mask(&request.reply, &target.attributes_set)
    put_delegation(request, target.handle.file, delegating)
    enter_filehandle(request, copy_filehandle(&target.handle))
    request.compound.current_stateid = stateid[0] if stateid.sequence else stateid_of(delegating.delegation)


cdef int conclude(Request* request, OpenTarget* target, const Reservation* reserved) noexcept nogil:
    cdef const OpenArguments* arguments = &arguments_of(request).open
    cdef Delegating delegating = delegate_file(request, target, reserved.open)
    cdef int status = wire.STATUS_OK
    cdef Stateid stateid
    memset(&stateid, 0, sizeof(stateid))
    # An owner that has an open stateid already must learn its new number (RFC 9754 section 4).
    cdef bint needs_open = is_reclaim(arguments) or atomic_get(&reserved.open.sequence) or not can_hand_in(request)
    if delegating.delegation != NULL and arguments.wants_one_stateid and not needs_open:
        take_back_open(target.handle.file, reserved.open, &reserved.intent)
    else:
        status = confirm(request, target, reserved, &stateid)
    if status == wire.STATUS_OK:
        put_result(request, target, &stateid, &delegating)
    elif delegating.delegation != NULL:
        withdraw(request, target.handle.file, delegating.delegation, False)
    release_state(delegating.delegation)
    return status


cdef int replay_open(Request* request) noexcept nogil:
    """The open itself ended with the earlier run of the server. Its client will reclaim it."""
    cdef Stateid stateid = stateid_from_before(request)
    cdef Delegating delegating = Delegating(NULL, wire.STATUS_NOTSUPP)
    cdef OpenTarget target
    take_created(request, &arguments_of(request).open, &target)
    put_result(request, &target, &stateid, &delegating)
    release_file(target.handle.file)
    return wire.STATUS_OK


cdef int run_open(Request* request, Worker* worker) noexcept nogil:
    cdef const OpenArguments* arguments = &arguments_of(request).open
    cdef OpenTarget target
    cdef Reservation reserved
    cdef int status
    if request.compound.is_replay:
        return replay_open(request)
    cdef bint will_wait = arguments.deny or (may_change(arguments) and not request.compound.change.is_made)
    if will_wait and worker.place != CHANGE_POOL:
        return move_to_change_pool(request, not arguments.deny)
    for _ in range(TRIES):
        memset(&target, 0, sizeof(target))
        reserved.open = NULL
        status = (
            find_open_target(request, may_wait(worker), &target)
            or open_target(request, may_wait(worker), &target, &reserved)
            or conclude(request, &target, &reserved)
        )
        if status and reserved.open != NULL:
            take_back_open(target.handle.file, reserved.open, &reserved.intent)
        release_state(reserved.open)
        release_file(target.handle.file)
        if not target.has_raced:
            return status
    return wire.STATUS_DELAY


OPEN = native_operation(run_open, decode_open)
