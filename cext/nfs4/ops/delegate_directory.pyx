"""GET_DIR_DELEGATION. The server sends no notifications: any change but the holder's own recalls the delegation."""

from posix.stat cimport S_IFDIR

cimport wire
from fusionpy._native.nfs4.arguments cimport decode_get_dir_delegation
from fusionpy._native.nfs4.context cimport format_of, native_operation
from fusionpy._native.nfs4.delegating cimport can_delegate_to, propose
from fusionpy._native.nfs4.implied cimport grant_directory, own_delegation, resume_implied, suspend_implied
from fusionpy._native.nfs4.stateids cimport put_stateid
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.rpc.upcalls cimport about_file, follow_up, is_waived
from fusionpy._native.state.conflicts cimport Conditions, intent_to, present_conditions
from fusionpy._native.state.delegations cimport Proposal, check_delegation
from fusionpy._native.state.model cimport File, State
from fusionpy._native.state.stateids cimport release_state, stateid_of
from fusionpy._native.support.cursor cimport Cursor, put32, put64
from fusionpy._native.support.jobs cimport Worker, may_wait
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL, blocked, reason_of
from fusionpy._native.vfs.exports cimport Filehandle
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot


cdef int foresee_grant(Request* request, File* directory) noexcept nogil:
    cdef Conditions conditions = present_conditions()
    cdef Proposal proposal = propose(request, wire.DELEGATION_KIND_DIRECTORY, 0)
    cdef State* held = own_delegation(request, directory)
    if held != NULL:
        # Another mount asks, whose changes would count as the holder's own.
        follow_up(request, wire.UPCALL_RECALL_CONTENDED, NULL, held)
        release_state(held)
        return wire.STATUS_SHARE_DENIED
    cdef int status = check_delegation(directory, &proposal, &conditions)
    if reason_of(status) != wire.UPCALL_RECORD_CLIENT:
        # It may have one that is only implied.
        return wire.STATUS_OK if status == wire.STATUS_EXIST else status
    # The GETATTR that follows must not wait for a state directory that has failed.
    if is_waived(request, wire.UPCALL_RECORD_IF_POSSIBLE, NULL):
        return wire.STATUS_DELAY
    return about_file(request, blocked(wire.UPCALL_RECORD_IF_POSSIBLE), NULL, intent_to(wire.ACTION_DELEGATE, 0))


cdef int grant(Request* request, Worker* worker, State** delegation) noexcept nogil:
    cdef const Filehandle* target = &request.compound.current
    if target.file == NULL or is_in_snapshot(target.file):
        return wire.STATUS_NOTSUPP
    # The server itself makes the homes, each on its user's first visit.
    if target.export.makes_homes and target.file == target.export.root:
        return wire.STATUS_NOTSUPP
    cdef int status = foresee_grant(request, target.file) if can_delegate_to(request) else wire.STATUS_NOTSUPP
    if status or not may_wait(worker):
        return status or MOVE_TO_METADATA_POOL
    cdef State* parent = suspend_implied(request, target.file)
    status = grant_directory(request, target.file, NULL, delegation)
    resume_implied(request, parent, target.file)
    # The GETATTR must show all that happened before the grant.
    request.compound.has_file_status = False
    return status


cdef int run_get_dir_delegation(Request* request, Worker* worker) noexcept nogil:
    cdef Cursor* out = &request.reply
    cdef State* delegation
    if format_of(&request.compound.current) != S_IFDIR:
        return wire.STATUS_NOTDIR
    cdef int status = grant(request, worker, &delegation)
    if status < 0:
        return status
    if status:
        put32(out, wire.DIRECTORY_DELEGATION_UNAVAILABLE)
        put32(out, False)  # the server will not offer one later
        return wire.STATUS_OK
    request.compound.current_stateid = stateid_of(delegation)
    release_state(delegation)
    put32(out, wire.DIRECTORY_DELEGATION_GRANTED)
    put64(out, 0)  # READDIR's cookie verifier
    put_stateid(out, &request.compound.current_stateid)
    # Empty sets of notifications, and of the attributes in them.
    for _ in range(3):
        put32(out, 0)
    return wire.STATUS_OK


GET_DIR_DELEGATION = native_operation(run_get_dir_delegation, decode_get_dir_delegation)
