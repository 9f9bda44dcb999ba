"""SETATTR, in the change pool."""

from libc.stdint cimport int64_t

cimport wire
from fusionpy._native.nfs4.arguments cimport SetattrArguments, arguments_of, decode_setattr
from fusionpy._native.nfs4.changes cimport ATTRIBUTES, EVERYTHING, clear_for_change, move_to_change_pool, note_unsynced
from fusionpy._native.nfs4.context cimport examine_current, native_operation, require_regular
from fusionpy._native.nfs4.delegating cimport PROGRAM_BITS
from fusionpy._native.nfs4.implied cimport prepare_to_resume, resume_implied, suspend_implied
from fusionpy._native.nfs4.masks cimport put_mask
from fusionpy._native.nfs4.new_attributes cimport GivenAttributes, resolve_attributes
from fusionpy._native.nfs4.stateids cimport check_io_stateid
from fusionpy._native.rpc.model cimport Change, Request
from fusionpy._native.rpc.upcalls cimport about_file
from fusionpy._native.state.conflicts cimport Conditions, intent_for_io, present_conditions
from fusionpy._native.state.files cimport foresee
from fusionpy._native.state.model cimport WRITING, State, Stateid
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.jobs cimport CHANGE_POOL, Worker
from fusionpy._native.support.outcomes cimport WAIT_FOR_SYNC
from fusionpy._native.vfs.access cimport Attempt, begin_checked_io, end_io, require_data_access
from fusionpy._native.vfs.change_attribute cimport note_own_change
from fusionpy._native.vfs.durability cimport may_have_dirty_data, sync_attributes
from fusionpy._native.vfs.files cimport FileStatus
from fusionpy._native.vfs.leases cimport end_own_change
from fusionpy._native.vfs.permissions cimport require_setting
from fusionpy._native.vfs.setattr cimport NewAttributes, set_attributes, set_size, sets_anything


cdef int require_sizing(Request* request, const Attempt* attempt, Stateid stateid, bint* has_open) noexcept nogil:
    """As for a WRITE. The stateid matters only to a change of size (RFC 8881 section 18.30.3)."""
    cdef Conditions conditions = present_conditions()
    cdef int status = (
        require_regular(&request.compound.current)
        or check_io_stateid(request, stateid, attempt.file, WRITING, has_open)
        or require_data_access(attempt, WRITING, has_open[0])
        or (wire.STATUS_OK if has_open[0] else foresee(attempt.file, intent_for_io(WRITING), &conditions))
    )
    return about_file(request, status, attempt.file, intent_for_io(WRITING))


cdef int resize(
    Request* request, const Attempt* attempt, const SetattrArguments* arguments, bint has_open
) noexcept nogil:
    cdef int writer
    cdef int status = begin_checked_io(attempt, WRITING, has_open, True, &writer)
    if status:
        return about_file(request, status, attempt.file, intent_for_io(WRITING))
    # Again, now that it counts as in flight: the open may have given way to another's reservation.
    status = (
        check_io_stateid(request, arguments.stateid, attempt.file, WRITING, &has_open)
        or set_size(attempt, writer, arguments.attributes.new.size)
    )
    end_io(attempt.file, WRITING)
    return status


cdef inline bint may_become_program(const NewAttributes* new) noexcept nogil:
    """Programs are not delegated for writing."""
    return new.access_acl.length or (new.mode >= 0 and new.mode & PROGRAM_BITS)


cdef int change_attributes(
    Request* request, const Attempt* attempt, const SetattrArguments* arguments
) noexcept nogil:
    cdef const NewAttributes* new = &arguments.attributes.new
    cdef bint has_open = False
    cdef int status = require_sizing(request, attempt, arguments.stateid, &has_open) if new.size >= 0 else 0
    status = status or prepare_to_resume(request, attempt.file)
    if status:
        return status
    cdef State* parent = suspend_implied(request, attempt.file)
    status = clear_for_change(request, attempt.file, EVERYTHING if may_become_program(new) else ATTRIBUTES)
    if status:
        status = (require_setting(attempt, new) if new.size < 0 else wire.STATUS_OK) or status
    else:
        status = (resize(request, attempt, arguments, has_open) if new.size >= 0 else 0) or set_attributes(attempt, new)
        note_own_change(attempt.file)
        end_own_change(attempt.file)
        request.compound.has_file_status = False
    resume_implied(request, parent, attempt.file)
    return status


cdef inline bint is_quick(const GivenAttributes* given) noexcept nogil:
    """And sure to reach the log, so that its sync can stand for those of earlier changes."""
    return given.new.size < 0 and not given.acl.length


cdef int apply(Request* request, SetattrArguments* arguments) noexcept nogil:
    cdef GivenAttributes* given = &arguments.attributes
    cdef Attempt attempt
    cdef int status = examine_current(request, &attempt) or resolve_attributes(
        request, given, attempt.file.format, attempt.status.stat.st_uid
    )
    if status or not sets_anything(&given.new):
        return status
    cdef int64_t failed_syncs = atomic_get(&attempt.file.syncs_failed)
    status = change_attributes(request, &attempt, arguments)
    if status:
        return status
    if is_quick(given) and not may_have_dirty_data(attempt.file, attempt.status):
        note_unsynced(&request.compound.change, attempt.file)
        return WAIT_FOR_SYNC
    cdef const FileStatus* before = attempt.status if given.new.size else NULL
    return sync_attributes(request.compound.current.export, attempt.file, before, failed_syncs)


cdef int run_setattr(Request* request, Worker* worker) noexcept nogil:
    cdef SetattrArguments* arguments = &arguments_of(request).setattr
    cdef const Change* change = &request.compound.change
    if not change.is_made and worker.place != CHANGE_POOL:
        return move_to_change_pool(request, is_quick(&arguments.attributes))
    cdef int status = change.status if change.is_made else apply(request, arguments)
    put_mask(&request.reply, &arguments.attributes.mask)
    return status


SETATTR = native_operation(run_setattr, decode_setattr)
