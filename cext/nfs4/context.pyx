"""The current file of a COMPOUND."""

from libc.string cimport memset

cimport wire
from fusionpy._native.nfs4.callers cimport identify
from fusionpy._native.nfs4.policy cimport choose_options
from fusionpy._native.nfs4.stateids cimport withdraw
from fusionpy._native.nfs4.visibility cimport require_pseudo_directory
from fusionpy._native.rpc.model cimport Batch
from fusionpy._native.state.delegations cimport find_own_delegation
from fusionpy._native.state.model cimport State, Stateid, hold_file, release_file
from fusionpy._native.state.stateids cimport release_state
from fusionpy._native.vfs.credentials cimport ANONYMOUS, Squashing, map_credential
from fusionpy._native.vfs.exports cimport Export, copy_filehandle, replace_filehandle
from fusionpy._native.vfs.files cimport FileStatus, read_file_status
from fusionpy._native.vfs.rules cimport ExportOptions
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot
from fusionpy._native.vfs.subtree cimport check_subtree, needs_subtree_check

# For a pseudo directory, and for a flavour that the export does not take.
cdef ExportOptions NOTHING = ExportOptions(
    wire.FLAVOR_NONE, True, False, wire.XPRTSEC_NONE, Squashing(True, True, ANONYMOUS, ANONYMOUS)
)


cdef class NativeOperation:
    """A native operation, in a form that the operation table can hold."""


cdef NativeOperation native_operation(OperationFunction function, Decoder decoder):
    """`decoder` is NULL if there are no arguments."""
    cdef NativeOperation operation = NativeOperation()
    operation.function, operation.decoder = function, decoder
    return operation


cdef int enter_export(Request* request, const Export* export, bint is_snapshot) noexcept nogil:
    """A wrong flavour is only noted, because which operation must report it depends on those that follow."""
    cdef const ExportOptions* found = NULL
    cdef int status = wire.STATUS_OK if export == NULL else choose_options(request, export, &found)
    cdef ExportOptions options = NOTHING if found == NULL else found[0]
    if found != NULL:
        status = identify(request)
        if status == wire.STATUS_ACCESS:
            request.compound.refused_by = export
    if status:
        return status
    if export != NULL:
        map_credential(&request.claimed, &options.squashing, &request.credential)
    request.compound.is_writable = not (options.read_only or is_snapshot)
    request.compound.has_wrong_flavor = export != NULL and found == NULL
    return wire.STATUS_OK


cdef int enter_filehandle(Request* request, Filehandle owned) noexcept nogil:
    """Every change of the current file comes through here, so this is where an export's policy applies.

    Within the current export this cannot fail, unless it leads into or out of a snapshot.
    """
    cdef const Filehandle* current = &request.compound.current
    cdef bint is_snapshot = is_in_snapshot(owned.file)
    cdef int status = wire.STATUS_OK if owned.node == NULL else require_pseudo_directory(request, owned.node)
    if status == wire.STATUS_OK and (owned.export != current.export or is_snapshot != is_in_snapshot(current.file)):
        status = enter_export(request, owned.export, is_snapshot)
    if status:
        release_file(owned.file)
        return status
    replace_filehandle(&request.compound.current, owned)
    request.compound.has_file_status = False
    memset(&request.compound.current_stateid, 0, sizeof(Stateid))
    return wire.STATUS_OK


cdef void drop_delegation(Request* request, const Filehandle* stale) noexcept nogil:
    """A client that gets STALE forgets its delegation, and could not return it anyway."""
    cdef Intent asker = Intent(wire.ACTION_EXAMINE, 0, 0, request.compound.client, stale.export.id, NULL)
    cdef State* delegation = find_own_delegation(stale.file, asker)
    if delegation != NULL:
        withdraw(request, stale.file, delegation, False)
        release_state(delegation)


cdef int require_in_export(Request* request, Filehandle owned, bint can_wait) noexcept nogil:
    """A directory that has been moved out of its export is stale. Unless it passes, the target is released."""
    cdef Batch* batch = request.compound.batch
    if not needs_subtree_check(&owned):
        return wire.STATUS_OK
    if batch != NULL and batch.checked.file == owned.file and batch.checked.export == owned.export:
        return wire.STATUS_OK
    cdef int status = check_subtree(&owned, can_wait)
    if status == wire.STATUS_STALE:
        drop_delegation(request, &owned)
    if status:
        release_file(owned.file)
    elif batch != NULL:
        replace_filehandle(&batch.checked, copy_filehandle(&owned))
    return status


cdef int examine_in_batch(Batch* batch, File* file, FileStatus* status) noexcept nogil:
    if batch.file == file:
        status[0] = batch.status
        return wire.STATUS_OK
    cdef int failure = read_file_status(file, status)
    if not failure:
        release_file(batch.file)
        batch.file = hold_file(file)
        batch.status = status[0]
    return failure


cdef int examine_current(Request* request, Attempt* attempt) noexcept nogil:
    """One stat serves the operations that follow each other on one thread. Not for a pseudo directory."""
    attempt[0] = Attempt(request.compound.current.file, &request.file_status, &request.credential)
    if request.compound.has_file_status:
        return wire.STATUS_OK
    cdef int status
    if request.compound.batch == NULL:
        status = read_file_status(attempt.file, &request.file_status)
    else:
        status = examine_in_batch(request.compound.batch, attempt.file, &request.file_status)
        request.compound.batch = NULL
    request.compound.has_file_status = status == wire.STATUS_OK
    return status
